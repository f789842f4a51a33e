"""One entry to every decoder that a bundle can name."""

import numpy as np
from numpy.typing import ArrayLike

from k210_host.bundle.manifest import Manifest
from k210_host.errors import InputError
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


def detect_with(manifest: Manifest, output: ArrayLike, threshold: float) -> Detections:
    """Boxes of a bundle's output, flat or shaped, in the pixels of its input."""
    if manifest.detection is None:
        raise InputError("this bundle is a classifier, so it has no boxes")
    settings, size = manifest.detection, (manifest.input.width, manifest.input.height)
    tensor = np.reshape(output, manifest.output.shape)
    return detect(settings.decoder, tensor, settings.anchors_cells, threshold, settings.nms, size, len(manifest.labels))
