"""Decoding and NMS on the PC. Ultralytics is timed beside ours wherever it happens to be installed."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.harness import Row, best_time_s
from k210_host.vision.dfl import detect_in_prediction
from k210_host.vision.yolo2 import decode_yolo2

THRESHOLD, NMS, MOST_BOXES, REPEATS = 0.25, 0.45, 300, 40
SCENES = {"empty": 0, "sparse": 5, "crowded": 100, "packed": 600}
CELLS_AN_OBJECT = 10


def scene(objects: int) -> NDArray[np.float32]:
    """A [1, 84, 8400] output in which ten cells see each object, as in a trained model's."""
    rng = np.random.default_rng(objects)
    boxes = np.vstack([rng.uniform(0, 640, (2, 8400)), rng.uniform(16, 160, (2, 8400))])
    scores = rng.uniform(0, 0.02, (80, 8400))
    for cells in rng.permutation(8400)[: objects * CELLS_AN_OBJECT].reshape(objects, CELLS_AN_OBJECT):
        boxes[:, cells] = boxes[:, cells[:1]] + rng.normal(0, 2, (4, CELLS_AN_OBJECT))
        scores[rng.integers(8), cells] = rng.uniform(0.3, 0.95, CELLS_AN_OBJECT)
    return np.vstack([boxes, scores])[None].astype(np.float32)


def _peer_ms(prediction: NDArray[np.float32], ours: NDArray[np.float32]) -> float:
    torch, suppress = import_module("torch"), import_module("ultralytics.utils.nms").non_max_suppression
    # It rewrites its input, so each run gets a copy made outside the timing.
    copies = [torch.tensor(prediction) for _ in range(REPEATS + 1)]
    np.testing.assert_allclose(suppress(copies.pop(), THRESHOLD, NMS, max_det=MOST_BOXES)[0], ours, atol=1e-3)
    return _best_ms(lambda: suppress(copies.pop(), THRESHOLD, NMS, max_det=MOST_BOXES))


def _best_ms(work: Callable[[], object]) -> float:
    return 1000 * best_time_s(work, REPEATS)


def measure(reference: Path, scratch: Path) -> Iterator[Row]:
    for name, objects in SCENES.items():
        prediction = scene(objects)
        work = partial(detect_in_prediction, prediction[0], THRESHOLD, NMS, MOST_BOXES)
        peer_ms = _peer_ms(prediction, np.column_stack(work())) if find_spec("ultralytics") else None
        case = f"decode and NMS of [1, 84, 8400], {name} ({objects} objects)"
        yield Row(case, _best_ms(work), "ms", peer_ms, "Ultralytics" if peer_ms else "")
    tensor = np.random.default_rng(0).normal(-2, 2, (245, 7, 7)).astype(np.float32)
    yield Row("decode_yolo2, 44 classes", _best_ms(lambda: decode_yolo2(tensor, [1, 2] * 5, 0.25, 0.3)), "ms")
