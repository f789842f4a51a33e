"""Finding collages: several photos pasted into one picture, which then shows its class in no one place.

Photos are pasted in rows and columns, so some line runs right across a collage. It is a seam, where the picture
changes within a pixel or two, or a gutter of one colour. An edge in a real scene is seldom so long, sharp and level.
"""

import math
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from k210_host.vision.images import as_rgb, open_rgb

PREVIEW_PX = 128
"""A JPEG decodes quickly at this size, which clears nearly every photo."""

_ENOUGH_PX = 200
_LONGEST_PX = 400
_SHORTEST_PX, _SMALLEST_PX = 32, 96
_POINTS_ON_A_LINE = 80
# A line nearer to the edge cuts off a caption or a frame, not a photo.
_MARGIN_SHARE = 0.16
_EVEN_CUTS = np.array([1 / 3, 1 / 2, 2 / 3])
# Shares of a line's length.
_SEAM_SHARE, _EVEN_SEAM_SHARE, _EDGE_SHARE = 0.6, 0.45, 0.3
_GUTTER_SHARE, _WHITE_GAP_SHARE, _CONTENT_SHARE = 0.96, 0.86, 0.3
# In 8-bit levels. JPEG's ringing disturbs a border of one colour by about this much.
_NOISE, _GUTTER_RIPPLE, _RINGING, _CONTRAST = 4, 8, 24, 40
_WHITE = 255 - _GUTTER_RIPPLE

Mask = NDArray[np.bool_]


def holds_collage(photo: Path, preview: Image.Image) -> bool:
    """Edges in a real scene look sharper in a preview, so one that seems a collage is decoded again."""
    return is_collage(preview) and is_collage(open_rgb(photo, at_least_px=_ENOUGH_PX))


def is_collage(picture: Image.Image) -> bool:
    if max(picture.size) < _SMALLEST_PX:
        return False
    factor = min(math.ceil(max(picture.size) / _LONGEST_PX), math.ceil(2 * min(picture.size) / _ENOUGH_PX))
    picture = as_rgb(picture) if factor == 1 else as_rgb(picture).reduce(factor)
    grey = _plane(picture.convert("L"), "L")
    # Bars and frames around a single photo have straight edges too.
    (left, right), (top, bottom) = _varied_part(grey.T), _varied_part(grey)
    if min(right - left, bottom - top) < _SHORTEST_PX:
        return False
    planes = np.stack([*(_plane(picture, colour) for colour in "RGB"), grey])
    some_columns = planes[:, top:bottom].take(left + _points(right - left), axis=2)
    some_rows = planes.take(top + _points(bottom - top), axis=1)[:, :, left:right]
    return _has_divider(some_columns) or _has_divider(np.ascontiguousarray(some_rows.swapaxes(1, 2)))


@cache
def _points(length: int) -> NDArray[np.intp]:
    return (2 * np.arange(_POINTS_ON_A_LINE) + 1) * length // (2 * _POINTS_ON_A_LINE)


def _plane(picture: Image.Image, band: str) -> NDArray[np.uint8]:
    return np.frombuffer(picture.tobytes("raw", band), np.uint8).reshape(picture.height, picture.width)


def _varied_part(grey: NDArray[np.uint8]) -> tuple[int, int]:
    """The first row that is not of one shade, and the one after the last. Empty if there are too few."""
    if all(int(row.max()) - int(row.min()) > _RINGING for row in (grey[0], grey[-1])):
        return 0, len(grey)
    rows = np.flatnonzero(np.ptp(grey, axis=1) > _RINGING)
    return (int(rows[0]), int(rows[-1]) + 1) if len(rows) >= _SHORTEST_PX else (0, 0)


def _has_divider(lines: NDArray[np.uint8]) -> bool:
    """Among the rows of red, green, blue and grey."""
    count = lines.shape[1]
    inside, even = _places(count)
    sharp = _sharp_share(lines[:3])
    near_an_edge = sharp > _EDGE_SHARE
    # A bare table is of one shade too, so a gutter is pure white or runs along a photo's edge.
    if not near_an_edge.any():
        return bool(lines[3].max() > _WHITE) and _has_gutter(lines[3], inside, even, near_an_edge)
    if (inside & (sharp > np.where(even, _EVEN_SEAM_SHARE, _SEAM_SHARE))).any():
        return True
    return _has_gutter(lines[3], inside, even, np.convolve(near_an_edge, np.ones(count // 6), "same") > 0)


@cache
def _places(count: int) -> tuple[Mask, Mask]:
    """Which of so many lines are clear of the edges, and which cut the picture evenly."""
    at = np.arange(count) + 0.5
    return np.abs(at / count - 0.5) < 0.5 - _MARGIN_SHARE, np.abs(at[:, None] - _EVEN_CUTS * count).min(axis=1) < 1.6


def _sharp_share(pixels: NDArray[np.uint8]) -> NDArray[np.float64]:
    """For each row, how much of it has a step that is larger than the steps above and below it together."""
    change = np.maximum(pixels[:, 2:], pixels[:, :-2]) - np.minimum(pixels[:, 2:], pixels[:, :-2])
    steps = change.max(axis=0).astype(np.int16)
    shares = np.zeros(pixels.shape[1])
    shares[3:-3] = _share(steps[2:-2] > steps[:-4] + steps[4:] + _NOISE)
    return shares


def _has_gutter(grey: NDArray[np.uint8], inside: Mask, even: Mask, by_an_edge: Mask) -> bool:
    """A row of one shade with something on either side. Cut-outs on white may touch across theirs."""
    shade = np.sort(grey[:, ::9])[:, _POINTS_ON_A_LINE // 18]
    white = shade > _WHITE
    if not (inside & (white | by_an_edge)).any():
        return False
    departure = np.abs(grey.astype(np.int16) - shade[:, None])
    plain = (white | by_an_edge) & (_share(departure <= _GUTTER_RIPPLE) >= _GUTTER_SHARE)
    touched = white & even & (_share(departure <= _RINGING) >= _WHITE_GAP_SHARE)
    content = np.flatnonzero(_share(departure > _CONTRAST) > _CONTENT_SHARE)
    return bool(len(content) and (inside & (plain | touched))[content[0] : content[-1] + 1].any())


def _share(mask: Mask) -> NDArray[np.float64]:
    return mask.view(np.uint8).sum(axis=1, dtype=np.uint8) / mask.shape[1]
