import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from support.float_models import colour_classifier_onnx, save_graph, twin_bundle, yolo_export_onnx
from support.models import colour_classifier, colour_detector
from support.photos import photo


def found(result):
    return [(box["label"], box["xyxy"]) for box in result.json["images"][0]["boxes"]]


@pytest.mark.parametrize(("kmodel_softmax", "onnx_softmax"), [(False, True), (True, False)])
def test_softmax_runs_once_whichever_network_has_it(host, tmp_path, kmodel_softmax, onnx_softmax):
    twin = colour_classifier_onnx("m.onnx", softmax=onnx_softmax)
    bundle = twin_bundle(host, tmp_path / "b", colour_classifier(softmax=kmodel_softmax), twin)
    for options, precision in [([], "int8"), (["--fp32"], "fp32")]:
        result = host("infer", bundle, photo("a.png", "green"), photo("b.png"), *options, "--json").json
        green, grey = result["images"]
        assert (result["precision"], green["accepted"], grey["accepted"]) == (precision, "green", None)
        assert green["top5"][0]["score"] > 0.99
        assert [entry["score"] for entry in grey["top5"]] == pytest.approx([1 / 3] * 3, abs=0.01)


def test_bare_files_run_without_labels(host):
    Path("m.kmodel").write_bytes(colour_classifier())
    for model in ["m.kmodel", colour_classifier_onnx("m.onnx")]:
        assert "a.png: class_2" in host("infer", model, photo("a.png", "blue")).stdout


def test_a_bare_detector_needs_its_anchors_and_its_boxes_are_drawn_on_the_photo(host):
    Path("m.kmodel").write_bytes(colour_detector())
    Path("anchors.txt").write_text("1,1," * 5)
    path = photo("a.png", size=(256, 128), patches=[("blue", (64, 64, 128, 96))])
    assert "--anchors" in host("infer", "m.kmodel", path, status=2).stderr
    words = ("infer", "m.kmodel", path, "--anchors", "anchors.txt", "-o", "out")
    assert found(host(*words, "--json")) == [("class_2", [64, 64, 128, 96])]
    change = np.abs(np.asarray(Image.open("out/a.boxes.jpg"), int) - np.asarray(Image.open(path))).max(axis=2)
    assert change[94, 64:128].min() > 15 > change[115:].max()
    assert "--force" in host(*words, status=2).stderr


def test_an_ultralytics_export_is_letterboxed_and_named_by_its_metadata(host):
    path = photo("a.png", size=(128, 64), patches=[("green", (96, 32, 128, 64))])
    assert found(host("infer", yolo_export_onnx("y.onnx"), path, "--json")) == [("green", [96, 32, 128, 64])]


def test_an_export_with_nms_in_its_graph_is_read_row_by_row(host):
    rows = np.zeros((1, 300, 6))
    rows[0, 0] = [8, 16, 32, 48, 0.9, 1]
    nodes = [("ReduceMin", ["x"], ["least"], {"keepdims": 0}), ("Max", ["rows", "least"], ["y"])]
    save_graph(
        "y.onnx",
        nodes,
        {"rows": rows},
        ["n", 3, "h", "w"],
        [1, 300, 6],
        {"names": "{0: 'a', 1: 'b'}", "imgsz": "[64, 64]"},
    )
    Image.new("RGB", (128, 128)).save("a.png")
    assert found(host("infer", "y.onnx", "a.png", "--json")) == [("b", [16, 32, 64, 96])]


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [({"names": "{0: 'a'}"}, "1 labels"), ({"names": "print(1)"}, "`names` metadata"), ({"task": "obb"}, "obb task")],
)
def test_an_export_that_would_be_misread_is_refused(host, metadata, cause):
    assert cause in host("infer", yolo_export_onnx("y.onnx", **metadata), photo("a.png"), status=2).stderr


def test_a_bad_photo_is_named_and_the_rest_still_run(host):
    photo("d/a.png", "red")
    Path("d/b.jpg").write_text("not a photo")
    good, bad = host("infer", colour_classifier_onnx("m.onnx"), "d", "--json", status=2).json["images"]
    assert good["accepted"] == "class_0"
    assert "b.jpg is not a photo" in bad["error"]


@pytest.mark.parametrize("name", ["fruit3", "voc20"])
def test_public_models_give_their_recorded_detections(host, shared, name):
    folder = shared / "models/public" / name
    facts = json.loads((folder / "model.json").read_text())
    Path("labels.txt").write_text("\n".join(facts["labels"]))
    Path("anchors.txt").write_text(str(facts["anchors"]))
    options = [
        "--labels",
        "labels.txt",
        "--anchors",
        "anchors.txt",
        "--threshold",
        facts["threshold"],
        "--nms",
        facts["nms"],
    ]
    for image, recorded in facts["simulated"].items():
        result = host("infer", folder / facts["model"], folder / image, *options, "--json")
        assert found(result) == [(box["label"], pytest.approx(box["xyxy"], abs=0.11)) for box in recorded["detections"]]
        scores = [box["score"] for box in result.json["images"][0]["boxes"]]
        assert scores == pytest.approx([box["score"] for box in recorded["detections"]], abs=1e-3)
