"""What a picture shows of its own faults: too little light, too much, blur, and where its item lies."""

from collections.abc import Sequence
from statistics import median

import numpy as np
from PIL import Image, ImageFilter

from k210_host.judging.diagnosis.causes import Finding

_SIDE_PX = 112
_GRID = 56
DARK_LEVEL = 70
"""Of 255, for the brightest parts of a picture."""
_WHITE_LEVEL, _OVEREXPOSED_FLOOR = 250, 150
BLURRED_SHARPNESS = 0.2
_COARSE_STEP_PX = 4
_LEAST_CONTRAST = 12
_MOST = 0.6


def _grey(picture: Image.Image, side_px: int = _SIDE_PX) -> np.ndarray:
    scale = min(1.0, side_px / min(picture.size))
    size = round(picture.width * scale), round(picture.height * scale)
    return np.asarray(picture.convert("F").resize(size, Image.Resampling.BOX), np.float32)


def highlights(picture: Image.Image) -> float:
    """The level of the brightest hundredth, in the brightest colour, so that a lit item on black is not dark."""
    return float(np.percentile(np.asarray(picture.reduce(-(-min(picture.size) // _SIDE_PX))).max(axis=2), 99))


def sharpness(picture: Image.Image) -> float:
    """The strongest edges over one pixel against those over four, in the worst direction. Blur takes it under 0.2."""
    if min(picture.size) < _SIDE_PX // 2:
        return 1.0
    ratios = [1.0]
    # After heavy blur the finest detail is all noise, which a smaller copy has less of.
    for side_px in (side for side in (_SIDE_PX, _SIDE_PX // 2, _SIDE_PX // 3) if side <= min(picture.size)):
        grey = _grey(picture, side_px)
        for lines in (grey, grey.T):
            fine, coarse = (
                np.percentile(np.abs(lines[2 * step :] - 2 * lines[step:-step] + lines[: -2 * step]), 99.5)
                for step in (1, _COARSE_STEP_PX)
            )
            # A blank picture has no edge to be blurred.
            ratios += [fine / coarse] if coarse > _LEAST_CONTRAST else []
    return float(min(ratios))


def _is_overexposed(picture: Image.Image) -> bool:
    """Half of it is white, and nothing in it is dark, as an item on a white table would be."""
    grey = _grey(picture)
    return bool(np.median(grey) >= _WHITE_LEVEL and grey.min() > _OVEREXPOSED_FLOOR)


def poor_pictures(wrong: Sequence[Image.Image]) -> Finding | None:
    """A fault that most of the wrong pictures have."""
    needed, total = _MOST * len(wrong), f"of {len(wrong)} wrong pictures"
    if len(levels := [level for level in map(highlights, wrong) if level < DARK_LEVEL]) >= needed:
        return Finding(
            "dark", f"in {len(levels)} {total} even the brightest parts reach only {median(levels):.0f} of 255"
        )
    if (count := sum(map(_is_overexposed, wrong))) >= needed:
        return Finding("bright", f"{count} {total} are half pure white, with no dark part")
    if len(values := [value for value in map(sharpness, wrong) if value < BLURRED_SHARPNESS]) >= needed:
        measured = f"their sharpness is {median(values):.2f}, where a focused picture has 0.3 or more"
        return Finding("blurred", f"{len(values)} {total} have no sharp edge: {measured}")
    return None


def _item_box(picture: Image.Image, strength: float) -> tuple[float, float, float]:
    """The centre and longer side, as shares of the picture, of what differs in colour from its border.

    `strength` is how much a part must differ, as a share of the part that differs most.
    """
    small = np.asarray(picture.resize((_GRID, _GRID), Image.Resampling.BOX).filter(ImageFilter.BoxBlur(1)), np.float32)
    # Shadows and uneven light change the brightness, so it counts for less than the hue.
    colours = np.dstack([small - small.mean(axis=2, keepdims=True), small.mean(axis=2) / 3])
    border = np.concatenate([colours[0], colours[-1], colours[:, 0], colours[:, -1]])
    distance = np.linalg.norm(colours - np.median(border, axis=0), axis=2)
    rows, columns = np.nonzero(distance >= strength * distance.max())
    (top, bottom), (left, right) = ((np.percentile(at, [2, 98]) + 0.5) / _GRID for at in (rows, columns))
    return (left + right) / 2, (top + bottom) / 2, max(bottom - top, right - left)


def item_side(picture: Image.Image) -> float:
    """Near 1 unless one item stands out from plain surroundings."""
    return _item_box(picture, 0.35)[2]


def around_item(picture: Image.Image) -> Image.Image:
    """A crop of the picture's own shape."""
    x, y, side = _item_box(picture, 0.5)
    side = min(max(1.2 * side, 0.1), 0.7)
    left, top = (min(max(centre - side / 2, 0), 1 - side) for centre in (x, y))
    return picture.crop(tuple(np.array([left, top, left + side, top + side]) * np.tile(picture.size, 2)))
