"""A model on the PC: how it sees a photo, its float and integer networks, and how their output is read."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from k210_host.bundle.manifest import Detection, Manifest
from k210_host.bundle.store import Bundle
from k210_host.vision.boxes import Detections
from k210_host.vision.detect import detect_with
from k210_host.vision.dfl import SIDES, detect_in_prediction
from k210_host.vision.letterbox import Letterbox
from k210_host.vision.preprocess import Pixels, model_input
from k210_host.vision.scores import Floats, softmax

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
