"""The one way from a picture to its items. The boxes, the crops and the rule are the firmware's own."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from k210_firmware.k210_items import blended, boxes_or_guess, crop, parts_to_name
from k210_firmware.k210_rule import Item, Rule
from k210_host.base.arrays import Floats
from k210_host.bundle.manifest import Finder
from k210_host.bundle.store import Bundle
from k210_host.inference.model import Network
from k210_host.kmodel.floats import nearest_resize
from k210_host.kmodel.simulator import Simulator
from k210_host.vision import rgb565
from k210_host.vision.boxes import Detections
from k210_host.vision.preprocess import Pixels

BoxPx = tuple[int, int, int, int]
"""x, y, width and height, in the camera's window."""


class _BoardImage:
    """The calls of MaixPy's Image that cropping makes, on rows of RGB565 words."""

    def __init__(self, words: NDArray[np.uint16]) -> None:
        self.words = np.ascontiguousarray(words)

    def width(self) -> int:
        return self.words.shape[1]

    def height(self) -> int:
        return self.words.shape[0]

    def cut(self, left: int, top: int, width: int, height: int) -> "_BoardImage":
        return _BoardImage(self.words[top : top + height, left : left + width])

    def resize(self, width: int, height: int) -> "_BoardImage":
        return _BoardImage(nearest_resize(self.words, height, width))

    def to_bytes(self) -> memoryview:
        return self.words.data.cast("B")


def cropped(pixels: Pixels, box: BoxPx, side_px: int, boxes: Sequence[BoxPx] = ()) -> Pixels:
    """What the namer is shown of one of `boxes`."""
    picture = _BoardImage(np.frombuffer(rgb565.pack(pixels), np.uint16).reshape(pixels.shape[1:]))
    return rgb565.unpack(crop(picture, box, side_px, tuple(boxes)).to_bytes(), side_px, side_px)


def crops_of(pixels: Pixels, box: BoxPx, side_px: int, boxes: Sequence[BoxPx] = ()) -> list[Pixels]:
    """All that the namer is shown of one item: its crop, and for a heap its middle too."""
    return [cropped(pixels, part, side_px, boxes) for part in parts_to_name(box, pixels.shape[2], pixels.shape[1])]


class ItemFinder:
    def __init__(self, simulator: Simulator, settings: Finder) -> None:
        self._simulator, self.settings = simulator, settings

    def boxes(self, pixels: Pixels) -> list[BoxPx]:
        """Those that it is sure of, the surest first."""
        boxes, is_sure = self.boxes_or_guess(pixels)
        return boxes if is_sure else []

    def boxes_or_guess(self, pixels: Pixels) -> tuple[list[BoxPx], bool]:
        output = self._simulator.run(pixels)[0].ravel().tolist()
        return boxes_or_guess(output, pixels.shape[2], pixels.shape[1], self.settings.threshold)


def finder_of(bundle: Bundle) -> ItemFinder | None:
    settings, path = bundle.manifest.finder, bundle.finder_path
    return ItemFinder(Simulator(path), settings) if settings and path else None


def with_finder(namer: Network, bundle: Bundle, finder: ItemFinder | None = None) -> Network:
    """From the network of a bundle's model.kmodel or model.onnx to one that takes the camera's window."""
    manifest, found_by = bundle.manifest, finder or finder_of(bundle)
    if found_by is None:
        return namer
    rule = Rule(manifest.thresholds.score, manifest.thresholds.margin, manifest.background_id)

    def items(pixels: Pixels) -> list[Item]:
        boxes, is_sure = found_by.boxes_or_guess(pixels)
        shown = (crops_of(pixels, box, found_by.settings.crop_px, boxes) for box in boxes)
        scores = [blended([tuple(namer.run(one).ravel().tolist()) for one in crops]) for crops in shown]
        return rule.items(boxes, scores, is_sure)

    return Network(lambda pixels: main_scores(items(pixels), len(manifest.labels)), True, items)


def main_scores(items: Sequence[Item], classes: int) -> Floats:
    return np.array(items[0].values if items else [0] * classes, np.float32)


def as_detections(items: Sequence[Item]) -> Detections:
    """An unknown item's class is UNKNOWN."""
    rows = np.array([item.sighting() for item in items], np.float64).reshape(-1, 6)
    return Detections(np.hstack([rows[:, 2:4], rows[:, 2:4] + rows[:, 4:]]), rows[:, 1], rows[:, 0].astype(np.intp))
