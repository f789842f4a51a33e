"""Random views of a photo for a classifier to learn from."""

import math

import numpy as np
from PIL import Image

TURNS = (Image.Transpose.ROTATE_90, Image.Transpose.ROTATE_180, Image.Transpose.ROTATE_270)


def random_view(photo: Image.Image, size: tuple[int, int], least_area: float, rng: np.random.Generator) -> Image.Image:
    """A crop of at least `least_area` of the largest one that fits, perhaps mirrored or turned."""
    if rng.random() < 0.25:
        photo = photo.transpose(TURNS[rng.integers(len(TURNS))])
    scale = min(photo.width / size[0], photo.height / size[1]) * math.sqrt(rng.uniform(least_area, 1))
    stretch = math.exp(rng.uniform(-0.1, 0.1))
    width, height = min(photo.width, size[0] * scale * stretch), min(photo.height, size[1] * scale / stretch)
    # Towards the middle, where the subject usually is.
    left, top = rng.beta(2, 2) * (photo.width - width), rng.beta(2, 2) * (photo.height - height)
    view = photo.resize(size, Image.Resampling.BILINEAR, (left, top, left + width, top + height))
    return view.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if rng.random() < 0.5 else view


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
