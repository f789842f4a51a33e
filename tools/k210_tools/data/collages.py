"""Finding collages: several photos pasted into one picture, which then shows its class in no one place.

Photos are pasted in rows and columns, so some line runs right across a collage. It is a seam, where the picture
changes within a pixel or two, or a gutter of one colour. An edge in a real scene is seldom so long, sharp and level.
"""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from k210_host.base.cores import try_on_cores
from k210_host.vision.images import open_rgb

ENOUGH_PX = 200
"""A photo need not be decoded larger than this."""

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

Pixels = NDArray[np.int16]
Mask = NDArray[np.bool_]


def find_collages(photos: Sequence[Path]) -> list[Path]:
    """Photos that cannot be read are passed over."""
    answers = try_on_cores(lambda photo: is_collage(open_rgb(photo, at_least_px=ENOUGH_PX)), photos)
    return [photo for photo, answer in zip(photos, answers, strict=True) if answer is True]


def is_collage(picture: Image.Image) -> bool:
    if max(picture.size) < _SMALLEST_PX:
        return False
    factor = min(math.ceil(max(picture.size) / _LONGEST_PX), math.ceil(2 * min(picture.size) / ENOUGH_PX))
    picture = picture.convert("RGB").reduce(factor)
    grey = np.asarray(picture.convert("L"))
    # Bars and frames around a single photo have straight edges too.
    columns, rows = (np.flatnonzero(np.ptp(grey, axis=axis) > _RINGING) for axis in (0, 1))
    if min(len(columns), len(rows)) < _SHORTEST_PX:
        return False
    planes = np.stack([grey, *map(np.asarray, picture.split())])[
        :, rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1
    ]
    return _has_divider(planes) or _has_divider(planes.transpose(0, 2, 1))


def _has_divider(planes: NDArray[np.uint8]) -> bool:
    """From top to bottom. The planes are grey, red, green and blue."""
    _, height, width = planes.shape
    points = planes[:, np.linspace(0, height - 1, _POINTS_ON_A_LINE).astype(int)].astype(np.int16, order="C")
    x = np.arange(width) + 0.5
    inside = np.abs(x / width - 0.5) < 0.5 - _MARGIN_SHARE
    even = np.abs(x[:, None] - _EVEN_CUTS * width).min(axis=1) < 1.6
    sharp = _sharp_share(points[1:])
    seams = sharp > np.where(even, _EVEN_SEAM_SHARE, _SEAM_SHARE)
    by_an_edge = np.convolve(sharp > _EDGE_SHARE, np.ones(width // 6), "same") > 0
    return bool((inside & (seams | _gutters(points[0], even, by_an_edge))).any())


def _sharp_share(colours: Pixels) -> NDArray[np.float64]:
    """For each column, how much of it has a step that is larger than the steps on its two sides together."""
    steps = np.abs(colours[:, :, 2:] - colours[:, :, :-2]).max(axis=0)
    shares = np.zeros(colours.shape[2])
    shares[3:-3] = (steps[:, 2:-2] > steps[:, :-4] + steps[:, 4:] + _NOISE).mean(axis=0)
    return shares


def _gutters(grey: Pixels, even: Mask, by_an_edge: Mask) -> Mask:
    """Columns of one shade with something on either side.

    A bare table is of one shade too, so a gutter is pure white or runs along a photo's edge. Cut-outs on white
    have no such edge, and may touch across their gutter.
    """
    shade = np.sort(grey, axis=0)[len(grey) // 2]
    departure, white = np.abs(grey - shade), shade > 255 - _GUTTER_RIPPLE
    plain = (white | by_an_edge) & ((departure <= _GUTTER_RIPPLE).mean(axis=0) >= _GUTTER_SHARE)
    touched = white & even & ((departure <= _RINGING).mean(axis=0) >= _WHITE_GAP_SHARE)
    content = (departure > _CONTRAST).mean(axis=0) > _CONTENT_SHARE
    return (plain | touched) & np.logical_or.accumulate(content) & np.logical_or.accumulate(content[::-1])[::-1]
