"""Seeded, drawn scenes: a few items on a table, or a table without any."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from k210_host.demo.produce import KINDS, OTHER_KINDS, draw_item, patches

EMPTY = "empty"
SIDE_PX = 224
SURFACES = ((235, 235, 230), (200, 165, 120), (140, 95, 60), (150, 150, 155), (70, 75, 85), (215, 205, 185))
_LENGTH_PX = 92
_PLACES = ((0.27, 0.28), (0.73, 0.36), (0.42, 0.74))


def write_scenes(folder: Path, label: str, count: int) -> Path:
    """Fill `folder` with pictures of `label`, which is EMPTY or one of KINDS or OTHER_KINDS."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        scene = draw_scene(label, np.random.default_rng([number, *label.encode()]))
        scene.save(folder / f"drawn_{label}_{number:04}.jpg", quality=90)
    return folder


def draw_scene(label: str, rng: np.random.Generator) -> Image.Image:
    """One to three of a kind, anywhere on any table."""
    count = 0 if label == EMPTY else rng.choice([1, 1, 2, 3])
    places = rng.uniform(0.25, 0.75, (1, 2)) if count == 1 else rng.permutation(_PLACES)[:count]
    items = [(label, round(x * SIDE_PX), round(y * SIDE_PX), int(rng.integers(1 << 30))) for x, y in places]
    return draw_items(items, int(rng.integers(1 << 30)))


def draw_items(
    items: Iterable[tuple[str, int, int, int]], table_seed: int, length_px: float = _LENGTH_PX
) -> Image.Image:
    """Each item is its label, the x and y of its centre in pixels, and a seed for its variety, size and angle."""
    scene = _table(np.random.default_rng(table_seed))
    for label, x, y, seed in items:
        rng, kind = np.random.default_rng(seed), (KINDS | OTHER_KINDS)[label]
        item = draw_item(kind, int(rng.integers(6)), length_px * kind.length * rng.uniform(0.9, 1.1), rng)
        item = item.rotate(rng.uniform(0, 360), Image.Resampling.BILINEAR)
        left, top = x - item.width // 2, y - item.height // 2
        shadow = item.getchannel("A").filter(ImageFilter.BoxBlur(3)).point([level // 3 for level in range(256)])
        scene.paste("black", (left + 2, top + 4), shadow)
        scene.paste(item, (left, top), item)
    return scene


def _colour(rng: np.random.Generator) -> tuple[int, ...]:
    return tuple((np.array(SURFACES[rng.integers(len(SURFACES))]) + rng.integers(-10, 11, 3)).tolist())


def _table(rng: np.random.Generator) -> Image.Image:
    size = SIDE_PX, SIDE_PX
    table = Image.new("RGB", size, _colour(rng))
    pen = ImageDraw.Draw(table)
    if rng.random() < 0.25:
        pitch, joint = int(rng.integers(40, 90)), _colour(rng)
        for place in range(int(rng.integers(pitch)), SIDE_PX, pitch):
            pen.line((place, 0, 1.4 * place - 0.2 * SIDE_PX, SIDE_PX), joint, 2)
            pen.line((0, place, SIDE_PX, place), joint, 2)
    if rng.random() < 0.3:
        left, right = rng.uniform(0.08, 0.2) * SIDE_PX + rng.uniform(-15, 15, 2)
        pen.polygon([(0, 0), (SIDE_PX, 0), (SIDE_PX, right), (0, left)], _colour(rng))
    shade = rng.uniform(0, 0.3) * patches(rng, size, (2, 2)) + rng.uniform(0, 0.15) * patches(rng, size, (4, 60))
    table.paste("black", mask=Image.fromarray((shade.clip(0, 1) * 255).astype(np.uint8)))
    return table.filter(ImageFilter.BoxBlur(0.6))
