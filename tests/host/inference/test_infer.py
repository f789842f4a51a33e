import json
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from k210_host.bundle.store import MANIFEST_NAME
from k210_host.telemetry.parser import read_log
from k210_host.telemetry.records import Frame
from support.bundles import ANCHORS, make_bundle
from support.float_models import colour_classifier_onnx, save_graph, twin_bundle, yolo_export_onnx
from support.kmodels import colour_heads, grey_classifier, tiny_v4
from support.models import colour_classifier, colour_detector
from support.photos import photo
from support.virtual import real_board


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


def test_a_large_sideways_photo_has_its_boxes_in_its_own_upright_pixels(host):
    Path("m.kmodel").write_bytes(colour_detector())
    Path("anchors.txt").write_text("1,1," * 5)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    upright = Image.open(photo("a.png", size=(2048, 1024), patches=[("blue", (512, 512, 1024, 768))]))
    upright.transpose(Image.Transpose.ROTATE_90).save("a.jpg", exif=exif)
    result = host("infer", "m.kmodel", "a.jpg", "--anchors", "anchors.txt", "--json")
    assert found(result) == [("class_2", [512, 512, 1024, 768])]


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


def first_frame_on_a_board(host, bundle, scene, build=None):
    port = real_board("board", build) if build else "sim:board"
    host("flash", bundle, "--port", port)
    words = ["--port", port, "--camera", scene, "--frames", 1, "--log", "run.log"]
    host("accept", "--scene", "apple", *words, status=None)
    return next(record for record in read_log(Path("run.log")) if type(record) is Frame)


def faint_png(size):
    """Colours that RGB565 changes, with a part that is transparent."""
    width, height = size
    patches = [("red", (0, 0, width // 3, height // 3)), ("blue", (width // 2, height // 2, width, height))]
    picture = Image.open(photo("scene.png", "grey", size, patches)).convert("RGBA")
    picture.paste((0, 255, 0, 40), (0, height // 2, width // 3, height))
    picture.save("scene.png")
    return "scene.png"


@pytest.mark.parametrize(
    ("kmodel", "size", "centred"),
    [
        (colour_classifier(), (200, 90), False),
        (colour_classifier(200), (320, 240), False),
        (colour_classifier(28), (90, 200), False),
        (colour_classifier(200), (640, 400), True),
        (grey_classifier(), (90, 200), False),
        (tiny_v4(32, 3), (64, 64), False),
    ],
    ids=["wide", "a frame", "resized", "centred", "grey", "V4"],
)
@pytest.mark.parametrize("build", [None, pytest.param("standard", marks=pytest.mark.maixpy)])
def test_a_classifier_scores_one_png_as_its_board_does(host, kmodel, size, centred, build):
    bundle, scene = make_bundle(Path("bundle"), kmodel, crop_ratio=0.875), faint_png(size)
    if centred:
        manifest = bundle / MANIFEST_NAME
        manifest.write_text(manifest.read_text().replace("[camera]", "[camera]\ncentred = true"))
    top = host("infer", bundle, scene, "--json").json["images"][0]["top5"]
    on_board = first_frame_on_a_board(host, bundle, scene, build).scores
    assert on_board == [(entry["label"], pytest.approx(entry["score"], abs=1e-4)) for entry in top]


def test_a_detector_sees_the_middle_of_a_wide_photo_as_its_board_does(host):
    bundle = make_bundle(Path("bundle"), anchors=ANCHORS)
    scene = photo("a.png", size=(256, 128), patches=[("red", (0, 0, 64, 32)), ("blue", (96, 64, 128, 96))])
    (box,) = first_frame_on_a_board(host, bundle, scene).boxes
    assert (box.class_id, box.x, box.y) == (2, 16, 32)
    assert found(host("infer", bundle, scene, "--json")) == [("plum", [96, 64, 128, 96])]
    assert ("apple", [0, 0, 64, 32]) in found(host("infer", bundle, scene, "--as-eval", "--json"))


def test_a_bare_kmodel_with_two_heads_takes_anchors_in_pixels_or_in_shares_of_the_picture(host):
    Path("m.kmodel").write_bytes(colour_heads())
    scene = photo("a.png", size=(128, 128), patches=[("green", (32, 32, 64, 64))])
    results = []
    for anchors in ("16,16, 64,64", "0.5,0.5, 0.125,0.125"):
        Path("anchors.txt").write_text(anchors)
        results.append(found(host("infer", "m.kmodel", scene, "--anchors", "anchors.txt", "--json")))
    widths = sorted(round(right - left) for _, (left, _, right, _) in results[0])
    assert (results[1], widths) == (results[0], [16, 16, 16, 16, 64])


def test_a_lone_logit_is_a_sigmoid_so_a_grey_wall_does_not_pass(host):
    nodes = [
        ("Conv", ["x", "w"], ["mixed"]),
        ("GlobalAveragePool", ["mixed"], ["means"]),
        ("Flatten", ["means"], ["flat"]),
    ]
    weights = {"w": np.eye(3).reshape(3, 3, 1, 1), "dense": [[20], [-20], [0]], "bias": [-6]}
    save_graph("m.onnx", [*nodes, ("Gemm", ["flat", "dense", "bias"], ["y"])], weights, [1, 3, 32, 32], [1, 1])
    Path("labels.txt").write_text("apple")
    red, grey = photo("photos/red.png", "red"), photo("photos/grey.png")
    host("compile", "m.onnx", "--labels", "labels.txt", "--calibration", "photos", "-o", "bundle")
    for model in ("m.onnx", "bundle"):
        scores = [image["top5"][0]["score"] for image in host("infer", model, red, grey, "--json").json["images"]]
        assert scores == pytest.approx([1, 0], abs=0.01)
    host("flash", "bundle", "--port", "sim:board")
    host("accept", "--scene", "apple", "--port", "sim:board", "--frames", 3, status=1)
    host("accept", "--scene", "apple", "--port", "sim:board", "--frames", 3, "--camera", red)


def test_a_file_with_several_outputs_and_no_decoder_shows_them_raw(host):
    Path("m.kmodel").write_bytes(colour_heads())
    outputs = host("infer", "m.kmodel", photo("a.png"), "--json").json["images"][0]["outputs"]
    assert [output["shape"] for output in outputs] == [[4, 8, 8], [4, 8, 8], [4, 4, 4], [4, 4, 4]]
    assert outputs[1]["values"] == pytest.approx([-8] * 256, abs=0.2)
    assert "3       4x4x4" in host("infer", "m.kmodel", "a.png").stdout
