"""Seeded, drawn scenes: produce on a table, or a table without any."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from k210_host.demo.produce import KINDS, Kind, draw_item, patches

EMPTY = "empty"
SIDE_PX = 224
# Each use has its own stream of seeds, so the demo shows no scene that the model was trained or tuned on.
STREAMS = ("demo", "train", "dev")
SURFACES = ((235, 235, 230), (200, 165, 120), (140, 95, 60), (150, 150, 155), (60, 60, 65), (215, 205, 185))


def write_scenes(
    folder: Path,
    label: str,
    count: int,
    stream: Literal["demo", "train", "dev"] = "demo",
    rooms: Sequence[Image.Image] = (),
) -> Path:
    """Fill `folder` with pictures of `label`, which is EMPTY or one of KINDS. `rooms` serve as backdrops."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        rng = np.random.default_rng([STREAMS.index(stream), number, *label.encode()])
        draw_scene(label, rng, rooms).save(folder / f"drawn_{stream}_{label}_{number:04}.jpg", quality=90)
    return folder


def draw_scene(label: str, rng: np.random.Generator, rooms: Sequence[Image.Image] = ()) -> Image.Image:
    scene = _part_of(rooms[int(rng.integers(len(rooms)))], rng) if rooms and rng.random() < 0.5 else _table(rng)
    for _ in range(rng.integers(5 if label == EMPTY else 3)):
        _add_clutter(scene, rng)
    scene = scene.filter(ImageFilter.BoxBlur(rng.uniform(0.3, 1.2)))
    if label != EMPTY:
        _add_produce(scene, KINDS[label], rng)
    return scene


def _colour(rng: np.random.Generator, vivid_share: float) -> tuple[int, ...]:
    usual = np.array(SURFACES[rng.integers(len(SURFACES))]) + rng.integers(-18, 19, 3)
    return tuple((rng.integers(20, 256, 3) if rng.random() < vivid_share else usual).clip(0, 255).tolist())


def _part_of(room: Image.Image, rng: np.random.Generator) -> Image.Image:
    side = min(room.size) * rng.uniform(0.3, 1)
    left, top = (rng.uniform(0, length - side) for length in room.size)
    return room.resize((SIDE_PX, SIDE_PX), Image.Resampling.BILINEAR, (left, top, left + side, top + side))


def _table(rng: np.random.Generator) -> Image.Image:
    size = SIDE_PX, SIDE_PX
    table = Image.new("RGB", size, _colour(rng, 0.2))
    pen = ImageDraw.Draw(table)
    if rng.random() < 0.25:
        pitch, joint = int(rng.integers(20, 90)), _colour(rng, 0.2)
        for place in range(int(rng.integers(pitch)), SIDE_PX, pitch):
            pen.line((place, 0, 1.4 * place - 0.2 * SIDE_PX, SIDE_PX), joint, 2)
            pen.line((0, place, SIDE_PX, place), joint, 2)
    if rng.random() < 0.5:
        left, right = rng.uniform(0.1, 0.5) * SIDE_PX + rng.uniform(-15, 15, 2)
        pen.polygon([(0, 0), (SIDE_PX, 0), (SIDE_PX, right), (0, left)], _colour(rng, 0.3))
    if rng.random() < 0.25:
        half = rng.uniform(0.3, 0.48, 2) * SIDE_PX
        pen.ellipse([*(SIDE_PX / 2 - half), *(SIDE_PX / 2 + half)], _colour(rng, 0.2), _colour(rng, 0.3), 4)
    shade = rng.uniform(0, 0.35) * patches(rng, size, (2, 2)) + rng.uniform(0, 0.15) * patches(rng, size, (4, 60))
    table.paste("black", mask=Image.fromarray((shade.clip(0, 1) * 255).astype(np.uint8)))
    return table


def _add_clutter(scene: Image.Image, rng: np.random.Generator) -> None:
    """Boxes, lids and cables in any colour, so that a patch of yellow is not enough to make a banana."""
    pen = ImageDraw.Draw(scene)
    centre, half = rng.uniform(0, SIDE_PX, 2), rng.uniform(8, 55, 2)
    box, colour, shape = [*(centre - half), *(centre + half)], _colour(rng, 0.7), rng.integers(4)
    if shape == 0:
        pen.ellipse(box, colour, _colour(rng, 0.5), 3)
    elif shape == 1:
        pen.line(rng.uniform(0, SIDE_PX, 6).tolist(), colour, int(rng.integers(2, 9)))
    else:
        pen.rounded_rectangle(box, int(rng.integers(8)), colour)
        pen.rectangle([*(centre - half * (0.7, 0.3)), *(centre + half * (0.7, 0.3))], _colour(rng, 0.5))


def _add_produce(scene: Image.Image, kind: Kind, rng: np.random.Generator) -> None:
    count = int(rng.choice([1, 1, 1, 2, 3, 4]))
    length_px = SIDE_PX * kind.length * rng.uniform(0.55, 1.15) / count**0.3
    variety, angle = int(rng.integers(6)), rng.uniform(0, 360)
    # Long things lie side by side, a width apart.
    sideways = np.array([np.sin(np.radians(angle)), np.cos(np.radians(angle))])
    pitch = 0.85 * length_px * float(np.median(kind.radii)) * sideways
    middle = SIDE_PX * rng.uniform(0.4, 0.6, 2)
    for place in np.arange(count) - (count - 1) / 2:
        item = draw_item(kind, variety, length_px, rng).rotate(angle + rng.normal(0, 10), Image.Resampling.BILINEAR)
        left, top = (middle + place * pitch + rng.normal(0, 0.06 * length_px, 2) - item.width / 2).astype(int).tolist()
        darkness = rng.uniform(0, 0.5)
        shadow = item.getchannel("A").filter(ImageFilter.BoxBlur(4)).point([level * darkness for level in range(256)])
        scene.paste("black", (left + 3, top + 6), shadow)
        scene.paste(item, (left, top), item)
