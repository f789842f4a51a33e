"""One entry to every decoder that a bundle can name."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from k210_host.base.errors import InputError
from k210_host.vision.boxes import Detections
from k210_host.vision.dfl import decode_maps, detect_in_prediction
from k210_host.vision.yolo2 import detect_anchored


class HeadMap(NamedTuple):
    shape: tuple[int, ...]
    """Channels, rows, columns."""
    anchors_cells: ArrayLike


def detect_in_heads(
    decoder: str,
    values: ArrayLike,
    heads: Sequence[HeadMap],
    threshold: float,
    nms: float,
    size: tuple[int, int],
    classes: int | None = None,
) -> Detections:
    """Exact boxes of the heads' values, laid end to end. Only "dfl" needs `classes`; its boxes come best first."""
    flat, maps = np.ravel(values), []
    for shape, _ in heads:
        maps.append(flat[: math.prod(shape)].reshape(shape))
        flat = flat[math.prod(shape) :]
    if decoder != "dfl":
        paired = [(tensor, head.anchors_cells) for tensor, head in zip(maps, heads, strict=True)]
        return detect_anchored(decoder, paired, threshold, nms, size)
    if classes is None:
        raise InputError("the dfl decoder needs the number of classes")
    return detect_in_prediction(decode_maps([raw.astype(np.float64) for raw in maps], classes, size), threshold, nms)


def detect(
    decoder: str,
    tensor: ArrayLike,
    anchors: ArrayLike,
    threshold: float,
    nms: float,
    size: tuple[int, int],
    classes: int | None = None,
) -> Detections:
    """The same for one [C, H, W] output."""
    return detect_in_heads(decoder, tensor, [HeadMap(np.shape(tensor), anchors)], threshold, nms, size, classes)
