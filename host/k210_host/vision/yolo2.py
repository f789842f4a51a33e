"""Decoding boxes that have an objectness: YOLOv2 step for step as MaixPy's run_yolo2 does it, YOLOv3, v5 and X."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from k210_host.base.arrays import Floats, as_numbers, sigmoid, softmax
from k210_host.base.errors import InputError
from k210_host.vision.boxes import Box, Detections, corners_of
from k210_host.vision.nms import suppress

BOX_FIELDS = 5
_STRIDES = (8, 16, 32)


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

    `tensor` is the raw output, [anchors x (5 + classes), rows, columns], or flat if only one grid fits it.
    `anchors` are widths and heights in cells, flat or in pairs. `size` is the input's width and height. Classes go
    through softmax, as on the board, unless `class_sigmoid` is set for a model that was trained that way.
    """
    values, sides, size_px = as_numbers(tensor, "tensor"), as_numbers(anchors, "anchors"), as_numbers(size, "size")
    for name, fraction in (("threshold", threshold), ("nms", nms)):
        if as_numbers(fraction, name).size != 1 or not 0 <= fraction <= 1:
            raise InputError(f"{name} is a fraction from 0 to 1, not {fraction!r}")
    if size_px.shape != (2,) or not size_px.min() >= 1:
        raise InputError(f"size is the input's width and height, such as (224, 224), not {size!r}")
    if sides.size < 2 or sides.shape[1:] not in ((), (2,), (sides.size,)) or not sides.min() > 0:
        raise InputError(f"anchors are pairs of width and height above zero, not {sides.tolist()}")
    if values.shape in ((values.size,), (1, values.size)):
        values = _unflattened(values, sides.size // 2, size)
    return detect_anchored("sigmoid" if class_sigmoid else "softmax", [(values, sides)], threshold, nms, size).boxes()


def _unflattened(values: Floats, anchor_count: int, size: tuple[int, int]) -> Floats:
    """A kmodel does not say what its grid is, but nearly always only one stride leaves whole channels."""
    grids = [(int(size[1] // stride), int(size[0] // stride)) for stride in _STRIDES if stride <= min(size)]
    shares = {grid: divmod(values.size, anchor_count * grid[0] * grid[1]) for grid in grids}
    fitting = [grid for grid, (fields, rest) in shares.items() if fields > BOX_FIELDS and not rest]
    if len(fitting) != 1:
        raise InputError(
            f"{values.size:,} values fit {'several grids' if fitting else 'no grid'} of {anchor_count} anchors at "
            f"{size[0]}x{size[1]}; reshape them to [channels, rows, columns]"
        )
    return values.reshape(-1, *fitting[0])


def detect_anchored(
    decoder: str, heads: Sequence[tuple[ArrayLike, ArrayLike]], threshold: float, nms: float, size: tuple[int, int]
) -> Detections:
    """Each head is a map and its anchors. Boxes come by head, anchor, row and column."""
    found = [_promising_cells(decoder, tensor, anchors, threshold, size) for tensor, anchors in heads]
    corners_px, scores = map(np.concatenate, zip(*found, strict=True)) if len(found) > 1 else found[0]

    # A box competes in every class that it passes, and then reports the best one that it still holds.
    cell, class_ids = np.nonzero(scores > threshold)
    candidates = Detections(corners_px[cell], scores[cell, class_ids], class_ids)
    kept = suppress(candidates, nms)
    return candidates.select(kept[np.unique(cell[kept], return_index=True)[1]])


def _promising_cells(
    decoder: str, tensor: ArrayLike, anchors: ArrayLike, threshold: float, size: tuple[int, int]
) -> tuple[Floats, Floats]:
    """The corners in pixels, and every class's score, of each box whose objectness is over the threshold."""
    given = np.asarray((1, 1) if decoder == "yolox" else anchors, np.float64)
    fields, anchors_cells = _by_anchor(np.asarray(tensor), given)
    objectness = sigmoid(fields[:, 4].astype(np.float64))
    # A score is never above its objectness, so most cells need no more work.
    anchor, row, column = np.nonzero(objectness > threshold)
    cells: Floats = fields[anchor, :, row, column].astype(np.float64)
    class_scores = (softmax if decoder == "softmax" else sigmoid)(cells[:, BOX_FIELDS:])

    grid, offsets, growths = fields.shape[:1:-1], cells[:, :2], cells[:, 2:4]
    with np.errstate(over="ignore", invalid="ignore"):
        if decoder == "yolo5":
            offsets, growths = 2 * sigmoid(offsets) - 0.5, (2 * sigmoid(growths)) ** 2
        else:
            offsets, growths = offsets if decoder == "yolox" else sigmoid(offsets), np.exp(growths)
        centres, sides = (np.column_stack([column, row]) + offsets) / grid, growths * anchors_cells[anchor] / grid
        corners_px = corners_of(np.hstack([centres, sides])) * np.tile(size, 2)
    return corners_px, objectness[anchor, row, column, None] * class_scores


def _by_anchor(tensor: Floats, anchors: Floats) -> tuple[Floats, Floats]:
    if tensor.ndim == 4 and len(tensor) == 1:
        tensor = tensor[0]
    if tensor.ndim != 3 or not tensor.size:
        raise InputError(f"a YOLOv2 output is [channels, rows, columns], but this one has shape {list(tensor.shape)}")
    if anchors.size == 0 or anchors.size % 2:
        raise InputError(f"anchors are pairs of width and height, but there are {anchors.size} numbers")
    count = anchors.size // 2
    if len(tensor) % count or len(tensor) // count <= BOX_FIELDS:
        raise InputError(f"{len(tensor)} output channels are not {count} anchors x (5 + classes)")
    return tensor.reshape(count, -1, *tensor.shape[1:]), anchors.reshape(count, 2)
