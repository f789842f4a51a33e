"""One entry to every decoder that a bundle can name."""

import numpy as np
from numpy.typing import ArrayLike

from k210_host.base.errors import InputError
from k210_host.vision.boxes import Detections
from k210_host.vision.dfl import decode_maps, detect_in_prediction
from k210_host.vision.yolo2 import detect_yolo2


def detect(
    decoder: str,
    tensor: ArrayLike,
    anchors: ArrayLike,
    threshold: float,
    nms: float,
    size: tuple[int, int],
    classes: int | None = None,
) -> Detections:
    """Exact boxes of a [C, H, W] output. Only "dfl" needs `classes`; its boxes come best first."""
    if decoder != "dfl":
        return detect_yolo2(tensor, anchors, threshold, nms, size, class_sigmoid=decoder == "sigmoid")
    if classes is None:
        raise InputError("the dfl decoder needs the number of classes")
    return detect_in_prediction(decode_maps([np.asarray(tensor, np.float64)], classes, size), threshold, nms)
