"""Small generated photos. Each differs from every other, as real ones do."""

import zlib
from pathlib import Path

import numpy as np
from PIL import Image

COLOURS = {"red": (200, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 200), "grey": (120, 120, 120)}


def photo(path, colour="grey", size=(48, 48), patches=(), **options):
    """A blotchy field of one colour. `patches` are (colour, (left, top, right, bottom))."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    blotches = np.random.default_rng(zlib.crc32("/".join(path.parts[-4:]).encode())).integers(-25, 25, (6, 6, 1))
    image = Image.fromarray((blotches + COLOURS[colour]).astype(np.uint8)).resize(size, Image.Resampling.BILINEAR)
    for patch_colour, box in patches:
        image.paste(COLOURS[patch_colour], box)
    image.save(path, **options)
    return path


def class_folders(root, count=4, colours=("red", "green", "blue")):
    for colour in colours:
        for index in range(count):
            photo(Path(root, colour, f"{index}.png"), colour)
    return Path(root)


def voc_photo(path, patches, size=(64, 64), stated=None, **options):
    """A photo of coloured patches, with its Pascal VOC file beside it."""
    path = photo(path, "grey", size, patches, **options)
    objects = "".join(
        f"<object><name>{colour}</name><bndbox><xmin>{box[0]}</xmin><ymin>{box[1]}</ymin>"
        f"<xmax>{box[2]}</xmax><ymax>{box[3]}</ymax></bndbox></object>\n"
        for colour, box in patches
    )
    width, height = stated or size
    path.with_suffix(".xml").write_text(
        f"<annotation><filename>{path.name}</filename>\n"
        f"<size><width>{width}</width><height>{height}</height></size>\n{objects}</annotation>\n",
        encoding="utf-8",
    )
    return path
