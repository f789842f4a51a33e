"""Anchor-free decoding, as in YOLOv8, 11 and 12: each side of a box is a distribution over distances from a cell."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from k210_host.base.arrays import Floats, sigmoid, softmax
from k210_host.base.errors import InputError
from k210_host.vision.boxes import Detections, corners_of
from k210_host.vision.nms import suppress

SIDES = 4


def decode_maps(maps: Sequence[Floats], classes: int, size: tuple[int, int]) -> Floats:
    """Raw maps, each [4 x bins + classes, rows, columns], as an exported model's output.

    That is [4 + classes, cells]: cx, cy, w and h in pixels, then each class's score.
    """
    return np.concatenate([_decode_map(raw, classes, size) for raw in maps], axis=1)


def _decode_map(raw: Floats, classes: int, size: tuple[int, int]) -> Floats:
    channels, rows, columns = raw.shape
    bins, spare = divmod(channels - classes, SIDES)
    if bins < 1 or spare:
        raise InputError(f"{channels} output channels are not 4 sides x bins + {classes} classes")
    cells = raw.reshape(channels, -1)
    distances = np.arange(bins) @ softmax(cells[:-classes].reshape(SIDES, bins, -1), axis=1)
    before, after = distances[:2], distances[2:]
    cell_centres = np.indices((rows, columns))[::-1].reshape(2, -1) + 0.5
    stride_px = np.array([[size[0] / columns], [size[1] / rows]])
    centres_px = (cell_centres + (after - before) / 2) * stride_px
    return np.concatenate([centres_px, (before + after) * stride_px, sigmoid(cells[-classes:])])


def candidates_of(prediction: Floats, threshold: float) -> tuple[NDArray[np.intp], Detections]:
    """The cells of a [4 + classes, cells] output whose best class is over the threshold, and their boxes."""
    best = prediction[SIDES:].max(axis=0)
    cells = np.flatnonzero(best > threshold)
    chosen = prediction.take(cells, axis=1)
    return cells, Detections(corners_of(chosen[:SIDES].T), best[cells], chosen[SIDES:].argmax(axis=0))


def detect_in_prediction(prediction: Floats, threshold: float, nms: float, limit: int | None = None) -> Detections:
    """Boxes of a [4 + classes, cells] output, best first."""
    candidates = candidates_of(prediction, threshold)[1]
    return candidates.select(suppress(candidates, nms, limit))
