"""A model on the PC: how it sees a photo, its float and integer networks, and how their output is read."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from k210_host.base.arrays import Floats, softmax
from k210_host.base.errors import InputError
from k210_host.bundle.detection import Detection
from k210_host.bundle.manifest import Manifest
from k210_host.bundle.store import Bundle
from k210_host.vision.boxes import Detections
from k210_host.vision.detect import detect
from k210_host.vision.dfl import SIDES, detect_in_prediction
from k210_host.vision.letterbox import Letterbox
from k210_host.vision.preprocess import Fit, Pixels, preprocess

Precision = Literal["fp32", "int8"]
Size = tuple[int, int]


class Network(NamedTuple):
    run: Callable[[Pixels], Floats]
    ends_in_softmax: bool = False

    def probabilities(self, output: Floats) -> Floats:
        return output.ravel() if self.ends_in_softmax else softmax(output.ravel().astype(np.float64))


@dataclass(frozen=True)
class Model:
    manifest: Manifest
    networks: dict[Precision, Network]
    bundle: Bundle | None = None

    @property
    def nearest_to_board(self) -> Precision:
        return "int8" if "int8" in self.networks else "fp32"

    @property
    def size(self) -> Size:
        return self.manifest.input.width, self.manifest.input.height

    @property
    def fit(self) -> str:
        return "stretch" if self.manifest.detection else "crop"

    def pixels(self, photo: Image.Image) -> Pixels:
        return model_input(photo, self.manifest)

    def detections(self, output: Floats, photo_size: Size, threshold: float) -> Detections:
        """In the photo's own pixels."""
        return detect_with(self.manifest, output, threshold).rescaled(self.size, photo_size)


@dataclass(frozen=True)
class YoloExport(Model):
    """YOLOv8, 11 or 12 as Ultralytics exports it: letterboxed, with the boxes decoded inside the graph."""

    stride: int | None = None
    """Set where the input's size is free."""
    has_nms: bool = False

    @property
    def fit(self) -> str:
        return "letterbox"

    def pixels(self, photo: Image.Image) -> Pixels:
        return self._letterbox(photo.size).apply(photo)

    def detections(self, output: Floats, photo_size: Size, threshold: float) -> Detections:
        if self.has_nms:
            rows = output[output[:, SIDES] > threshold]
            found = Detections(rows[:, :SIDES], rows[:, SIDES], rows[:, SIDES + 1].astype(np.intp))
        else:
            # Segmentation and pose models put more rows after the class scores.
            prediction = output[: SIDES + len(self.manifest.labels)]
            found = detect_in_prediction(prediction, threshold, (self.manifest.detection or Detection()).nms)
        return self._letterbox(photo_size).undo(found)

    def _letterbox(self, photo_size: Size) -> Letterbox:
        return Letterbox.fit(photo_size, self.size, stride=self.stride)


def detect_with(manifest: Manifest, output: ArrayLike, threshold: float) -> Detections:
    """Boxes of a bundle's output, flat or shaped, in the pixels of its input."""
    if manifest.detection is None:
        raise InputError("this bundle is a classifier, so it has no boxes")
    settings, size = manifest.detection, (manifest.input.width, manifest.input.height)
    tensor = np.reshape(output, manifest.output.shape)
    return detect(settings.decoder, tensor, settings.anchors_cells, threshold, settings.nms, size, len(manifest.labels))


def model_input(image: Image.Image | str | Path, manifest: Manifest) -> Pixels:
    """A detector sees the whole photo, so that no labelled box is cut; a classifier sees its centre."""
    shape = manifest.input
    fit: Fit = "stretch" if manifest.task == "detector" else "crop"
    return preprocess(image, shape.width, shape.height, fit=fit, crop_ratio=shape.crop_ratio, channels=shape.channels)
