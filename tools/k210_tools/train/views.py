"""Pictures made from a classifier's photos: more negatives, and made-up foods in other colours and skins."""

import math
from functools import cache

import numpy as np
from PIL import Image, ImageChops

from k210_host.base.arrays import Floats
from k210_host.vision.augment import random_view

NOISE_PX = 160


def random_negative_view(
    photo: Image.Image, size: tuple[int, int], least_area: float, rng: np.random.Generator
) -> Image.Image:
    """A negative stays one at any zoom and in any colours, so a few photos can stand for many unknown things."""
    if rng.random() < 0.5:
        return random_view(photo, size, least_area, rng)
    zoom = 2 ** rng.uniform(0, 3)
    width, height = photo.width / zoom, photo.height / zoom
    left, top = rng.uniform(0, photo.width - width), rng.uniform(0, photo.height - height)
    part = photo.crop((int(left), int(top), math.ceil(left + width), math.ceil(top + height)))
    bands = random_view(part, size, least_area, rng).split()
    return Image.merge("RGB", [bands[index] for index in rng.permutation(3)])


def noise(rng: np.random.Generator, columns: float, rows: float | None = None) -> Floats:
    """Smooth, with about that many bumps across and down."""
    coarse = rng.standard_normal((int(rows or columns) + 1, int(columns) + 1), np.float32)
    return np.asarray(Image.fromarray(coarse).resize((NOISE_PX, NOISE_PX), Image.Resampling.BICUBIC))


def clouds(rng: np.random.Generator, roughness: float = 0.6) -> Floats:
    return np.sum([noise(rng, 2 << octave) * roughness**octave for octave in range(6)], 0)


@cache
def _guise(number: int) -> tuple[tuple[float, ...], Image.Image | None, float]:
    rng = np.random.default_rng([1, number])
    mixing = np.eye(3)[rng.permutation(3)] if rng.random() < 0.35 else np.eye(3)
    mixing = mixing + rng.normal(0, 0.25, (3, 3))
    greyness = rng.choice([0, rng.uniform(0, 0.85)])
    mixing = (1 - greyness) * mixing / mixing.sum(1, keepdims=True).clip(0.5) + greyness / 3
    matrix = np.column_stack([mixing * 2 ** rng.uniform(-1, 0.4), np.zeros(3)])
    skin = clouds(rng, rng.uniform(0.8, 1.6)) if rng.random() < 0.6 else noise(rng, 30, 2)
    rough = Image.fromarray((128 + skin / skin.std() * rng.uniform(8, 35)).clip(0, 255).astype(np.uint8)).convert("RGB")
    return tuple(matrix.ravel()), rough if rng.random() < 0.4 else None, rng.choice([1, 1, rng.uniform(1, 2.2)])


def disguised(picture: Image.Image, guise: int) -> Image.Image:
    """Each guise but 0 changes colour, skin and length in its own way, which makes a new kind of food of every kind."""
    if not guise:
        return picture
    matrix, skin, stretch = _guise(guise)
    changed = picture.convert("RGB").convert("RGB", matrix)
    if skin:
        changed = ImageChops.overlay(changed, skin.resize(changed.size, Image.Resampling.NEAREST))
    if picture.mode == "RGBA":
        changed.putalpha(picture.getchannel("A"))
        width, height = picture.size
        size = (width, round(height / stretch)) if width > height else (round(width / stretch), height)
        changed = changed.resize((max(4, size[0]), max(4, size[1])), Image.Resampling.BILINEAR)
    return changed
