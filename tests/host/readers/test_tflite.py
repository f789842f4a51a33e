"""TFLite files, against LiteRT."""

from pathlib import Path

import numpy as np
import pytest

from k210_host.bundle.store import load_bundle
from k210_host.kmodel.simulator import Simulator
from k210_host.readers.onnx_file import OnnxSession, load_onnx
from k210_tools.compile.check.layer_errors import snr_db
from support.compiling import save_photos, unit
from support.graphs import pictures
from support.photos import class_folders, photo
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


def assert_follows_litert(data, as_input, size=(24, 20), channels=3, least_db=25):
    unseen, simulator = pictures(6, size, channels, seed=1), Simulator("out/model.kmodel")
    expected = zip(*(litert_outputs(data, as_input(picture)) for picture in unseen), strict=True)
    for wanted, found in zip(expected, zip(*map(simulator.run, unseen), strict=True), strict=True):
        assert snr_db(np.ravel(wanted), np.ravel(found)) > least_db


def padded_by_blocks_of_one(g):
    x = g.op("SPACE_TO_BATCH_ND", [g.x, [1, 1], [[1, 1], [2, 0]]], [26, 22, 3])
    x = g.op("BATCH_TO_SPACE_ND", [g.conv(x, 6, stride=2, padding=VALID), [1, 1], [[0, 2], [1, 0]]], [10, 9, 6])
    return [g.conv(x, 4, activation=0)]


def dilated_by_blocks(g):
    x = g.op("SPACE_TO_BATCH_ND", [g.conv(g.x, 4), [3, 2], [[3, 3], [2, 2]]], g.tensor([6, 10, 12, 4]))
    x = g.op("BATCH_TO_SPACE_ND", [g.conv(x, 5, padding=VALID), [3, 2], [[0, 0], [0, 0]]], [24, 20, 5])
    return [g.conv(x, 3, 1, activation=0)]


def dense_on_each_pixel(g):
    inputs = [g.conv(g.x, 6, stride=2), g.weights(5, 6), g.rng.normal(0, 0.1, 5)]
    x = g.op("FULLY_CONNECTED", inputs, [12, 10, 5], "FullyConnected", keepNumDims=True, fusedActivationFunction=RELU)
    return [g.conv(x, 3, activation=0)]


NETWORKS = [keras_classifier, keras_mobilenet, two_heads, sliced, softmax_spelt_out]


@pytest.mark.parametrize("build", [*NETWORKS, padded_by_blocks_of_one, dilated_by_blocks, dense_on_each_pixel])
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


def test_unsigned_weights_are_read_around_their_zero_point():
    """As TensorFlow 1 quantised them. Later files are signed, and their weights' zero point is 0."""
    g = TfliteGraph(24, 20, 3, kind="uint8", quantisation=(1 / 255, 0))
    weights = g.constant(g.rng.integers(0, 256, (4, 3, 3, 3)), "uint8", (0.003, 141))
    bias = g.constant(g.rng.integers(-9000, 9000, 4), "int32", (0.003 / 255, 0))
    result = g.tensor([1, 24, 20, 4], "uint8", (0.03, 128))
    x = g.op("CONV_2D", [g.x, weights, bias], result, "Conv2D", strideW=1, strideH=1)
    Path("m.tflite").write_bytes(data := g.file(g.op("DEQUANTIZE", [x], [24, 20, 4])))
    (picture,) = pictures(1, (24, 20))
    (found,) = OnnxSession(load_onnx(Path("m.tflite"))).run(unit(picture))
    np.testing.assert_allclose(found[0], litert_outputs(data, picture)[0], atol=0.02)


def test_a_batch_of_blocks_that_is_no_dilation_is_refused(host):
    g = TfliteGraph(24, 20, 3)
    x = g.op("SPACE_TO_BATCH_ND", [g.x, [2, 2], [[0, 0], [0, 0]]], g.tensor([4, 12, 10, 3]))
    Path("m.tflite").write_bytes(g.file(g.conv(x, 4)))
    assert "works on a batch of maps" in host("inspect", "m.tflite", status=2).stderr
