import json
import os
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from k210_host.vision.boxes import Detections
from k210_tools.data.dataset import LabelledBox, Sample
from k210_tools.evaluate.precision import match_boxes
from support.float_models import (
    COLOUR_STRENGTHS,
    colour_classifier_onnx,
    colour_detector_onnx,
    twin_bundle,
    yolo_export_onnx,
)
from support.models import colour_classifier, colour_detector
from support.photos import class_folders, photo, voc_photo


@pytest.fixture
def classifier(host, tmp_path):
    return twin_bundle(host, tmp_path / "b", colour_classifier(), colour_classifier_onnx("m.onnx"))


def test_each_figure_of_a_classifier(host, tmp_path):
    # This FP32 takes blue for green, where the kmodel does not.
    twin = colour_classifier_onnx("m.onnx", mix=np.array([COLOUR_STRENGTHS[0], [-1, 1, 1], [0, 0, 0]]))
    bundle = twin_bundle(host, tmp_path / "b", colour_classifier(), twin, labels="red,green,$blue^$")
    class_folders("d", 3).joinpath("blue").rename("d/$blue^$")
    photo("d/red/mislabelled.png", "green")
    for index, colour in enumerate(["grey", "grey", "grey", "red"]):
        photo(f"rooms/{index}.png", colour)
    result = host("eval", bundle, "d", "--negatives", "rooms", "-o", "out", "--json").json
    assert [result[key] for key in ("fp32_top1", "int8_top1", "int8_top5", "agreement")] == [0.6, 0.9, 1, 0.7]
    point = {"threshold": 0.5, "right_accepted": 0.9, "wrong_accepted": 0.1, "unknown_accepted": 0.25}
    assert result["operating_point"] == point
    assert result["threshold_curve"][0]["unknown_accepted"] == 1
    assert result["per_class"][2] == {"label": "$blue^$", "images": 3, "fp32_top1": 0, "int8_top1": 1}
    assert result["confusion"][-1] == {"label": "red", "predicted": "green", "images": 1}
    assert {Path(entry["image"]).name for entry in result["worst"]} == {"mislabelled.png", "3.png"}
    assert result["layers"][-1]["snr_db"] < 10
    assert json.loads(Path("out/eval.json").read_text()) == result
    assert all(Image.open(f"out/{name}.png").width > 200 for name in ("confusion", "thresholds"))
    assert "--force" in host("eval", bundle, "d", "-o", "out", status=2).stderr


def test_a_bundle_without_onnx_has_no_fp32_figures(host, tmp_path):
    bundle = twin_bundle(host, tmp_path / "b", colour_classifier(), None)
    result = host("eval", bundle, class_folders("d", 1), "--json").json
    assert [result[key] for key in ("fp32_top1", "int8_top1", "agreement", "int8_map50")] == [None, 1, None, None]
    assert "top-1     -  100.0%" in host("eval", bundle, "d").stdout


def test_dev_is_the_default_split_and_the_hash_follows_the_photos_not_their_place(host, classifier):
    class_folders("d/train", 2)
    shutil.copytree(class_folders("d/dev", 1), "elsewhere")
    dev, moved, train = (
        host("eval", classifier, *words, "--json").json for words in (["d"], ["elsewhere"], ["d", "--split", "train"])
    )
    assert (dev["images"], train["images"]) == (3, 6)
    assert dev["data_sha256"] == moved["data_sha256"] != train["data_sha256"]


def test_other_classes_count_as_unknowns_and_bad_photos_are_named(host, classifier):
    class_folders("d", 1, ["red", "grey"])
    Path("d/red/broken.jpg").touch()
    result = host("eval", classifier, "d", "--json").json
    assert (result["known"], result["unknown"], result["int8_top1"]) == (1, 1, 1)
    assert all(word in " ".join(result["notes"]) for word in ("grey", "broken.jpg"))
    shutil.rmtree("d/red")
    assert "none of them" in host("eval", classifier, "d", "--json", status=2).json["error"]


def test_a_detector_bundle_and_an_ultralytics_export_are_scored_alike(host, tmp_path):
    Path("anchors.txt").write_text("1,1," * 5)
    twin = colour_detector_onnx("m.onnx")
    bundle = twin_bundle(host, tmp_path / "b", colour_detector(), twin, "--anchors", "anchors.txt")
    voc_photo("d/a.png", [("red", (0, 0, 16, 16)), ("green", (32, 32, 48, 48))])
    voc_photo("d/b.png", [("red", (16, 48, 32, 64))])
    Path("d/b.xml").write_text(Path("d/b.xml").read_text().replace("<ymin>48", "<ymin>0"))
    ours, export = (host("eval", model, "d", "--json").json for model in (bundle, yolo_export_onnx("y.onnx")))
    # Green is found. Of two reds one is found, before or after a false box of the same score.
    assert all(0.62 < value < 0.76 for value in (ours["fp32_map50"], ours["int8_map50"], export["fp32_map50"]))
    assert (ours["agreement"], export["int8_map50"], export["input"]["fit"]) == (1, None, "letterbox")
    for result in (ours, export):
        assert [result["operating_point"][key] for key in ("precision", "recall")] == pytest.approx([2 / 3] * 2)
        assert [entry["fault"] for entry in result["worst"]] == ["1 missed, 1 false, 0 found"]
    assert (ours["decoder"]["decoder"], ours["decoder"]["score_floor"]) == ("softmax", 0.01)


def boxes_in_a_row(count, shift=0.0):
    return np.array([[(i + shift) / count, 0, (i + 1 + shift) / count, 1] for i in range(count)])


def test_average_precision_has_no_box_limit_and_passes_over_difficult_boxes():
    truths = tuple(LabelledBox((i + 0.5) / 400, 0.5, 1 / 400, 1, 0, difficult=i < 2) for i in range(400))
    detections = Detections(boxes_in_a_row(400)[1:], np.linspace(0.9, 0.1, 399), np.zeros(399, int))
    matching = match_boxes([Sample(Path(), boxes=truths)], [detections], 2)
    assert matching.average_precisions == [pytest.approx(1), None]
    assert (matching.true_boxes[0].sum(), matching.false_boxes[0].sum()) == (398, 0)


@pytest.mark.parametrize(("shift", "expected"), [(0.3, 1), (0.4, 0)])
def test_a_match_takes_an_iou_of_one_half(shift, expected):
    sample = Sample(Path(), boxes=(LabelledBox(0.25, 0.5, 0.5, 1, 0),))
    detections = Detections(boxes_in_a_row(2, shift)[:1], np.ones(1), np.zeros(1, int))
    assert match_boxes([sample], [detections], 1).mean == pytest.approx(expected)


def test_a_detector_on_photos_without_boxes_gives_no_map(host):
    result = host("eval", yolo_export_onnx("y.onnx"), class_folders("d", 1), "--json").json
    assert (result["fp32_map50"], result["operating_point"]["right_accepted"]) == (None, 1)


def test_the_public_fruit_model_has_its_published_map(host, shared):
    folder = shared / "models/public/fruit3"
    options = ["--labels", folder / "classes.txt", "--anchors", folder / "anchors.txt"]
    result = host("eval", folder / "yolov2.kmodel", shared / "data/fruit_voc", *options, "--json").json
    assert result["int8_map50"] == pytest.approx(0.72, abs=0.005)


def test_no_file_of_an_earlier_report_is_replaced_without_force(host, classifier):
    plot = photo("out/confusion.png")
    mine = plot.read_bytes()
    assert "--force" in host("eval", classifier, class_folders("d", 1), "-o", "out", status=2).stderr
    assert plot.read_bytes() == mine


@pytest.mark.parametrize(
    ("labels", "colours"),
    [
        ("green,blue,red", ("red", "green", "blue")),
        ("green,red,blue", ("red", "green")),
        ("green,blue,red", ("red", "green")),
    ],
)
def test_a_wrong_label_order_is_named_with_the_right_one(host, tmp_path, labels, colours):
    bundle = twin_bundle(host, tmp_path / "b", colour_classifier(), None, labels=labels)
    text = host("eval", bundle, class_folders("d", 3, colours)).stdout
    assert "label order is wrong. Going by its answers, the model's outputs are: red, green, blue" in text


def test_one_class_taken_for_another_is_not_blamed_on_the_order(host, classifier):
    class_folders("d", 3, ["red"])
    for number in range(3):
        photo(f"d/blue/{number}.png", "green")
    assert host("eval", classifier, "d", "--json").json["right_label_order"] is None


def test_the_page_shows_mistakes_doubtful_labels_and_sources(host, tmp_path):
    bundle = twin_bundle(
        host, tmp_path / "b", colour_classifier(), colour_classifier_onnx("m.onnx"), labels="red,green,<b>"
    )
    for name in ("kitchen/1.png", "kitchen/2.png", "board-20270101-120000_0001.png"):
        photo(f"d/red/{name}", "red")
    photo("d/green/shop/wrong.png", "blue")
    text = host("eval", bundle, "d", "-o", "out").stdout
    assert "SNR" in Path("out/eval.html").read_text("utf-8")
    assert "3 of 4 (75%, 30-95%)" in text
    result, page = json.loads(Path("out/eval.json").read_text()), Path("out/eval.html").read_text("utf-8")
    sources = {row["source"]: (row["known"], row["right_accepted"]) for row in result["by_source"]}
    assert sources == {"board camera": (1, 1), "kitchen": (2, 1), "shop": (1, 0)}
    assert [(Path(one["image"]).name, one["looks_like"]) for one in result["doubtful_labels"]] == [("wrong.png", "<b>")]
    assert page.count("data:image/jpeg;base64,/9j/") == 2
    assert "labelled green, looks like &lt;b&gt;" in page
    assert "<b>" not in page


def test_a_detectors_confusions_count_boxes(host):
    voc_photo("d/a.png", [("red", (0, 0, 16, 16)), ("green", (32, 32, 48, 48)), ("grey", (48, 0, 64, 16))])
    Path("d/a.xml").write_text(Path("d/a.xml").read_text().replace("green", "blue").replace("grey", "red"))
    result = host("eval", yolo_export_onnx("y.onnx"), "d", "-o", "out", "--json").json
    pairs = {(pair["label"], pair["predicted"]) for pair in result["confusion"]}
    assert pairs == {("red", "red"), ("blue", "green"), ("red", "(missed)")}
    page = Path("out/eval.html").read_text("utf-8")
    assert (page.count('class="box labelled"'), page.count('class="box found"')) == (3, 2)


def test_two_bundles_are_compared_on_the_classes_that_they_share(host, tmp_path, classifier):
    other = twin_bundle(host, tmp_path / "other", colour_classifier(), None, labels="Red,lime,green")
    class_folders("d", 2, ["red", "green", "blue", "grey"])
    photo("d/lime/0.png", "green")
    result = host("eval", classifier, "d", "--compare", other, "--json").json
    comparison = result["comparison"]
    assert (comparison["classes"], comparison["known"], comparison["unknown"]) == (["red", "green"], 4, 2)
    assert (comparison["this"]["top1"], comparison["other"]["top1"]) == (1, 0.5)
    assert (result["known"], result["unknown"]) == (6, 3)
    assert "On the 2 shared classes" in host("eval", classifier, "d", "--compare", other, "-o", "out").stdout


def test_a_wrong_mean_and_std_end_a_screenful_with_the_command_that_mends_them(host, tmp_path):
    bundle = twin_bundle(host, tmp_path / "b", colour_classifier(), colour_classifier_onnx("m.onnx"), "--std", 40)
    lines = host("eval", bundle, class_folders("d"), "-o", "out").stdout.splitlines()
    assert (len(lines) <= 30, "mean and std" in lines[-3]) == (True, True)
    assert "mean and std" in Path("out/eval.html").read_text("utf-8")
    host(*shlex.split(lines[-1], posix=os.name != "nt")[2:])
    mended = host("eval", "fixed", "d", "--json").json
    assert (mended["fp32_top1"], mended["diagnosis"]) == (1, None)


def test_collages_are_shown_with_the_errors_that_they_account_for(host, classifier, monkeypatch):
    monkeypatch.setattr("k210_tools.evaluate.running.is_collage", lambda picture: picture.width == 96)
    class_folders("d", 3)
    photo("d/red/four.png", "green", (96, 96))
    photo("d/red/two.png", "red", (96, 48))
    photo("d/red/plain.png", "blue")
    text = host("eval", classifier, "d", "-o", "out").stdout
    assert "2 photos are collages of several pictures, and they account for 1 of the 2 errors: four.png" in text
    assert "four.png" in Path("out/eval.html").read_text("utf-8").partition("<h2>Collages")[2]
