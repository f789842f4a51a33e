"""Drawn fruit and vegetables. Each is a solid turned about a bent axis, lit from one side."""

from typing import NamedTuple

import numpy as np
from PIL import Image

Colour = tuple[int, int, int]

STEM = (70, 50, 25)
LEAF = (60, 105, 35)


class Kind(NamedTuple):
    radii: tuple[float, ...]
    """At even steps along the axis, as a share of half the length."""
    skins: tuple[tuple[Colour, Colour], ...]
    """Varieties, each a pair of colours that blend in patches."""
    gloss: float
    length: float
    """Beside the other kinds."""
    bend: tuple[float, float] = (0.0, 0.0)
    grain: float = 0.02
    ridges: int = 0
    stalk: Colour | None = None
    dark_ends: bool = False


_BALL = (1.0, 1.0)

KINDS = {
    "apple": Kind(
        (1.0, 1.02, 1.1),
        (((175, 25, 35), (220, 150, 70)), ((135, 20, 30), (190, 45, 40)), ((125, 175, 45), (170, 195, 70))),
        gloss=0.35,
        length=0.6,
        grain=0.03,
        stalk=STEM,
    ),
    "banana": Kind(
        (0.08, 0.2, 0.22, 0.21, 0.2, 0.2, 0.2, 0.21, 0.21, 0.17, 0.07, 0.1),
        (((240, 205, 50), (225, 180, 40)), ((235, 210, 75), (190, 190, 55)), ((245, 215, 95), (205, 155, 50))),
        gloss=0.08,
        length=1.0,
        bend=(0.2, 0.55),
        ridges=2,
        dark_ends=True,
    ),
    "carrot": Kind(
        (0.05, 0.09, 0.12, 0.14, 0.18, 0.3),
        (((235, 110, 25), (220, 90, 25)), ((245, 135, 45), (225, 105, 35))),
        gloss=0.05,
        length=1.0,
        bend=(0.0, 0.08),
        grain=0.05,
        stalk=LEAF,
    ),
    "cucumber": Kind(
        (0.3, 0.2, 0.16, 0.16, 0.19, 0.26),
        (((30, 75, 30), (65, 110, 40)), ((25, 55, 25), (50, 90, 35))),
        gloss=0.25,
        length=1.0,
        bend=(0.0, 0.2),
        grain=0.08,
        ridges=5,
    ),
    "lemon": Kind(
        (0.2, 0.7, 0.76, 0.76, 0.75, 0.76, 0.76, 0.7, 0.2),
        (((245, 215, 40), (235, 195, 30)), ((240, 225, 75), (220, 205, 45))),
        gloss=0.2,
        length=0.6,
        grain=0.04,
    ),
    "orange": Kind(
        _BALL, (((245, 140, 20), (235, 115, 15)), ((250, 160, 35), (240, 130, 20))), gloss=0.15, length=0.6, grain=0.05
    ),
    "pear": Kind(
        (0.95, 0.85, 0.72, 0.52, 0.4, 0.45),
        (((165, 175, 60), (155, 130, 55)), ((195, 190, 80), (150, 165, 55))),
        gloss=0.1,
        length=0.7,
        grain=0.06,
        stalk=STEM,
    ),
    "pepper": Kind(
        (1.3, 0.85, 0.75, 0.8, 1.0, 1.7),
        (((195, 20, 15), (160, 15, 15)), ((35, 105, 30), (25, 75, 25)), ((245, 185, 15), (240, 150, 10))),
        gloss=0.7,
        length=0.7,
        grain=0.0,
        ridges=3,
        stalk=LEAF,
    ),
    "potato": Kind(
        (0.85, 0.68, 0.7, 0.62, 0.8),
        (((205, 170, 105), (170, 130, 80)), ((175, 135, 90), (135, 100, 65))),
        gloss=0.0,
        length=0.6,
        bend=(0.0, 0.15),
        grain=0.07,
    ),
    "tomato": Kind(
        (1.12, 1.12),
        (((215, 35, 20), (200, 25, 20)), ((230, 70, 30), (205, 35, 20))),
        gloss=0.7,
        length=0.5,
        grain=0.0,
        stalk=LEAF,
    ),
}

CHINESE_NAMES = dict(
    zip(KINDS, ("苹果", "香蕉", "胡萝卜", "黄瓜", "柠檬", "橙子", "梨", "甜椒", "土豆", "番茄"), strict=True)
)

OTHER_KINDS = {
    "aubergine": Kind(
        (0.62, 0.48, 0.4, 0.3, 0.26, 0.3),
        (((85, 30, 110), (55, 20, 80)),),
        gloss=0.5,
        length=0.9,
        bend=(0.0, 0.15),
        grain=0.0,
        stalk=LEAF,
    ),
    "dragon fruit": Kind(
        (0.8, 0.75, 0.72, 0.5), (((235, 40, 150), (250, 110, 190)),), gloss=0.1, length=0.7, ridges=4, stalk=LEAF
    ),
}
"""The demo does not know these."""

# The sprite reaches this far from its centre, in half lengths, which leaves room for a stalk.
REACH = 1.25


def patches(rng: np.random.Generator, size: tuple[int, int], cells: tuple[int, int]) -> np.ndarray:
    """Smooth noise from about 0 to 1, with `cells` bumps across and down."""
    coarse = Image.fromarray(rng.random(cells[::-1], dtype=np.float32))
    return np.asarray(coarse.resize(size, Image.Resampling.BICUBIC))


def draw_item(kind: Kind, variety: int, length_px: float, rng: np.random.Generator) -> Image.Image:
    """A square RGBA sprite of one item that lies left to right."""
    side = max(8, round(length_px * REACH))
    along = np.linspace(-REACH, REACH, side, dtype=np.float32)
    across = along[:, None] - np.float32(rng.uniform(*kind.bend)) * (along**2 - np.float32(0.5))
    knots = len(kind.radii)
    nearness = np.exp(-(((along[:, None] - np.linspace(-1, 1, knots)) * (knots - 1) / 1.8) ** 2))
    profile = nearness @ (kind.radii * rng.uniform(0.95, 1.05, knots)) / nearness.sum(1)
    radius = (profile * np.sqrt(np.clip(1 - along**2, 0, 1))).astype(np.float32)
    sideways = np.clip(across / np.maximum(radius, 1e-3), -1, 1)
    cover = np.clip((radius - np.abs(across)) * length_px / 2, 0, 1)

    first, second = np.array(kind.skins[variety % len(kind.skins)], np.float32)[:, :, None, None]
    skin = first + (second - first) * patches(rng, (side, side), (4, 7))
    if kind.dark_ends:
        skin += (np.array(STEM, np.float32)[:, None, None] - skin) * np.clip((np.abs(along) - 0.88) * 14, 0, 1)
    diffuse, highlight = _lighting(kind, radius, sideways, rng)
    colour = skin * diffuse * (1 + kind.grain * rng.standard_normal((side, side), dtype=np.float32)) + 255 * highlight
    if kind.stalk and rng.random() < 0.7:
        stalk = (np.abs(across - 0.3 * (along - 1)) < 0.04) & (along > 0.85) & (along < rng.uniform(1.05, REACH))
        colour[:, stalk], cover[stalk] = np.array(kind.stalk)[:, None], 1
    return Image.fromarray(np.dstack([*colour, cover * 255]).clip(0, 255).astype(np.uint8))


def _lighting(
    kind: Kind, radius: np.ndarray, sideways: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    slope = -np.gradient(radius) * len(radius) / (2 * REACH)
    upward = np.sqrt(1 - sideways**2)
    if kind.ridges:
        sideways = sideways + 0.22 * np.sin(kind.ridges * np.pi * sideways + rng.uniform(0, 6))
    light_along, light_across = rng.uniform(-0.5, 0.5, 2).tolist()
    lengths = np.sqrt((slope**2 + sideways**2 + upward**2) * (1 + light_along**2 + light_across**2))
    facing = np.clip((slope * light_along + sideways * light_across + upward) / lengths, 0, 1)
    ambient = rng.uniform(0.4, 0.75)
    return ambient + (1.03 - ambient) * facing, kind.gloss * facing ** (20 + 100 * kind.gloss)
