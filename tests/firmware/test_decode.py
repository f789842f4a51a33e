import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from k210_firmware import k210_decode
from k210_firmware.k210_decode import Decoder
from k210_host.vision.detect import HeadMap, detect_in_heads

SIZE = (224, 224)
ANCHORS = [[0.9, 1.1], [1.71, 2.205], [3.0, 2.5], [4.2, 4.6], [6.1, 5.8]]
BINS = 8


def settings_and_boxes(name, maps, classes, threshold, nms, size=SIZE, split=False):
    """The board's settings, its outputs, and the host's boxes. With `split`, each head is two outputs."""
    heads, outputs = [], []
    for tensor in maps:
        parts = np.split(tensor, [3]) if split else [tensor]
        anchors = [] if name in ("dfl", "yolox") else ANCHORS[: len(tensor) // (5 + classes)]
        heads.append({"grid": tensor.shape[1:], "channels": list(map(len, parts)), "anchors_cells": anchors})
        outputs += [part.ravel() for part in parts]
    settings = {"decoder": name, "labels": range(classes), "threshold": threshold, "nms": nms, "input": size}
    settings |= {"output_shape": (1, 1, 1), "anchors": [], "heads": heads}
    on_host = [HeadMap(tensor.shape, head["anchors_cells"]) for tensor, head in zip(maps, heads, strict=True)]
    expected = detect_in_heads(name, np.concatenate(outputs), on_host, threshold, nms, size, classes)
    return settings, outputs, expected.boxes()


def assert_same_boxes(boxes, expected):
    assert [(class_id, *rect) for class_id, _, *rect in boxes] == [(box.class_id, *box[:4]) for box in expected]
    assert [box[1] for box in boxes] == pytest.approx([box.score for box in expected], abs=1e-6)


def random_output(name, classes, grid, seed, anchors=5, lift=0.0):
    """In steps, as a quantised model gives it, so that equal scores occur."""
    channels = {"dfl": 4 * BINS + classes, "yolox": 5 + classes}.get(name, anchors * (5 + classes))
    return (np.random.default_rng(seed).integers(-40, 24, (channels, *grid)) / 13.1 + 0.003 + lift).astype(np.float32)


@given(
    name=st.sampled_from(["softmax", "sigmoid", "yolo5", "yolox", "dfl"]),
    classes=st.integers(1, 6),
    anchors=st.integers(1, 5),
    grids=st.lists(st.tuples(st.integers(1, 8), st.integers(1, 10)), min_size=1, max_size=3),
    split=st.booleans(),
    threshold=st.sampled_from([0, 0.05, 0.3, 0.6, 1]),
    nms=st.sampled_from([0, 0.3, 0.7, 1]),
    seed=st.integers(0, 1000),
)
def test_boxes_equal_the_hosts(name, classes, anchors, grids, split, threshold, nms, seed):
    maps = [random_output(name, classes, grid, seed + number, anchors) for number, grid in enumerate(grids)]
    settings, outputs, expected = settings_and_boxes(name, maps, classes, threshold, nms, (320, 240), split)
    assert_same_boxes(Decoder(settings).boxes(outputs), expected)


@pytest.mark.parametrize(
    ("name", "fields", "box"),
    [
        # The centre is 2.5 and 1.5 cells of 32 px in, and the first anchor is 0.9 by 1.1 cells.
        ("sigmoid", [0, 0, np.log(2), 0], (51, 30, 57, 35)),
        # 2 x sigmoid - 0.5 is 1, and (2 x sigmoid) squared is 2.25.
        ("yolo5", [np.log(3) + 1e-4, 0, 0, np.log(3)], (81, 8, 29, 79)),
        # Offsets are in cells as they stand, and sides are e to the power, in cells.
        ("yolox", [0.26, -0.24, np.log(2), 0], (40, 8, 64, 32)),
    ],
)
def test_each_kind_of_box_follows_its_formula(name, fields, box):
    coarse, fine = np.full((6, 7, 7), -9, np.float32), np.full((6, 14, 14), -9, np.float32)
    coarse[:, 1, 2] = [*fields, 9, 9]
    settings, outputs, expected = settings_and_boxes(name, [fine, coarse], 1, 0.5, 0.3)
    assert [found[2:] for found in Decoder(settings).boxes(outputs)] == [found[:4] for found in expected] == [box]


def test_boxes_equal_those_of_maixpys_own_decoder(shared):
    vectors = np.load(shared / "vectors/region_layer/region_layer.npz")
    for case in range(60):
        tensor, anchors, threshold, nms, expected = (
            vectors[f"{case:02}.{key}"] for key in ("tensor", "anchors", "threshold", "nms", "boxes")
        )
        settings = {"decoder": "softmax", "labels": range(len(tensor) // 5 - 5), "threshold": threshold, "nms": nms}
        decoder = Decoder(settings | {"input": SIZE, "output_shape": tensor.shape, "anchors": anchors.ravel().tolist()})
        boxes = [[*rect, class_id, score] for class_id, score, *rect in decoder.boxes([tensor.ravel()])]
        np.testing.assert_allclose(np.reshape(boxes, (-1, 6)), expected, rtol=0, atol=1e-5)


def test_a_box_too_large_for_a_float_does_not_stop_the_board():
    tensor = np.full((6, 1, 1), 900, np.float32)
    settings, _, expected = settings_and_boxes("softmax", [tensor.clip(max=60)], 1, 0.5, 0.3)
    assert_same_boxes(Decoder(settings).boxes([tensor.ravel()]), expected)


ON_MICROPYTHON = """
import sys, ujson
from array import array
sys.path.append({folder!r})
from k210_decode import Decoder
# MaixPy itself holds this much of the heap at start-up.
in_use = bytearray(160 * 1024)
with open("output.bin", "rb") as file:
    fmap = array("f", file.read())
for box in Decoder({settings}).boxes([fmap]):
    print(ujson.dumps(box))
"""


@pytest.mark.parametrize(("name", "threshold"), [("softmax", 0.01), ("sigmoid", 0.9), ("dfl", 0.01)])
def test_44_classes_with_every_cell_over_the_threshold_fit_the_boards_heap(micropython, name, threshold):
    tensor = random_output(name, 44, (7, 7), seed=1, lift=6.0 if name == "sigmoid" else 0.0)
    settings, _, expected = settings_and_boxes(name, [tensor], 44, threshold, 0.1)
    Path("output.bin").write_bytes(tensor.tobytes())
    script = ON_MICROPYTHON.format(folder=str(Path(k210_decode.__file__).parent), settings=settings)
    printed = subprocess.run([micropython, "-X", "heapsize=512k", "-c", script], capture_output=True, check=False)
    assert printed.returncode == 0, printed.stdout + printed.stderr
    assert len(expected) > 10
    assert_same_boxes([json.loads(line) for line in printed.stdout.splitlines()], expected)
