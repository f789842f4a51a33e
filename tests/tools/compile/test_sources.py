"""The files that people bring: TFLite, channels-last ONNX, and formats that have to be converted first."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from k210_host.bundle.seen import seen_among
from k210_host.bundle.store import load_bundle
from k210_host.kmodel.simulator import Simulator
from k210_host.kmodel.summary import summarise
from k210_host.readers.onnx_file import OnnxSession, load_onnx
from k210_tools.compile.check.layer_errors import snr_db
from support.compiling import both_outputs, compiled, pictures_for
from support.float_models import colour_classifier_onnx
from support.graphs import Graph, pictures
from support.photos import class_folders, photo
from support.real_kpu import real_kpu
from support.tflite_graphs import RELU, RELU6, VALID, TfliteGraph, litert_outputs

POOL = {"strideW": 2, "strideH": 2, "filterWidth": 3, "filterHeight": 3}


def keras_classifier(g):
    x = g.op("MAX_POOL_2D", [g.conv(g.x, 6, 5, padding=VALID)], [10, 8, 6], "Pool2D", **POOL)
    x = g.op("AVERAGE_POOL_2D", [g.conv(x, 5)], [5, 4, 5], "Pool2D", **POOL)
    x = g.dense(g.op("RESHAPE", [x, [-1, 100]], [100]), 16, RELU)
    return [g.op("SOFTMAX", [g.dense(x, 4)], [4], "Softmax", beta=1.0)]


def keras_mobilenet(g):
    x = g.op("PAD", [g.x, [[0, 0], [0, 1], [0, 1], [0, 0]]], [25, 21, 3])
    x = g.conv(g.conv(x, 8, stride=2, padding=VALID, activation=RELU6), stride=2, activation=RELU6)
    x = g.op("ADD", [x, g.op("HARD_SWISH", [g.conv(x, 8, 1, activation=0)], g.shape(x))], g.shape(x), "Add")
    return [g.op("LOGISTIC", [g.dense(g.op("MEAN", [x, [1, 2]], [8], "Reducer"), 3)], [3])]


def two_heads(g):
    fine = g.op("LEAKY_RELU", [g.conv(g.x, 8, stride=2, activation=0)], [12, 10, 8], "LeakyRelu", alpha=0.1)
    _, half = g.op("SPLIT", [np.array(3), fine], [12, 10, 4], "Split", results=2, numSplits=2)
    coarse = g.conv(half, 4, stride=2)
    up = g.op(
        "RESIZE_NEAREST_NEIGHBOR", [coarse, [12, 10]], [12, 10, 4], "ResizeNearestNeighbor", halfPixelCenters=True
    )
    both = g.op("CONCATENATION", [up, fine], [12, 10, 12], "Concatenation", axis=3)
    return [g.conv(both, 6, activation=0), g.conv(coarse, 5, 1, activation=0)]


def sliced(g):
    x = g.conv(g.x, 6)
    x = g.op("STRIDED_SLICE", [x, [0, 1, 0, 1], [1, 24, 20, 5], [1, 2, 2, 1]], [12, 10, 4], "StridedSlice")
    return [g.conv(g.op("SPACE_TO_DEPTH", [x], [6, 5, 16], "SpaceToDepth", blockSize=2), 3, activation=0)]


def softmax_spelt_out(g):
    x = g.conv(g.x, 2, stride=4, activation=0)
    x = g.op("SUB", [x, g.op("REDUCE_MAX", [x, [3]], [6, 5, 1], "Reducer", keepDims=True)], [6, 5, 2], "Sub")
    x = g.op("EXP", [x], [6, 5, 2])
    return [g.op("DIV", [x, g.op("SUM", [x, [3]], [6, 5, 1], "Reducer", keepDims=True)], [6, 5, 2], "Div")]


def save_photos(count=24, size=(24, 20)):
    Path("photos").mkdir()
    for number, picture in enumerate(pictures(count, size)):
        Image.fromarray(picture.transpose(1, 2, 0)).save(f"photos/{number}.png")


def assert_follows_litert(data, as_input, size=(24, 20), channels=3, least_db=25):
    unseen, simulator = pictures(6, size, channels, seed=1), Simulator("out/model.kmodel")
    expected = zip(*(litert_outputs(data, as_input(picture)) for picture in unseen), strict=True)
    for wanted, found in zip(expected, zip(*map(simulator.run, unseen), strict=True), strict=True):
        assert snr_db(np.ravel(wanted), np.ravel(found)) > least_db


def unit(picture):
    return picture.astype(np.float32) / 255


@pytest.mark.parametrize("build", [keras_classifier, keras_mobilenet, two_heads, sliced, softmax_spelt_out])
def test_a_tflite_file_is_read_as_litert_reads_it_and_compiles(host, build):
    graph = TfliteGraph(24, 20, 3)
    Path("m.tflite").write_bytes(data := graph.file(*build(graph)))
    picture = unit(pictures(1, (24, 20))[0])
    read = OnnxSession(load_onnx(Path("m.tflite"))).run(picture)
    for found, expected in zip(read, litert_outputs(data, picture), strict=True):
        np.testing.assert_allclose(found[0], expected, atol=1e-4)
    save_photos()
    assert host("compile", "m.tflite", "--calibration", "photos", "-o", "out", "--json").json["cut_after"] == []
    assert_follows_litert(data, unit)


def test_a_grey_picture_needs_no_axis_for_its_channel(host):
    g = TfliteGraph(24, 20)
    Path("m.tflite").write_bytes(data := g.file(g.dense(g.dense(g.op("RESHAPE", [g.x, [1, 480]], [480]), 9, RELU), 4)))
    save_photos()
    host("compile", "m.tflite", "--calibration", "photos", "-o", "out")
    assert_follows_litert(data, unit, channels=1)


def test_a_quantised_file_brings_its_input_range_and_its_hidden_relu(host):
    g = TfliteGraph(24, 20, 3, kind="int8", quantisation=(1 / 127.5, -1))
    scales = np.array([0.002, 0.004, 0.001, 0.003])
    weights = g.constant(g.rng.integers(-127, 128, (4, 3, 3, 3)), "int8", (scales, 0))
    bias = g.constant(g.rng.integers(-9000, 9000, 4), "int32", (scales / 127.5, 0))
    x = g.op(
        "CONV_2D", [g.x, weights, bias], g.tensor([1, 24, 20, 4], "int8", (0.01, -128)), "Conv2D", strideW=1, strideH=1
    )
    Path("m.tflite").write_bytes(data := g.file(g.op("DEQUANTIZE", [x], [24, 20, 4])))
    save_photos()
    assert "Input range: -1 to 1" in host("compile", "m.tflite", "--calibration", "photos", "-o", "out").stdout
    assert_follows_litert(data, lambda picture: (picture.astype(int) - 128).astype(np.int8))


def test_a_tflite_classifier_goes_through_every_command(host):
    g = TfliteGraph(16, 16, 3)
    x = g.op(
        "CONV_2D", [g.x, 8 * np.eye(3).reshape(3, 1, 1, 3), np.zeros(3)], [16, 16, 3], "Conv2D", strideW=1, strideH=1
    )
    x = g.op("SOFTMAX", [g.op("MEAN", [x, [1, 2]], [3], "Reducer")], [3], "Softmax", beta=1.0)
    Path("m.tflite").write_bytes(g.file(g.op("ARG_MAX", [x, np.array(1)], g.tensor([1], "int32"), "ArgMax")))
    Path("labels.txt").write_text("red\ngreen\nblue\n")
    class_folders("photos")
    given = "m.tflite", "--labels", "labels.txt"
    assert "to 3 probabilities" in host("inspect", "m.tflite").stdout
    assert "blue" in host("infer", *given, photo("new.png", "blue")).stdout
    assert "leaves out ARG_MAX" in host("compile", *given, "--calibration", "photos", "-o", "out").stdout
    assert load_bundle(Path("out")).manifest.output.values == "probabilities"
    for model in (given, ["out"]):
        assert "100" in host("eval", *model, "photos").stdout


def test_without_labels_it_leaves_a_kmodel_and_a_report_and_replaces_nothing_unasked(host):
    g = Graph()
    g.input_shape = [1, 24, 20, 3]
    x = g.conv(g.node("Transpose", "x", perm=[0, 3, 1, 2]), 3, 5, stride=4)
    onnx.save(g.model(g.node("Transpose", x, perm=[0, 2, 3, 1])), "m.onnx")
    save_photos()
    words = "compile", "m.onnx", "--calibration", "photos", "-o", "out"
    assert "fits every build" in host(*words).stdout
    assert sorted(path.name for path in Path("out").iterdir()) == ["compile.json", "model.kmodel"]
    assert json.loads(Path("out/compile.json").read_text())["outputs"][0]["shape"] == [1, 5, 6, 5]
    summary = summarise(Path("out/model.kmodel").read_bytes())
    assert (summary.input_shape, summary.output_shape) == ((3, 24, 20), (5, 6, 5))
    assert "--force" in host(*words, status=2).stderr
    host(*words, "--force")


@pytest.mark.parametrize(
    ("name", "start", "way_forward"),
    [
        ("m.h5", b"\x89HDF\r\n\x1a\n", "from_keras_model"),
        ("renamed.onnx", b"\x89HDF\r\n\x1a\n", "from_keras_model"),
        ("m.keras", b"PK\x03\x04", "from_keras_model"),
        ("m.pb", b"\n\x10", "from_frozen_graph"),
        ("folder/saved_model.pb", b"\x08\x01", "from_saved_model"),
        ("best.pt", b"PK\x03\x04", "yolo export"),
        ("tiny.weights", b"\0\0\0\0\2\0\0\0", "darknet"),
        ("m.smodel", bytes(range(7, 200)), "encrypted"),
        ("m.kmodel", b"\3\0\0\0\1\0\0\0\0\0\0\0", "host bundle"),
        ("m.tflite", b"\x1c\0\0\0TFL3", "TFLite file that is damaged"),
    ],
)
def test_another_format_is_named_with_the_way_forward(host, name, start, way_forward):
    Path("folder").mkdir()
    Path(name).write_bytes(start.ljust(300, b"\0"))
    given = Path(name).parts[0]
    assert way_forward in host("compile", given, "--calibration", photo("a/1.png").parent, "-o", "out", status=2).stderr
    if name.startswith(("m.", "best")) and name != "m.kmodel":
        assert way_forward in host("inspect", given, status=2).stderr
        assert way_forward in host("infer", given, "a/1.png", status=2).stderr


@pytest.mark.parametrize("case", ["dense-relu", "keras-flatten", "valid-conv", "stride-qvga", "inspect-memory"])
def test_cases_that_were_refused_or_wrong(host, shared, case):
    host("inspect", path := shared / "cases/files" / case / "m.onnx")
    model = load_onnx(path)
    assert snr_db(*both_outputs(model, compiled(model, count=12))) > 30


@pytest.mark.maixpy
def test_a_hidden_dense_layer_gives_the_float_outputs_on_the_real_maixpy(shared, tmp_path):
    model = load_onnx(shared / "cases/files/dense-relu/m.onnx")
    (picture,) = pictures_for(model, 1, seed=1)
    with real_kpu(tmp_path / "board") as kpu:
        assert snr_db(OnnxSession(model).run(unit(picture))[0][0], kpu.run(compiled(model), picture)[0]) > 35


def test_a_bare_kmodel_hands_its_calibration_photos_on_to_its_bundle(host):
    colour_classifier_onnx(Path("m.onnx"))
    photos = sorted(class_folders("photos").rglob("*.png"))
    host("compile", "m.onnx", "--calibration", "photos", "-o", "bare")
    Path("labels.txt").write_text("red,green,blue")
    host("bundle", "bare/model.kmodel", "--labels", "labels.txt", "-o", "wrapped")
    seen = seen_among(load_bundle(Path("wrapped")).seen_entries(), photos)
    assert len(seen) == json.loads(Path("bare/compile.json").read_text())["calibration"]["images"] > 0
