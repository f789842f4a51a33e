import ast
import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from k210_host.base.errors import InputError
from k210_host.bundle.manifest import Label
from k210_host.bundle.store import load_bundle
from k210_host.kmodel.memory import STANDARD, fitting_builds
from k210_host.kmodel.summary import summarise
from k210_host.kmodel.v3.container import write_model
from k210_host.vision.dfl import decode_maps
from k210_tools.compile.check.network import read_network
from k210_tools.compile.lay_out.assembly import assemble
from k210_tools.data.dataset import LabelledBox, Sample
from k210_tools.networks.yolo import Yolo
from k210_tools.train.export import export_onnx
from k210_tools.train.pc_detectors import Decoded, load_published
from k210_tools.train.recipe import Recipe
from k210_tools.train.run import task_class
from k210_tools.train.task import TrainingData
from support.photos import photo, voc_photo
from support.training import SMALL, colour_photos

COLOURS = ("red", "green", "blue")
BOX = LabelledBox(0.5, 0.5, 0.4, 0.4, 0)
MANY_CLASSES = [*COLOURS, *(f"kind {number}" for number in range(41))]


@pytest.fixture(scope="module")
def patches(tmp_path_factory):
    """Wide photos, so that stretching and letterboxing both move the boxes."""
    root = tmp_path_factory.mktemp("patches")
    for split, count in (("train", 6), ("dev", 3)):
        for index in range(count):
            left, top = 4 + 9 * index, 4 + 3 * index
            patch = (COLOURS[index % 3], (left, top, left + 40, top + 36))
            voc_photo(root / "voc" / split / f"{index}.png", [patch], size=(96, 64))
            photo(root / "empty" / split / f"{index}.png")
    (root / "labels.txt").write_text("\n".join(MANY_CLASSES), encoding="utf-8")
    return root


@pytest.mark.parametrize(
    ("options", "decoder", "channels"),
    [(("--network", "anchor-free"), "dfl", 4 * 5 + 44), (("--loss", "old"), "softmax", 5 * (5 + 44))],
)
def test_44_classes_train_compile_flash_and_run(host, patches, options, decoder, channels):
    data = (patches / "voc", "--negatives", patches / "empty", "--labels", patches / "labels.txt")
    result = host("train", *data, *SMALL, *options, "--epochs", 1, "-o", "run", "--json").json
    manifest = load_bundle(Path("run")).manifest
    assert (manifest.detection.decoder, manifest.output.shape) == (decoder, (channels, 4, 4))
    assert manifest.names == MANY_CLASSES
    assert manifest.thresholds.tuned
    if decoder == "softmax":
        assert [list(anchor) for anchor in manifest.detection.anchors_cells] == result["facts"]["anchors_cells"]
        assert result["facts"]["assignment"]["objects"] == 6

    host("flash", "run", "--port", "sim:board")
    verdict = host("accept", "--scene", "empty", "--port", "sim:board", "--camera", patches / "empty/dev", "--json")
    assert verdict.json["frames"] == 30


@pytest.mark.parametrize(
    ("kind", "decoder"), [(("--network", "anchor-free"), "dfl"), (("--class-scores", "sigmoid"), "sigmoid")]
)
def test_a_board_detector_overfits_and_keeps_its_boxes_as_int8(host, patches, kind, decoder):
    options = (*kind, "--overfit", 3, "--epochs", 60, "--lr", 0.005)
    result = host("train", patches / "voc", *SMALL, *options, "-o", "run", "--json").json
    assert result["passed"]
    assert result["int8_map50"] > 0.9
    assert load_bundle(Path("run")).manifest.detection.decoder == decoder


@pytest.mark.parametrize("network", ["classifier", "yolo2", "anchor-free"])
def test_a_default_network_fits_the_standard_build_with_a_second_camera_buffer(network):
    labels = tuple(map(Label, MANY_CLASSES))
    sample = Sample(photo("a.png"), 0) if network == "classifier" else Sample(photo("a.png"), boxes=(BOX,))
    task = task_class(network)(
        Recipe(network=network, weights="random", width=0.75), TrainingData(labels, [sample], ())
    )
    kmodel = write_model(assemble(read_network(export_onnx(task, task.outline()), (0.0,), (1.0,)).order).model)
    assert len(kmodel) <= 1_450_000
    assert STANDARD in fitting_builds(summarise(kmodel), second_buffer=True)


def test_yolo11_overfits_and_its_onnx_file_finds_the_same_boxes(host, patches, tmp_path):
    options = ("--network", "yolo11n", "--size", "96x96", "--overfit", 3, "--epochs", 80)
    assert host("train", patches / "voc", *options, "-o", "run", "--json").json["passed"]

    model = onnx.load("run/model.onnx")
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    assert ast.literal_eval(metadata["names"]) == dict(enumerate(sorted(COLOURS)))
    assert (metadata["task"], json.loads(metadata["imgsz"])) == ("detect", [96, 96])
    assert [side.dim_value for side in model.graph.output[0].type.tensor_type.shape.dim] == [1, 4 + 3, 144 + 36 + 9]

    for file in (patches / "voc/train").glob("[012].*"):
        (tmp_path / "seen").mkdir(exist_ok=True)
        (tmp_path / "seen" / file.name).write_bytes(file.read_bytes())
    assert host("eval", "run/model.onnx", "seen", "--json").json["fp32_map50"] > 0.9


def test_the_exported_head_decodes_as_the_host_does():
    maps = [torch.randn(1, 64 + 3, 64 // stride, 96 // stride) for stride in (8, 16, 32)]
    expected = decode_maps([level[0].numpy() for level in maps], 3, (96, 64))
    np.testing.assert_allclose(Decoded(lambda _: maps, 3, 64)(None)[0], expected, rtol=1e-4, atol=1e-4)


def test_published_weights_load_into_a_network_with_other_classes(tmp_path):
    published, network = Yolo("yolo11n", 80).state_dict(), Yolo("yolo11n", 3)
    torch.save(published, "weights.pt")
    load_published(network, tmp_path / "weights.pt")
    loaded = network.state_dict()
    assert all(torch.equal(loaded[name], published[name]) for name in published if not name.startswith("model.23.cv3"))

    with pytest.raises(InputError, match="not the state dict of this network"):
        load_published(Yolo("yolo12n", 80), tmp_path / "weights.pt")


@pytest.mark.parametrize(
    ("options", "message"),
    [(("--size", "200"), "multiple of 32"), (("--network", "yolo12n", "--width", "0.5"), "--width is for MobileNet")],
)
def test_options_that_a_detector_cannot_use_are_refused(host, patches, options, message):
    assert message in host("train", patches / "voc", "--weights", "random", *options, "-o", "run", status=2).output


def test_photos_without_boxes_are_refused(host):
    assert "needs boxes" in host("train", colour_photos("data"), "--network", "yolo2", "-o", "run", status=2).output
