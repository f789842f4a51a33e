"""A model on the PC: how it sees a photo, its float and integer networks, and how their output is read."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from k210_firmware.k210_rule import Item
from k210_host.base.arrays import Floats, sigmoid, softmax
from k210_host.base.errors import InputError
from k210_host.bundle.detection import Detection
from k210_host.bundle.manifest import Manifest
from k210_host.bundle.settings import FRAME_HEIGHT, FRAME_WIDTH, camera_window
from k210_host.bundle.store import Bundle
from k210_host.kmodel.floats import nearest_resize
from k210_host.vision import rgb565
from k210_host.vision.boxes import Detections
from k210_host.vision.detect import HeadMap, detect_in_heads
from k210_host.vision.dfl import SIDES, detect_in_prediction
from k210_host.vision.letterbox import PAD_VALUE, Letterbox
from k210_host.vision.preprocess import Fit, Pixels, centre_crop_box, preprocess

Precision = Literal["fp32", "int8"]
Size = tuple[int, int]


class Network(NamedTuple):
    run: Callable[[Pixels], Floats]
    """Gives one array. For a detector with several heads, that is all their values end to end."""
    gives_probabilities: bool = False
    items: Callable[[Pixels], list[Item]] | None = None
    """Where there is a finder: the picture's items, the main one first. `run` gives that one's scores, or zeros."""

    def probabilities(self, output: Floats) -> Floats:
        if self.gives_probabilities:
            return output.ravel()
        # The softmax of a lone logit would be 1, whatever the picture.
        return (softmax if output.size > 1 else sigmoid)(output.ravel().astype(np.float64))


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
        return self.in_photo(detect_with(self.manifest, output, threshold), photo_size)

    def in_photo(self, found: Detections, photo_size: Size) -> Detections:
        """From the pixels of the model's input to those of the photo."""
        if self.manifest.detection:
            return found.rescaled(self.size, photo_size)
        return _in_centre_crop(found, self.size, photo_size)


@dataclass(frozen=True)
class BoardModel(Model):
    """A bundle that sees a photo as its board would: through the camera's window, and resized or padded if need be.

    As in the virtual camera, a photo of the frame's size is such a frame, and any other fills the window.
    """

    def pixels(self, photo: Image.Image) -> Pixels:
        (width, height), (columns, rows) = self.size, camera_window(*self.size)
        captured, (left, top) = self._captured(photo.size)
        seen = preprocess(photo, *captured)[:, top : top + rows, left : left + columns]
        is_grey, is_cut = self.manifest.input.channels == 1, self.manifest.camera.centred and captured != self.size
        # The camera fills the KPU's planes in full colour. What the firmware must rework, it takes from RGB565.
        if (columns, rows) == self.size and not (is_grey or is_cut):
            return seen
        if height > FRAME_HEIGHT:
            seen = np.pad(seen[:, :, :width], ((0, 0), (0, height - rows), (0, 0)), constant_values=PAD_VALUE)
        return (rgb565.grey if is_grey else rgb565.reduce)(nearest_resize(seen, height, width))

    def in_photo(self, found: Detections, photo_size: Size) -> Detections:
        captured, corner = self._captured(photo_size)
        filled = self.size[0], min(self.size[1], FRAME_HEIGHT)
        found = found.rescaled(filled, filled if self.size[1] > FRAME_HEIGHT else camera_window(*self.size))
        return _in_centre_crop(found._replace(corners_px=found.corners_px + np.tile(corner, 2)), captured, photo_size)

    def _captured(self, photo_size: Size) -> tuple[Size, Size]:
        """The size that the photo is cropped and scaled to, and the top left corner of the window in that."""
        frame, (columns, rows) = (FRAME_WIDTH, FRAME_HEIGHT), camera_window(*self.size)
        if self.manifest.camera.centred:
            return frame, ((FRAME_WIDTH - columns) // 2, (FRAME_HEIGHT - rows) // 2)
        return frame if photo_size == frame else (columns, rows), (0, 0)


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


def _in_centre_crop(found: Detections, size: Size, photo_size: Size) -> Detections:
    left, top, right, bottom = centre_crop_box(photo_size, *size)
    found = found.rescaled(size, (right - left, bottom - top))
    return found._replace(corners_px=found.corners_px + np.tile((left, top), 2))


def detect_with(manifest: Manifest, output: ArrayLike, threshold: float) -> Detections:
    """Boxes of a bundle's output, flat or shaped, in the pixels of its input."""
    if manifest.detection is None:
        raise InputError("this bundle is a classifier, so it has no boxes")
    settings, size = manifest.detection, (manifest.input.width, manifest.input.height)
    heads = [HeadMap(head.shape, head.anchors_cells) for head in settings.all_heads(manifest.output.shape)]
    return detect_in_heads(settings.decoder, output, heads, threshold, settings.nms, size, len(manifest.labels))


def model_input(image: Image.Image | str | Path, manifest: Manifest) -> Pixels:
    """A detector sees the whole photo, so that no labelled box is cut; a classifier sees its centre."""
    shape = manifest.input
    fit: Fit = "stretch" if manifest.task == "detector" else "crop"
    return preprocess(image, shape.width, shape.height, fit=fit, crop_ratio=shape.crop_ratio, channels=shape.channels)
