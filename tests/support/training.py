"""A data set and a recipe that train in a second or two."""

from pathlib import Path

from support.photos import class_folders

COLOURS = ("red", "green", "blue", "grey")
SMALL = ("--weights", "random", "--width", "0.25", "--size", "128")


def colour_photos(root, train=8, dev=3):
    """Three classes, and grey photos as the negatives."""
    for split, count in (("train", train), ("dev", dev)):
        folder = class_folders(Path(root, split), count, COLOURS)
        (folder / "grey").rename(folder / "unknown")
    return Path(root)
