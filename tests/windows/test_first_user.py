"""Windows' Python, a COM port, an OV5642, and a 100-class V3 model of about 1.07 MB at 0x400000."""

import csv
from pathlib import Path

import numpy as np
import onnx
import pytest

from support.virtual import maixpy_image

pytestmark = pytest.mark.wine

COM9, BOARD = ("--port", "COM9"), "sim:board?sensor=ov5642"


def hundred_foods(folder):
    """The grocery classifier, with classes that never win added to its 34."""
    model = onnx.load(folder / "model.onnx")
    for tensor in model.graph.initializer:
        if tensor.name in ("h.weight", "h.bias"):
            values = onnx.numpy_helper.to_array(tensor)
            spare = np.repeat(values.mean(0, keepdims=True), 100 - len(values), 0) - 10 * (values.ndim == 1)
            tensor.CopyFrom(onnx.numpy_helper.from_array(np.concatenate([values, spare]), tensor.name))
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = 100
    onnx.save(model, "食物.onnx")
    names = (folder / "labels.txt").read_text("utf-8").split()
    names += [f"food_{number}" for number in range(len(names), 100)]
    rows = [f"{name},{'香蕉' if name == 'banana' else f'食物{number}'}" for number, name in enumerate(names)]
    Path("标签.txt").write_text("\n".join(rows), "gbk", newline="\r\n")


@pytest.mark.parametrize("build", [None, pytest.param("standard", marks=pytest.mark.maixpy)])
def test_from_an_onnx_file_to_a_banana_in_the_ledger(windows, shared, build):
    hundred_foods(shared / "models/grocery_mobilenet")
    photos, rooms = shared / "data/grocery", shared / "data/empty_scenes/dev"
    given = "--labels", "标签.txt", "--mean", 0.5, "--std", 0.5, "--address", "0x400000", "--count", 34
    given += "--threshold", 0.8  # It has never seen an empty room, and scores some over the default.
    report = windows.host("compile", "食物.onnx", *given, "--calibration", photos / "train", "-o", "模型", "--json")
    assert 1_000_000 < report["kmodel_bytes"] < 1_100_000

    firmware = ("--firmware", maixpy_image(build)) if build else ()
    assert windows.host("flash", "模型", *COM9, *firmware, "--json", board=BOARD)["verified"]
    assert Path("board/flash.bin").read_bytes()[0x400000:].startswith(Path("模型/model.kmodel").read_bytes())
    assert b"5642" in windows.host("doctor", *COM9, board=BOARD, camera=rooms)

    for scene, camera in (("香蕉", photos / "train/banana"), ("empty", rooms)):
        assert windows.host("accept", *COM9, "--scene", scene, "--json", board=BOARD, camera=camera)["passed"]
    # On a busy PC the board runs alone for a while between commands, and rightly counts what it is shown meanwhile.
    windows.host("watch", *COM9, "--frames", 60, "--ledger", "试验.csv", board=BOARD, camera=min(rooms.iterdir()))
    banana = min((photos / "train/banana").iterdir())
    windows.host("watch", *COM9, "--frames", 40, "--ledger", "库存.csv", board=BOARD, camera=banana)
    rows = csv.DictReader(Path("库存.csv").read_text("utf-8-sig").splitlines())
    assert [row["label"] for row in rows] == ["banana"]
