"""The one way that a photo becomes a model's input."""

from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from k210_host.vision.images import as_rgb, open_rgb

Fit = Literal["crop", "stretch"]
Pixels = NDArray[np.uint8]


def centre_crop_box(size: tuple[int, int], width: int, height: int, ratio: float = 1.0) -> tuple[int, int, int, int]:
    """Left, top, right and bottom of the largest centred crop shaped like width x height, scaled by `ratio`."""
    scale = min(size[0] / width, size[1] / height) * ratio
    crop_width, crop_height = max(1, round(width * scale)), max(1, round(height * scale))
    left, top = (size[0] - crop_width) // 2, (size[1] - crop_height) // 2
    return left, top, left + crop_width, top + crop_height


def preprocess(
    image: Image.Image | str | Path,
    width: int,
    height: int,
    *,
    fit: Fit = "crop",
    crop_ratio: float = 1.0,
    channels: int = 3,
) -> Pixels:
    """Planar bytes [C, H, W]: upright RGB (or grey), cropped or stretched to shape, and resized bilinearly."""
    photo = as_rgb(image) if isinstance(image, Image.Image) else open_rgb(image)
    if fit == "crop":
        photo = photo.crop(centre_crop_box(photo.size, width, height, crop_ratio))
    photo = photo.resize((width, height), Image.Resampling.BILINEAR)
    planes = [photo.convert("L")] if channels == 1 else photo.split()
    return np.stack([np.asarray(plane) for plane in planes])


def normalise(pixels: Pixels, mean: tuple[float, ...], std: tuple[float, ...]) -> NDArray[np.float32]:
    """(pixel / 255 - mean) / std, for [C, H, W] or [N, C, H, W]."""
    mean_planes, std_planes = (np.array(values, np.float32).reshape(-1, 1, 1) for values in (mean, std))
    return np.asarray((pixels.astype(np.float32) / 255 - mean_planes) / std_planes, np.float32)


class InputRange(NamedTuple):
    """What a float network is fed, as the mean and std that `normalise` takes."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    @property
    def ends(self) -> tuple[float, float]:
        low, high = normalise(np.array([[[0, 255]]], np.uint8), *self).T[:, 0]
        return round(float(low.min()), 4) + 0, round(float(high.max()), 4)

    def __str__(self) -> str:
        mean, std = (",".join(f"{value:.8g}" for value in values) for values in self)
        return f"{self.ends[0]:.4g} to {self.ends[1]:.4g} (--mean {mean} --std {std})"


RAW_PIXELS = InputRange((0.0,), (1 / 255,))
IMAGENET = InputRange((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
USUAL_RANGES = (
    InputRange((0.0,), (1.0,)),
    InputRange((0.5,), (0.5,)),
    IMAGENET,
    RAW_PIXELS,
    InputRange((0.5,), (1 / 255,)),
    InputRange((0.5,), (1.0,)),
)
