import json
import shutil
from pathlib import Path

import huggingface_hub.constants
import pytest

from k210_host.base.errors import InputError
from k210_host.bundle.manifest import Label
from k210_host.bundle.store import load_bundle
from k210_host.demo.scenes import draw_items
from k210_tools.data.read import read_dataset
from k210_tools.teach.prelabel import prelabel
from support.float_models import yolo_export_onnx
from support.items import lone, saved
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


def test_the_finder_boxes_what_folders_name_and_a_detector_trains_on_that_alone(host, monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    saved("photos/orange", [draw_items([("orange", 56, 56, n), ("orange", 168, 140, n + 9)], n) for n in range(7)])
    saved("photos/aubergine", [*lone("aubergine", range(7)), draw_items([], 1)])
    saved("photos/empty", [draw_items([], seed) for seed in range(2, 5)])
    assert "host prelabel" in host("train", "photos", "--network", "yolo2", "-o", "run", status=2).stderr
    result = host("prelabel", "photos", "-o", "boxes.jsonl", "--json")
    assert (result.json["images"], result.json["boxes"]) == (17, 21)
    assert "7.png: no box was found" in result.stderr
    dataset = read_dataset(Path("boxes.jsonl"))
    sample = next(sample for sample in dataset.samples if sample.image.parent.name == "orange")
    assert [dataset.names[class_id] for class_id in sample.class_ids] == ["orange"] * 2
    assert [edge for box in sorted(sample.boxes) for edge in box[:2]] == pytest.approx(
        [0.25, 0.25, 0.75, 0.625], abs=0.04
    )
    words = ("--network", "yolo2", "--epochs", 1, "--size", 128, "--json")
    trained = host("train", "boxes.jsonl", "-o", "run", *words)
    assert "boxes are model-labelled" in trained.stderr
    assert (trained.json["dev_photos"] >= 2, trained.json["facts"]["weights"]) == (True, "demo")
    assert load_bundle(Path("run")).manifest.origin["boxes"] == "model-labelled"
