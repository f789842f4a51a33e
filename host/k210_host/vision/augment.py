"""Other ways that the board might have seen a photo: cropped, turned, and through a poor camera in any light."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import cycle

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

from k210_host.vision import rgb565

NOISE_POOL = 1 << 21
TURNS = (Image.Transpose.ROTATE_90, Image.Transpose.ROTATE_180, Image.Transpose.ROTATE_270)
VIEW_LEAST_AREA = 0.75


def spread(count: int, most: int) -> np.ndarray:
    """The indices of at most `most` photos, taken evenly from `count`."""
    return np.arange(min(count, most)) * count // min(count, most)


def views_of(crops: Sequence[Image.Image], rng: np.random.Generator) -> list[np.ndarray]:
    """What makes an item's crops up to four views: turned, a little nearer and in another light, as uint8 [H,W,C]."""
    turned = (crop.transpose(turn) for crop, turn in zip(cycle(crops), TURNS[len(crops) - 1 :]))
    return [with_camera_effects(random_view(crop, crops[0].size, VIEW_LEAST_AREA, rng), rng) for crop in turned]


def random_view(
    photo: Image.Image, size: tuple[int, int], least_area: float, rng: np.random.Generator, most_area: float = 1.0
) -> Image.Image:
    """A crop of at least `least_area` of the largest one that fits, perhaps mirrored or turned."""
    if rng.random() < 0.25:
        photo = photo.transpose(TURNS[rng.integers(len(TURNS))])
    scale = min(photo.width / size[0], photo.height / size[1]) * math.sqrt(rng.uniform(least_area, most_area))
    stretch = math.exp(rng.uniform(-0.1, 0.1))
    width, height = min(photo.width, size[0] * scale * stretch), min(photo.height, size[1] * scale / stretch)
    # Towards the middle, where the subject usually is.
    left, top = rng.beta(2, 2) * (photo.width - width), rng.beta(2, 2) * (photo.height - height)
    view = photo.resize(size, Image.Resampling.BILINEAR, (left, top, left + width, top + height))
    return view.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if rng.random() < 0.5 else view


def with_camera_effects(image: Image.Image, rng: np.random.Generator) -> np.ndarray:
    """An RGB picture as some camera in some light might give it, as uint8 [H,W,C]. Nothing in it moves."""
    if rng.random() < 0.5:
        image = ImageEnhance.Color(image).enhance(rng.uniform(0.7, 1.25))
    image = image.point(_tone_curves(rng))
    if rng.random() < 0.2:
        image = image.filter(ImageFilter.BoxBlur(rng.uniform(0.2, 1.2, size=2).tolist()))
    pixels = np.asarray(image)
    if rng.random() < 0.3:
        pixels = _with_noise(pixels, rng)
    # Not always, so that the model also suits photos on the PC.
    if rng.random() < 0.75:
        pixels = np.asarray(Image.fromarray(pixels).point(_rgb565_table()))
    return pixels


def _tone_curves(rng: np.random.Generator) -> list[int]:
    exposure = 2 ** rng.uniform(-0.55, 0.35)
    white_balance = 2 ** rng.normal(0, 0.06, size=(3, 1))
    gamma = 2 ** rng.uniform(-0.3, 0.3)
    black_level = rng.uniform(-0.06, 0.08)
    levels = black_level + (1 - black_level) * (np.linspace(0, 1, 256) ** gamma * exposure * white_balance)
    return np.rint(levels.clip(0, 1) * 255).astype(int).ravel().tolist()


@cache
def _rgb565_table() -> list[int]:
    ramp = np.tile(np.arange(256, dtype=np.uint8), (3, 1, 1))
    return rgb565.reduce(ramp).ravel().tolist()


@cache
def _noise_pool() -> np.ndarray:
    return np.random.default_rng(0).standard_normal(NOISE_POOL, dtype=np.float32)


def _with_noise(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    # Drawing fresh noise for each picture would take longer than everything else here.
    noise = np.resize(_noise_pool()[rng.integers(NOISE_POOL // 2) :][: pixels.size], pixels.shape)
    return (pixels + noise * np.float32(rng.uniform(1, 8)) + np.float32(0.5)).clip(0, 255).astype(np.uint8)
