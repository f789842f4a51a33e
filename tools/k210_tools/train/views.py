"""Pictures made from a classifier's photos: more negatives, and look-alikes that are no known food."""

import math

import numpy as np
from PIL import Image

from k210_host.vision.augment import random_view

# Out of 256 for the whole circle of hues.
SLIGHT_HUE_TURN, CLEAR_HUE_TURN = (7, 22), (25, 60)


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


def look_alikes(view: Image.Image, rng: np.random.Generator) -> list[Image.Image]:
    """As other produce differs: in a slightly and in a clearly different hue, dulled, and with a rough skin."""
    hue, saturation, value = view.convert("HSV").split()
    levels = np.arange(256)

    def mapped(band: Image.Image, table: np.ndarray) -> Image.Image:
        return band.point(table.astype(int).tolist())

    turns = (rng.uniform(*turn) * rng.choice([-1, 1]) for turn in (SLIGHT_HUE_TURN, CLEAR_HUE_TURN))
    recoloured = [(mapped(hue, (levels + turn) % 256), saturation, value) for turn in turns]
    tone = 255 * (levels / 255) ** 2 ** rng.uniform(-1.2, 1.5)
    recoloured.append((hue, mapped(saturation, levels * rng.uniform(0.25, 0.7)), mapped(value, tone)))
    grains = rng.integers(12, 110)
    skin = Image.fromarray(rng.integers(110, 256, (grains, grains), np.uint8)).resize(view.size)
    rough = (np.asarray(view) * (np.asarray(skin, np.float32)[..., None] / 200)).clip(max=255).astype(np.uint8)
    return [*(Image.merge("HSV", bands).convert("RGB") for bands in recoloured), Image.fromarray(rough)]
