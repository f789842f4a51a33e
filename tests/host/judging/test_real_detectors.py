"""Detectors with several heads, from their source file to a cross-check on the real MaixPy."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

from k210_host.bundle.store import load_bundle
from support.graphs import Graph
from support.virtual import real_board

pytestmark = pytest.mark.maixpy

CLASSES, BINS, SIZE_PX = 3, 16, 224


def doubled(graph, x):
    return graph.node(
        "Resize",
        x,
        "",
        [1.0, 1.0, 2.0, 2.0],
        mode="nearest",
        nearest_mode="floor",
        coordinate_transformation_mode="asymmetric",
    )


def yolov3_tiny():
    """Darknet's layers at a quarter of their width, with random weights."""
    graph = Graph(SIZE_PX)

    def unit(x, *geometry):
        return graph.node("LeakyRelu", graph.conv(x, *geometry), alpha=0.1)

    x = "x"
    for inputs, outputs in ((3, 4), (4, 8), (8, 16), (16, 32), (32, 64)):
        route = unit(x, inputs, outputs)
        x = graph.node("MaxPool", route, kernel_shape=[2, 2], strides=[2, 2])
    x = graph.node("MaxPool", unit(x, 64, 128), kernel_shape=[2, 2], pads=[0, 0, 1, 1])
    neck = unit(unit(x, 128, 256), 256, 64, 1)
    joined = graph.node("Concat", doubled(graph, unit(neck, 64, 32, 1)), route, axis=1)
    heads = unit(neck, 64, 128), unit(joined, 96, 128)
    return graph.model(*(graph.conv(head, 128, 3 * (5 + CLASSES), 1) for head in heads))


def yolov8():
    """SiLU, split blocks and three heads with random weights, and the box decoding that Ultralytics exports."""
    graph = Graph(SIZE_PX)

    def unit(x, *geometry):
        return graph.node("Mul", y := graph.conv(x, *geometry), graph.node("Sigmoid", y))

    def block(x, inputs):
        both = unit(x, inputs, 32, 1)
        half = graph.node("Slice", both, [16], [32], [1])
        return unit(graph.node("Concat", both, graph.node("Add", half, unit(half, 16, 16)), axis=1), 48, 32, 1)

    fine = block(unit(unit(unit("x", 3, 8, 3, 2), 8, 16, 3, 2), 16, 32, 3, 2), 32)
    middle = block(unit(fine, 32, 32, 3, 2), 32)
    coarse = block(unit(middle, 32, 32, 3, 2), 32)
    maps, centres, strides = [], [], []
    for x, side in (
        (fine, 28),
        (block(graph.node("Concat", doubled(graph, coarse), middle, axis=1), 64), 14),
        (coarse, 7),
    ):
        parts = (graph.conv(unit(x, 32, 32), 32, channels, 1) for channels in (4 * BINS, CLASSES))
        maps.append(graph.node("Reshape", graph.node("Concat", *parts, axis=1), [1, 4 * BINS + CLASSES, -1]))
        centres.append(np.indices((side, side))[::-1].reshape(1, 2, -1) + 0.5)
        strides += [SIZE_PX / side] * side**2
    cells, centre = graph.node("Concat", *maps, axis=2), np.concatenate(centres, axis=2)
    bins = graph.node("Reshape", graph.node("Slice", cells, [0], [4 * BINS], [1]), [1, 4, BINS, -1])
    shares = graph.node("Softmax", graph.node("Transpose", bins, perm=[0, 2, 1, 3]), axis=1)
    sides = graph.node("Reshape", graph.node("Conv", shares, np.arange(float(BINS)).reshape(1, -1, 1, 1)), [1, 4, -1])
    low = graph.node("Sub", centre, graph.node("Slice", sides, [0], [2], [1]))
    high = graph.node("Add", centre, graph.node("Slice", sides, [2], [4], [1]))
    boxes = graph.node(
        "Concat", graph.node("Div", graph.node("Add", low, high), 2.0), graph.node("Sub", high, low), axis=1
    )
    scores = graph.node("Sigmoid", graph.node("Slice", cells, [4 * BINS], [4 * BINS + CLASSES], [1]))
    return graph.model(graph.node("Concat", graph.node("Mul", boxes, np.array(strides)), scores, axis=1))


def crosschecked(host, photo, build):
    port = real_board("board", build)
    host("flash", "bundle", "--port", port)
    result = host("crosscheck", "--port", port, "--camera", photo, "--frames", 1, "--json").json
    assert result["boxes"] == len(host("infer", "bundle", photo, "--json").json["images"][0]["boxes"])
    return result["decoder"], len(load_bundle(Path("bundle")).manifest.detection.heads)


@pytest.mark.parametrize(("network", "decoder", "heads"), [(yolov3_tiny, "sigmoid", 2), (yolov8, "dfl", 3)])
def test_a_network_of_each_style(host, shared, network, decoder, heads):
    onnx.save(network(), "m.onnx")
    Path("labels.txt").write_text("a\nb\nc")
    Path("anchors.txt").write_text("10,14, 23,27, 37,58, 81,82, 135,169, 344,319")
    photos = shutil.copytree(
        shared / "models/public/fruit3", Path("photos"), ignore=shutil.ignore_patterns("*.txt", "*.json", "*.kmodel")
    )
    described = ["--labels", "labels.txt", *(["--anchors", "anchors.txt"] if decoder == "sigmoid" else [])]
    host("compile", "m.onnx", *described, "--calibration", "photos", "-o", "bundle")
    # Random weights score anything, so the threshold is set to let the best few dozen cells through.
    found = host("infer", "bundle", photos / "banana.png", "--threshold", 0.01, "--nms", 1, "--json").json
    threshold = found["images"][0]["boxes"][40]["score"] - 0.001
    manifest = Path("bundle/bundle.toml")
    manifest.write_text(manifest.read_text().replace("score = 0.5", f"score = {threshold}"))
    assert crosschecked(host, photos / "banana.png", "standard") == (decoder, heads)


def test_yolox_nano_finds_a_banana(host, shared):
    fruit = {46: "banana", 47: "apple", 49: "orange"}
    Path("labels.txt").write_text("\n".join(fruit.get(number, f"other {number}") for number in range(80)))
    options = ["--labels", "labels.txt", "--mean", 0.5, "--std", 0.5, "--count", 16, "-o", "bundle"]
    host(
        "compile",
        shared / "models/foreign/yolox_nano_224.onnx",
        "--calibration",
        shared / "data/fruit_voc/train",
        *options,
    )
    photo = shared / "models/public/fruit3/banana.png"
    assert crosschecked(host, photo, "minimum") == ("yolox", 3)
    host("accept", "--scene", "banana", "--port", "sim:board", "--camera", photo, "--frames", 5)
