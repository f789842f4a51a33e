"""YOLOv2 decoding, step for step as MaixPy's run_yolo2 does it, for any anchor count and any number of boxes."""

import numpy as np
from numpy.typing import ArrayLike

from k210_host.errors import InputError
from k210_host.vision.boxes import Box, Detections, corners_of
from k210_host.vision.nms import suppress
from k210_host.vision.scores import Floats, sigmoid, softmax

BOX_FIELDS = 5


def decode_yolo2(
    tensor: ArrayLike,
    anchors: ArrayLike,
    threshold: float,
    nms: float,
    size: tuple[int, int] = (224, 224),
    *,
    class_sigmoid: bool = False,
) -> list[Box]:
    """Boxes in the board's order: by anchor, row and column.

    `tensor` is the raw output, [anchors x (5 + classes), rows, columns]. `anchors` are widths and heights in
    cells, flat or in pairs. `size` is the input's width and height. Classes go through softmax, as on the board,
    unless `class_sigmoid` is set for a model that was trained that way.
    """
    return detect_yolo2(tensor, anchors, threshold, nms, size, class_sigmoid=class_sigmoid).boxes()


def detect_yolo2(
    tensor: ArrayLike, anchors: ArrayLike, threshold: float, nms: float, size: tuple[int, int], *, class_sigmoid: bool
) -> Detections:
    fields, anchors_cells = _by_anchor(np.asarray(tensor), np.asarray(anchors, np.float64))
    objectness = sigmoid(fields[:, 4].astype(np.float64))
    # A score is never above its objectness, so most cells need no more work.
    anchor, row, column = np.nonzero(objectness > threshold)
    cells = fields[anchor, :, row, column].astype(np.float64)
    class_scores = (sigmoid if class_sigmoid else softmax)(cells[:, BOX_FIELDS:])
    scores = objectness[anchor, row, column, None] * class_scores

    grid = fields.shape[:1:-1]
    with np.errstate(over="ignore", invalid="ignore"):
        centres = (np.column_stack([column, row]) + sigmoid(cells[:, :2])) / grid
        sides = np.exp(cells[:, 2:4]) * anchors_cells[anchor] / grid
        corners_px = corners_of(np.hstack([centres, sides])) * np.tile(size, 2)

    # A box competes in every class that it passes, and then reports the best one that it still holds.
    cell, class_ids = np.nonzero(scores > threshold)
    candidates = Detections(corners_px[cell], scores[cell, class_ids], class_ids)
    kept = suppress(candidates, nms)
    return candidates.select(kept[np.unique(cell[kept], return_index=True)[1]])


def _by_anchor(tensor: Floats, anchors: Floats) -> tuple[Floats, Floats]:
    if tensor.ndim == 4 and len(tensor) == 1:
        tensor = tensor[0]
    if tensor.ndim != 3:
        raise InputError(f"a YOLOv2 output is [channels, rows, columns], but this one has shape {list(tensor.shape)}")
    if anchors.size == 0 or anchors.size % 2:
        raise InputError(f"anchors are pairs of width and height, but there are {anchors.size} numbers")
    count = anchors.size // 2
    if len(tensor) % count or len(tensor) // count <= BOX_FIELDS:
        raise InputError(f"{len(tensor)} output channels are not {count} anchors x (5 + classes)")
    return tensor.reshape(count, -1, *tensor.shape[1:]), anchors.reshape(count, 2)
