"""Harder negatives. Rooms are drab and most objects are not, so a network would take any vivid patch for an object."""

from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

RECOLOUR_CHANCE = 0.4
MOST_DECOYS = 3
SIDE_FRACTIONS = (0.1, 0.55)
ELLIPSE_CHANCE = 0.25

Colour = tuple[int, ...]


def with_decoys(
    room: Image.Image, object_colour: Callable[[np.random.Generator], Colour], rng: np.random.Generator
) -> Image.Image:
    """An empty scene, perhaps in other colours, with patches of its own texture dyed like an object or at random."""
    if rng.random() < RECOLOUR_CHANCE:
        bands = room.split()
        room = Image.merge("RGB", [bands[band] for band in rng.permutation(3)] if rng.random() < 0.5 else bands)
        room = ImageEnhance.Color(room).enhance(rng.uniform(1, 3))
    for _ in range(rng.integers(MOST_DECOYS + 1)):
        size = np.ceil(np.exp(rng.uniform(*np.log(SIDE_FRACTIONS)) + rng.normal(0, 0.2, 2)).clip(max=1) * room.size)
        source, place = (rng.random((2, 2)) * (room.size - size)).astype(int)
        texture = room.crop((*source, *(source + size.astype(int)))).convert("L")
        colour = object_colour(rng) if rng.random() < 0.5 else tuple(rng.beta(0.5, 0.5, 3) * 255)
        room.paste(_dyed(texture, colour, rng), place.tolist(), _outline(texture.size, rng))
    return room


def _dyed(texture: Image.Image, colour: Colour, rng: np.random.Generator) -> Image.Image:
    shades = np.linspace(rng.uniform(0.2, 0.8), 1.2, 256) * np.array(colour)[:, None]
    return ImageOps.autocontrast(texture).convert("RGB").point(shades.clip(0, 255).astype(int).ravel().tolist())


def _outline(size: tuple[int, int], rng: np.random.Generator) -> Image.Image:
    mask = Image.new("L", size)
    if rng.random() < ELLIPSE_CHANCE:
        ImageDraw.Draw(mask).ellipse((0, 0, *size), fill=255)
        return mask
    corners = rng.integers(4, 16)
    angles = (np.arange(corners) + rng.random(corners)) * 2 * np.pi / corners
    points = (1 + rng.uniform(0.65, 1, corners) * np.array([np.cos(angles), np.sin(angles)])).T / 2 * size
    ImageDraw.Draw(mask).polygon(points.ravel().tolist(), fill=255)
    return mask
