"""Collages made of real photos, and the real photos themselves. The finder's limits were chosen on `train` folders."""

import math
import random
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from benchmarks.harness import Row
from k210_host.vision.images import find_images, open_rgb
from k210_tools.data.collages import PREVIEW_PX, holds_collage

SETS = ("grocery", "counter", "tabletop", "fruit_voc", "empty_scenes", "rubbish", "hands", "fruits360")
EACH = 64


def collage(photos: Sequence[Image.Image], border_px: int, rng: random.Random, path: Path) -> Path:
    """Rows or columns of stretched, cropped or padded photos, perhaps scaled afterwards, and saved as JPEG."""
    per_row = rng.choice([math.ceil(math.sqrt(len(photos))), min(len(photos), 3)])
    rows = [photos[start : start + per_row] for start in range(0, len(photos), per_row)]
    tile_w = rng.randint(100, 320)
    tile_h = round(tile_w * rng.choice([1, 1, 3 / 4, 4 / 3]))
    colour = rng.choice(["white", "white", "black", (rng.randrange(256), rng.randrange(256), rng.randrange(256))])
    frame, fill_rows, uneven = rng.choice([0, border_px]), rng.random() < 0.5, rng.choice([0, 0, 0.3])
    fit = rng.choice(
        [Image.Image.resize, ImageOps.fit, *[lambda p, size: ImageOps.pad(p, size, color=colour)] * bool(border_px)]
    )
    width, height = per_row * (tile_w + border_px), len(rows) * (tile_h + border_px)
    sheet, sideways = Image.new("RGB", (width - border_px, height - border_px), colour), rng.random() < 0.5

    def cuts(length: int, count: int) -> list[int]:
        return [0, *(round((at + rng.uniform(-uneven, uneven)) * length / count) for at in range(1, count)), length]

    tops = cuts(height, len(rows))
    for row, top, bottom in zip(rows, tops, tops[1:], strict=False):
        lefts = cuts(width, len(row) if fill_rows else per_row)
        for photo, left, right in zip(row, lefts, lefts[1:], strict=False):
            tile = photo.transpose(Image.Transpose.TRANSPOSE) if sideways else photo
            sheet.paste(fit(tile, (right - left - border_px, bottom - top - border_px)), (left, top))
    sheet = ImageOps.expand(sheet.transpose(Image.Transpose.TRANSPOSE) if sideways else sheet, frame, colour)
    scale = rng.choice([1, rng.uniform(224, 900) / max(sheet.size)])
    sheet = sheet.resize((round(sheet.width * scale), round(sheet.height * scale)), Image.Resampling.BICUBIC)
    sheet.save(path, quality=rng.randint(70, 95))
    return path


def collages(photos: Sequence[Path], bordered: bool, count: int, folder: Path) -> Iterator[Path]:
    rng = random.Random(0)
    for index in range(count):
        chosen = [open_rgb(photo, at_least_px=320) for photo in rng.sample(photos, 2 + index % 8)]
        yield collage(chosen, rng.choice([1, 2, 4, 8, 16]) * bordered, rng, folder / f"{index}.jpg")


def find_collages(photos: Sequence[Path]) -> list[Path]:
    """As `host data` finds them."""
    return [photo for photo in photos if holds_collage(photo, open_rgb(photo, at_least_px=PREVIEW_PX))]


def measure(reference: Path, scratch: Path) -> Iterator[Row]:
    data = reference / "data"
    everything = find_images(data)
    unseen = [photo for photo in everything if "train" not in photo.relative_to(data).parts]
    pools = {name: [photo for photo in unseen if data / name in photo.parents] for name in SETS}
    pools["all sets mixed"] = [photo for pool in pools.values() for photo in random.Random(0).sample(pool, 40)]
    for bordered, kind in ((False, "without"), (True, "with")):
        shares = {
            name: len(find_collages([*collages(pool, bordered, EACH, scratch)])) / EACH for name, pool in pools.items()
        }
        yield Row(f"found, of {EACH * len(pools)} collages {kind} borders", 100 * np.mean([*shares.values()]), "%")
        yield from (Row(f"- {name}", 100 * share, "%") for name, share in shares.items())
    taken = set(find_collages(everything))
    for kind, photos in (("outside train", unseen), ("in all", everything)):
        yield Row(f"taken for one, of {len(photos):,} photos {kind}", 100 * len(taken & set(photos)) / len(photos), "%")
    for name in SETS:
        yield Row(f"- {name}", sum(data / name in photo.parents for photo in taken), "photos")
