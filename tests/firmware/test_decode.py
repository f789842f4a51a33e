import inspect
import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from k210_firmware import k210_decode
from k210_host.vision.detect import detect

SIZE = (224, 224)
ANCHORS = [0.9, 1.1, 1.71, 2.205, 3.0, 2.5, 4.2, 4.6, 6.1, 5.8]
BINS = 8


class Fmap:
    """As strict as MaixPy's: no length, no negative index, and slices that are tuples of step 1."""

    def __init__(self, values):
        self.values = values

    def __getitem__(self, where):
        if isinstance(where, slice):
            assert where.step is None
            assert 0 <= where.start < where.stop <= len(self.values)
            return tuple(self.values[where])
        assert where >= 0
        self.note(where)
        return self.values[where]

    def note(self, index):
        pass


def decoder_call(name, tensor, classes, threshold, nms, size):
    """The class name and arguments of the firmware's decoder, and the host's boxes."""
    anchors = [] if name == "dfl" else ANCHORS[: 2 * len(tensor) // (5 + classes)]
    expected = detect(name, tensor, anchors, threshold, nms, size, classes).boxes()
    if name == "dfl":
        return "DflDecoder", (tensor.shape, size, classes, threshold, nms), expected
    return "Yolo2Decoder", (tensor.shape, size, anchors, threshold, nms, name == "softmax"), expected


def assert_same_boxes(boxes, expected):
    assert [(class_id, *rect) for class_id, _, *rect in boxes] == [(box.class_id, *box[:4]) for box in expected]
    assert [box[1] for box in boxes] == pytest.approx([box.score for box in expected], abs=1e-6)


def random_output(name, classes, grid, seed, anchors=5, lift=0.0):
    """In steps, as a quantised model gives it, so that equal scores occur."""
    channels = 4 * BINS + classes if name == "dfl" else anchors * (5 + classes)
    return (np.random.default_rng(seed).integers(-40, 24, (channels, *grid)) / 13 + lift).astype(np.float32)


@given(
    name=st.sampled_from(["softmax", "sigmoid", "dfl"]),
    classes=st.integers(1, 6),
    anchors=st.integers(1, 5),
    grid=st.tuples(st.integers(1, 8), st.integers(1, 10)),
    threshold=st.sampled_from([0, 0.05, 0.3, 0.6, 1]),
    nms=st.sampled_from([0, 0.3, 0.7, 1]),
    seed=st.integers(0, 1000),
)
def test_boxes_equal_the_hosts(name, classes, anchors, grid, threshold, nms, seed):
    tensor = random_output(name, classes, grid, seed, anchors)
    kind, arguments, expected = decoder_call(name, tensor, classes, threshold, nms, (320, 240))
    assert_same_boxes(getattr(k210_decode, kind)(*arguments).boxes(Fmap(tensor.ravel().tolist())), expected)


def test_boxes_equal_those_of_maixpys_own_decoder(shared):
    vectors = np.load(shared / "vectors/region_layer/region_layer.npz")
    for case in range(60):
        tensor, anchors, threshold, nms, expected = (
            vectors[f"{case:02}.{key}"] for key in ("tensor", "anchors", "threshold", "nms", "boxes")
        )
        decoder = k210_decode.Yolo2Decoder(tensor.shape, SIZE, anchors.ravel().tolist(), threshold, nms, True)
        boxes = [[*rect, class_id, score] for class_id, score, *rect in decoder.boxes(Fmap(tensor.ravel().tolist()))]
        np.testing.assert_allclose(np.reshape(boxes, (-1, 6)), expected, rtol=0, atol=1e-5)


def test_a_box_too_large_for_a_float_does_not_stop_the_board():
    tensor = np.full((6, 1, 1), 900, np.float32)
    _, arguments, expected = decoder_call("softmax", tensor.clip(max=60), 1, 0.5, 0.3, SIZE)
    assert_same_boxes(k210_decode.Yolo2Decoder(*arguments).boxes(Fmap(tensor.ravel().tolist())), expected)


@pytest.mark.parametrize(("name", "channels", "score_channel"), [("softmax", 40, 4), ("dfl", 35, 33)])
def test_only_cells_over_the_threshold_are_read(name, channels, score_channel):
    tensor = np.full((channels, 7, 7), -5, np.float32)
    tensor[[score_channel, 5], 2, 3] = 5
    kind, arguments, _ = decoder_call(name, tensor, 3, 0.5, 0.3, SIZE)
    fmap, cells_read = Fmap(tensor.ravel().tolist()), set()
    fmap.note = lambda index: cells_read.add(index % 49)
    assert len(getattr(k210_decode, kind)(*arguments).boxes(fmap)) == 1
    assert cells_read == {2 * 7 + 3}


ON_MICROPYTHON = """
import sys, ujson
from array import array
sys.path.append({folder!r})
import k210_decode
{fmap_class}
# MaixPy itself holds this much of the heap at start-up.
in_use = bytearray(160 * 1024)
with open("output.bin", "rb") as file:
    fmap = Fmap(array("f", file.read()))
for box in k210_decode.{kind}(*{arguments}).boxes(fmap):
    print(ujson.dumps(box))
"""


@pytest.mark.parametrize(("name", "threshold"), [("softmax", 0.01), ("sigmoid", 0.9), ("dfl", 0.01)])
def test_44_classes_with_every_cell_over_the_threshold_fit_the_boards_heap(micropython, name, threshold):
    tensor = random_output(name, 44, (7, 7), seed=1, lift=6.0 if name == "sigmoid" else 0.0)
    kind, arguments, expected = decoder_call(name, tensor, 44, threshold, 0.1, SIZE)
    Path("output.bin").write_bytes(tensor.tobytes())
    folder = str(Path(k210_decode.__file__).parent)
    script = ON_MICROPYTHON.format(folder=folder, fmap_class=inspect.getsource(Fmap), kind=kind, arguments=arguments)
    printed = subprocess.run([micropython, "-X", "heapsize=512k", "-c", script], capture_output=True, check=False)
    assert printed.returncode == 0, printed.stdout + printed.stderr
    assert len(expected) > 10
    assert_same_boxes([json.loads(line) for line in printed.stdout.splitlines()], expected)
