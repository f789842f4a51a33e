"""Which public photos the demo may train on. Everything else in the data folder is left to test it."""

import re
from pathlib import Path

from k210_host.vision.images import find_images

_TEST_SERIES = re.compile(r"IMG_(03|04|69|70)")


def is_held_out(photo: Path) -> bool:
    """For `rubbish` and `hands`, which have no split of their own: the last third of each folder."""
    siblings = find_images(photo.parent)
    return siblings.index(photo) >= 2 * len(siblings) // 3


def training_part(folder: Path) -> list[Path]:
    return [photo for photo in find_images(folder) if not is_held_out(photo)]


def tabletop_photos(data: Path) -> list[Path]:
    return [photo for photo in find_images(data / "tabletop") if not _TEST_SERIES.search(photo.name)]


def tabletop_boxes(photo: Path) -> list[tuple[int, tuple[float, float, float, float]]]:
    """Each box's class, and its left, top, right and bottom as shares of the photo."""
    lines = (photo.parent.parent / "labels" / f"{photo.stem}.txt").read_text().splitlines()
    rows = [[float(word) for word in line.split()] for line in lines]
    return [(int(kind), (x - w / 2, y - h / 2, x + w / 2, y + h / 2)) for kind, x, y, w, h in rows]


def grocery_kind(photo: Path) -> str:
    """Such as `apple/granny-smith`."""
    return f"{photo.parent.name}/{photo.stem.split('_')[1]}"


def all_training_photos(data: Path) -> list[Path]:
    whole = ("grocery/train", "grocery/unknown/train", "fruits360/train", "empty_scenes/train")
    parts = (*training_part(data / "rubbish"), *training_part(data / "hands"), *tabletop_photos(data))
    return [*(photo for folder in whole for photo in find_images(data / folder)), *parts]
