import json
import shutil
from pathlib import Path

import pytest

from k210_host.base.errors import InputError
from k210_host.bundle.manifest import Label
from k210_tools.data.read import read_dataset
from k210_tools.teach.prelabel import prelabel
from support.float_models import yolo_export_onnx
from support.photos import photo, voc_photo


@pytest.fixture
def teacher():
    for index in range(8):
        photo(f"new/{index}.png", size=(128, 64), patches=[("blue", (0, 0, 32, 32)), ("green", (96, 32, 128, 64))])
    photo("new/nothing.png")
    return Path(yolo_export_onnx("teacher.onnx"))


def test_boxes_are_marked_as_a_models_and_a_photo_without_any_is_no_negative(teacher):
    dataset = prelabel(teacher, Path("new"), Path("out.jsonl"), labels=[Label("pear"), Label("Blue")])
    rows = [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]
    box = {"cx": 0.125, "cy": 0.25, "w": 0.25, "h": 0.5, "class_id": 1, "label": "Blue", "model_labelled": True}
    assert [row["boxes"] for row in rows] == [[box]] * 8
    assert "nothing.png" in dataset.notes[0]
    assert "green" in dataset.notes[1]
    with pytest.raises(InputError, match="--force"):
        prelabel(teacher, Path("new"), Path("out.jsonl"))


def test_model_labelled_photos_are_never_held_out_or_measured_on(host, teacher):
    for index in range(10):
        voc_photo(f"d/{index}.png", [("blue", (0, 0, 16, 16))])
    shutil.copy("d/0.png", "new/labelled already.png")
    prelabel(teacher, Path("new"), Path("out.jsonl"))
    Path("out.jsonl").write_text(Path("out.jsonl").read_text().replace('"split":"train",', ""))
    host("data", "d", "out.jsonl", "--acceptance-share", 0.4, "--dev-share", 0.4, "-o", "frozen")
    assert [sample.split for sample in read_dataset(Path("frozen")).samples if sample.model_labelled] == ["train"] * 8
    forced = host("data", "d", "--acceptance", "out.jsonl", "--json").json
    assert sum(split["model_labelled"] for split in forced["splits"].values()) == 0
    assert "model-labelled" in host("eval", teacher, "out.jsonl", status=2).stderr
