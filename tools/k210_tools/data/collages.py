"""Finding collages: several photos pasted into one picture, which then shows its class in no one place.

Photos are pasted in rows and columns, so some line runs right across a collage. It is a seam, where the picture
changes within a pixel or two, or a gutter of one colour. An edge in a real scene is seldom so long, sharp and level.
"""

import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from k210_host.base.cores import try_on_cores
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


def find_collages(photos: Sequence[Path]) -> list[Path]:
    """Photos that cannot be read are passed over."""
    answers = try_on_cores(lambda photo: holds_collage(photo, open_rgb(photo, at_least_px=PREVIEW_PX)), photos)
    return [photo for photo, answer in zip(photos, answers, strict=True) if answer is True]


def holds_collage(photo: Path, preview: Image.Image) -> bool:
    """Edges in a real scene look sharper in a preview, so one that seems a collage is decoded again."""
    return is_collage(preview) and is_collage(open_rgb(photo, at_least_px=_ENOUGH_PX))


def is_collage(picture: Image.Image) -> bool:
    if max(picture.size) < _SMALLEST_PX:
        return False
    factor = min(math.ceil(max(picture.size) / _LONGEST_PX), math.ceil(2 * min(picture.size) / _ENOUGH_PX))
    picture = as_rgb(picture) if factor == 1 else as_rgb(picture).reduce(factor)
    grey = np.asarray(picture.convert("L"))
    # Bars and frames around a single photo have straight edges too.
    columns, rows = (np.flatnonzero(np.ptp(grey, axis=axis) > _RINGING) for axis in (0, 1))
    if min(len(columns), len(rows)) < _SHORTEST_PX:
        return False
    left, top, right, bottom = int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1
    some_rows, some_columns = (
        picture.resize(size, Image.Resampling.NEAREST, (left, top, right, bottom))
        for size in ((right - left, _POINTS_ON_A_LINE), (_POINTS_ON_A_LINE, bottom - top))
    )
    return _has_divider(some_columns) or _has_divider(some_rows.transpose(Image.Transpose.TRANSPOSE))


def _has_divider(lines: Image.Image) -> bool:
    """Among its rows."""
    inside, even = _places(lines.height)
    sharp = _sharp_share(np.asarray(lines))
    if (inside & (sharp > np.where(even, _EVEN_SEAM_SHARE, _SEAM_SHARE))).any():
        return True
    grey = np.asarray(lines.convert("L"))
    # A bare table is of one shade too, so a gutter is pure white or runs along a photo's edge.
    if sharp.max() <= _EDGE_SHARE and grey.max() <= _WHITE:
        return False
    by_an_edge = np.convolve(sharp > _EDGE_SHARE, np.ones(lines.height // 6), "same") > 0
    return bool((inside & _gutters(grey.astype(np.int16), even, by_an_edge)).any())


@cache
def _places(count: int) -> tuple[Mask, Mask]:
    """Which of so many lines are clear of the edges, and which cut the picture evenly."""
    at = np.arange(count) + 0.5
    return np.abs(at / count - 0.5) < 0.5 - _MARGIN_SHARE, np.abs(at[:, None] - _EVEN_CUTS * count).min(axis=1) < 1.6


def _sharp_share(pixels: NDArray[np.uint8]) -> NDArray[np.float64]:
    """For each row, how much of it has a step that is larger than the steps above and below it together."""
    change = np.maximum(pixels[2:], pixels[:-2]) - np.minimum(pixels[2:], pixels[:-2])
    red, green, blue = np.ascontiguousarray(change.transpose(2, 0, 1))
    steps = np.maximum(np.maximum(red, green), blue).astype(np.int16)
    shares = np.zeros(len(pixels))
    shares[3:-3] = _share(steps[2:-2] > steps[:-4] + steps[4:] + _NOISE)
    return shares


def _gutters(grey: NDArray[np.int16], even: Mask, by_an_edge: Mask) -> Mask:
    """Rows of one shade with something on either side. Cut-outs on white may touch across theirs."""
    shade = np.sort(grey[:, ::9])[:, _POINTS_ON_A_LINE // 18]
    departure, white = np.abs(grey - shade[:, None]), shade > _WHITE
    plain = (white | by_an_edge) & (_share(departure <= _GUTTER_RIPPLE) >= _GUTTER_SHARE)
    touched = white & even & (_share(departure <= _RINGING) >= _WHITE_GAP_SHARE)
    content = _share(departure > _CONTRAST) > _CONTENT_SHARE
    return (plain | touched) & np.logical_or.accumulate(content) & np.logical_or.accumulate(content[::-1])[::-1]


def _share(mask: Mask) -> NDArray[np.float64]:
    return mask.view(np.uint8).sum(axis=1, dtype=np.uint8) / mask.shape[1]
