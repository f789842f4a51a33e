"""Boxes as annotation files give them, turned into fractions of the upright photo."""

import math
from collections.abc import Sequence
from pathlib import Path

from k210_host.base.errors import InputError
from k210_host.base.label_names import name_key
from k210_host.base.limits import MAX_CLASSES
from k210_host.vision.images import stored_geometry
from k210_tools.data.dataset import LabelledBox

Corners = tuple[float, float, float, float]

_DIGITS = 6
# Fractions this far past the edge come from rounding or a cut-off object; beyond it they are in another unit.
_LARGEST_FRACTION = 1.5


def number(text: str, where: str) -> float:
    try:
        # A tool on a German or French system writes a decimal comma.
        value = float(text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"{where}: {text[:40]!r} is not a number")
    return value


def class_number(value: float, where: str) -> int:
    if not 0 <= value < MAX_CLASSES or value != int(value):
        raise InputError(f"{where}: class {str(value)[:20]} is not a whole number from 0 to {MAX_CLASSES - 1}")
    return int(value)


def class_id_in(names: dict[str, str], name: str) -> int:
    """A new name is added to `names`, whose order gives the class ids."""
    names.setdefault(name_key(name), name)
    return list(names).index(name_key(name))


def box_between(corners: Corners, class_id: int, where: str, difficult: bool = False) -> LabelledBox:
    """From two opposite corners in fractions, cut to the photo."""
    left, right = sorted(min(max(x, 0.0), 1.0) for x in corners[0::2])
    top, bottom = sorted(min(max(y, 0.0), 1.0) for y in corners[1::2])
    cx, cy, w, h = (round(v, _DIGITS) for v in ((left + right) / 2, (top + bottom) / 2, right - left, bottom - top))
    if not (w > 0 and h > 0):
        raise InputError(f"{where}: the box has no area inside the photo")
    return LabelledBox(cx, cy, w, h, class_id, difficult)


def box_around(centre_and_sides: Sequence[float], class_id: int, where: str, difficult: bool = False) -> LabelledBox:
    cx, cy, w, h = centre_and_sides
    if not all(abs(value) <= _LARGEST_FRACTION for value in centre_and_sides):
        raise InputError(f"{where}: cx, cy, w, h are {cx:g}, {cy:g}, {w:g}, {h:g}, but must be fractions from 0 to 1")
    return box_between((cx - w / 2, cy - h / 2, cx + w / 2, cy + h / 2), class_id, where, difficult)


class PixelFrame:
    """The picture on which pixel coordinates were drawn: often not quite the photo as it now opens."""

    def __init__(self, photo: Path, stated_width: float, stated_height: float) -> None:
        stored, orientation = stored_geometry(photo)
        sideways = orientation in (5, 6, 7, 8)
        upright = stored[::-1] if sideways else stored
        stated = (stated_width, stated_height)
        # Some tools write 0 x 0, and some swap the two. Any other size means that the photo was resized afterwards.
        self._size = upright if min(stated) <= 0 or (stated == upright[::-1] and not sideways) else stated
        ignored_exif = sideways and (self._size[0] - self._size[1]) * (stored[0] - stored[1]) > 0
        self._orientation = orientation if ignored_exif else 1

    def box(self, corners_px: Corners, class_id: int, where: str, difficult: bool) -> LabelledBox:
        first, second = self._upright(*corners_px[:2]), self._upright(*corners_px[2:])
        return box_between((*first, *second), class_id, where, difficult)

    def _upright(self, x_px: float, y_px: float) -> tuple[float, float]:
        x, y = x_px / self._size[0], y_px / self._size[1]
        return {1: (x, y), 5: (y, x), 6: (1 - y, x), 7: (1 - y, 1 - x), 8: (y, 1 - x)}[self._orientation]
