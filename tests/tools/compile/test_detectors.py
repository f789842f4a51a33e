"""Exports of detectors with several heads become bundles that decode the same boxes, and run on a board."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from k210_host.bundle.store import load_bundle
from k210_host.inference.loading import load_model
from k210_host.readers.onnx_file import OnnxSession
from k210_host.vision.dfl import decode_maps
from k210_tools.compile.check.layer_errors import snr_db
from support.graphs import Graph, pictures
from support.virtual import real_board

SIZE, CLASSES, BINS = 64, 2, 16
ANCHORS_PX = "6,8, 12,10, 14,20, 24,22, 30,44, 50,48"


def leaky(g, x, *geometry, **options):
    return g.node("LeakyRelu", g.conv(x, *geometry, **options), alpha=0.1)


def silu(g, x, *geometry, **options):
    x = g.conv(x, *geometry, **options)
    return g.node("Mul", x, g.node("Sigmoid", x))


def scores(g, x, inputs, outputs):
    return g.node("Conv", x, g.weights(outputs, inputs, 1, 1) / 2, np.full(outputs, 0.0))


def yolov3_tiny(g):
    x, maps = "x", []
    for inputs in (3, 8, 8, 8, 8):
        maps.append(leaky(g, x, inputs, 8))
        x = g.node("MaxPool", maps[-1], kernel_shape=[2, 2], strides=[2, 2])
    x = leaky(g, g.node("MaxPool", leaky(g, x, 8, 8), kernel_shape=[2, 2], pads=[0, 0, 1, 1]), 8, 8)
    both = g.node("Concat", g.node("Resize", leaky(g, x, 8, 4, 1), "", [1.0, 1, 2, 2]), maps[-1], axis=1)
    return scores(g, x, 8, 3 * (5 + CLASSES)), scores(g, leaky(g, both, 12, 8), 8, 3 * (5 + CLASSES))


def yolo_neck(g):
    """A C2f block, a pyramid of pools, and one step back up."""
    x = silu(g, silu(g, "x", 3, 8, stride=4), 8, 8, stride=2)
    first, second = (g.node("Slice", x, [start], [start + 4], [1]) for start in (0, 4))
    fine = silu(g, g.node("Concat", first, second, g.node("Add", second, silu(g, second, 4, 4)), axis=1), 12, 8, 1)
    pools = [silu(g, fine, 8, 4, stride=2)]
    pools += [g.node("MaxPool", pools[0], kernel_shape=[side] * 2, pads=[side // 2] * 4) for side in (5, 9)]
    coarse = silu(g, g.node("Concat", *pools, axis=1), 12, 8, 1)
    return silu(g, g.node("Concat", g.node("Resize", coarse, "", [1.0, 1, 2, 2]), fine, axis=1), 16, 8, 1), coarse


def yolov8(g):
    maps = [g.node("Concat", scores(g, x, 8, 4 * BINS), scores(g, x, 8, CLASSES), axis=1) for x in yolo_neck(g)]
    cells = g.node("Concat", *(g.node("Reshape", x, [1, 4 * BINS + CLASSES, -1]) for x in maps), axis=2)
    sides = g.node("Reshape", g.node("Slice", cells, [0], [4 * BINS], [1]), [1, 4, BINS, -1])
    sides = g.node("Softmax", g.node("Transpose", sides, perm=[0, 2, 1, 3]), axis=1)
    sides = g.node("Reshape", g.node("Conv", sides, np.arange(BINS, dtype=float).reshape(1, BINS, 1, 1)), [1, 4, -1])
    before, after = (g.node("Slice", sides, [start], [start + 2], [1]) for start in (0, 2))
    centres = np.hstack([np.indices((side, side))[::-1].reshape(2, -1) + 0.5 for side in (8, 4)])
    boxes = g.node("Add", g.node("Div", g.node("Sub", after, before), 2.0), centres), g.node("Add", before, after)
    boxes = g.node("Mul", g.node("Concat", *boxes, axis=1), np.repeat([8.0, 16.0], [64, 16]))
    return [g.node("Concat", boxes, g.node("Sigmoid", g.node("Slice", cells, [4 * BINS], [99], [1])), axis=1)]


def yolox(g):
    def head(x):
        parts = scores(g, x, 8, 4), *(g.node("Sigmoid", scores(g, x, 8, count)) for count in (1, CLASSES))
        return g.node("Reshape", g.node("Concat", *parts, axis=1), [1, 5 + CLASSES, -1])

    return [g.node("Transpose", g.node("Concat", *map(head, yolo_neck(g)), axis=2), perm=[0, 2, 1])]


@pytest.fixture
def compile_(host):
    Path("photos").mkdir()
    for number, picture in enumerate(pictures(16, SIZE)):
        Image.fromarray(picture.transpose(1, 2, 0)).save(f"photos/{number}.png")
    Path("labels.txt").write_text("apple\npear\n")
    Path("anchors.txt").write_text(ANCHORS_PX)

    def run(build, *words, **options):
        graph = Graph(SIZE)
        onnx.save(graph.model(*build(graph)), "m.onnx")
        words += ("--labels", "labels.txt", "--threshold", 0.3, "--calibration", "photos", "-o", "out")
        return host("compile", "m.onnx", *words, **options)

    return run


DETECTORS = [(yolov3_tiny, ("--anchors", "anchors.txt"), "sigmoid"), (yolov8, (), "dfl"), (yolox, (), "yolox")]


@pytest.mark.parametrize(("build", "words", "decoder"), DETECTORS)
def test_each_head_is_found_and_follows_the_float_network(compile_, build, words, decoder):
    assert ("is cut after" in compile_(build, *words).stdout) == (build is not yolov3_tiny)
    model = load_model(Path("out"))
    assert (model.manifest.detection.decoder, len(model.manifest.detection.heads)) == (decoder, 2)
    floats, ints = (np.array(list(map(one.run, pictures(4, SIZE, seed=1)))) for one in model.networks.values())
    assert snr_db(floats - floats.mean(), ints - floats.mean()) > 25


def test_the_cut_network_decodes_to_what_the_whole_export_gives(compile_):
    compile_(yolov8)
    picture = pictures(1, SIZE, seed=1)[0].astype(np.float32) / 255
    raw = OnnxSession(onnx.load(load_bundle(Path("out")).onnx_path)).run(picture)
    maps = [
        np.concatenate([raw[index][0] for index in head.outputs])
        for head in load_bundle(Path("out")).manifest.detection.heads
    ]
    whole = OnnxSession(onnx.load("m.onnx")).run(picture)[0][0]
    np.testing.assert_allclose(decode_maps(maps, CLASSES, (SIZE, SIZE)), whole, atol=1e-3)


def test_maps_with_labels_but_no_anchors_are_not_taken_for_class_scores(compile_):
    assert "give --anchors or --decoder" in compile_(yolov3_tiny, status=2).stderr


@pytest.mark.parametrize(
    ("build", "words", "is_real"),
    [
        (yolov8, (), False),
        *(pytest.param(build, words, True, marks=pytest.mark.maixpy) for build, words, _ in DETECTORS[:2]),
    ],
)
def test_the_board_finds_the_boxes_that_the_host_does(host, compile_, build, words, is_real):
    compile_(build, *words)
    port = real_board("board") if is_real else "sim:board"
    host("flash", "out", "--port", port)
    # The weights are random, so not every photo gives a box.
    seen = host("infer", "out", *sorted(Path("photos").iterdir()), "--json").json["images"]
    photo = next(one["image"] for one in seen if one["boxes"])
    result = host("crosscheck", "--bundle", "out", "--port", port, "--camera", photo, "--frames", 2, "--json").json
    assert result["passed"]
    assert result["boxes"] > 0
