"""LetterBox: scale a photo without distortion and pad it with grey, as YOLOv8, 11 and 12 expect; and its inverse."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from k210_host.vision.boxes import Detections

PAD_VALUE = 114
_WEIGHT_ONE = 2048


@dataclass(frozen=True)
class Letterbox:
    """Sizes are width, height."""

    source: tuple[int, int]
    ratio: float
    resized: tuple[int, int]
    pad_ltrb: tuple[int, int, int, int]

    @classmethod
    def fit(
        cls, source: tuple[int, int], target: tuple[int, int], *, stride: int | None = None, enlarge: bool = True
    ) -> "Letterbox":
        """With a `stride`, pad only to a multiple of it, for a model whose input size is free."""
        ratio = min(target[0] / source[0], target[1] / source[1])
        ratio = ratio if enlarge else min(ratio, 1.0)
        width, height = max(1, round(source[0] * ratio)), max(1, round(source[1] * ratio))
        pad_x, pad_y = target[0] - width, target[1] - height
        if stride:
            pad_x, pad_y = pad_x % stride, pad_y % stride
        return cls(source, ratio, (width, height), (pad_x // 2, pad_y // 2, pad_x - pad_x // 2, pad_y - pad_y // 2))

    def apply(self, photo: Image.Image) -> NDArray[np.uint8]:
        """Planar bytes [3, H, W] of an RGB photo."""
        pixels = _resize(np.asarray(photo), *self.resized).transpose(2, 0, 1)
        left, top, right, bottom = self.pad_ltrb
        return np.pad(pixels, ((0, 0), (top, bottom), (left, right)), constant_values=PAD_VALUE)

    def undo(self, detections: Detections) -> Detections:
        """Boxes on the padded picture as boxes on the photo."""
        unpadded = detections._replace(corners_px=detections.corners_px - np.tile(self.pad_ltrb[:2], 2))
        return unpadded.rescaled(self.resized, self.source)


def _resize(hwc: NDArray[np.uint8], width: int, height: int) -> NDArray[np.uint8]:
    """OpenCV's fixed-point bilinear resize, which these models are trained on. Pillow's would antialias."""
    if hwc.shape[:2] == (height, width):
        return hwc
    columns = [(index, weight[:, None]) for index, weight in _taps(hwc.shape[1], width)]
    total = np.full((height, width, 3), 2, np.int32)
    for rows, row_weights in _taps(hwc.shape[0], height):
        lines = hwc[rows]
        blended = sum(lines.take(index, axis=1) * weight for index, weight in columns)
        total += (blended >> 4) * row_weights[:, None, None] >> 16
    return (total >> 2).astype(np.uint8)


def _taps(source: int, target: int) -> list[tuple[NDArray[np.intp], NDArray[np.int32]]]:
    """The two source pixels of each target pixel, with their weights."""
    position = ((np.arange(target) + 0.5) * (source / target) - 0.5).astype(np.float32)
    first = np.floor(position).astype(np.intp)
    weight = np.rint((position - first) * _WEIGHT_ONE).astype(np.int32)
    return [(first.clip(0, source - 1), _WEIGHT_ONE - weight), ((first + 1).clip(0, source - 1), weight)]
