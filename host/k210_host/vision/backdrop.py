"""What a fixed camera sees without the item, worked out from pictures in which the item moves."""

import numpy as np
from numpy.typing import NDArray

SAME_WITHIN_LEVELS = 24
STEADY_SHARE_OF_PICTURES = 0.7
LEAST_STEADY_AREA, LEAST_MOVING_AREA = 0.25, 0.03


def backdrops(pictures: NDArray[np.uint8]) -> list[NDArray[np.uint8]]:
    """From [N,H,W,C], several guesses at the empty scene. There are none if nothing moves, or if everything does."""
    usual = np.median(pictures, axis=0).astype(np.uint8)
    is_usual = np.abs(pictures.astype(np.int16) - usual).max(-1) <= SAME_WITHIN_LEVELS
    moving = is_usual.mean(0) < STEADY_SHARE_OF_PICTURES
    # The middle of an item may never be uncovered, so all that lies between moving pixels counts as item.
    hidden = _between(moving, 0) & _between(moving, 1)
    if moving.mean() < LEAST_MOVING_AREA or 1 - hidden.mean() < LEAST_STEADY_AREA:
        return []
    plain = np.where(hidden[..., None], np.median(usual[~hidden], axis=0).astype(np.uint8), usual)
    down, across = (side // 2 for side in hidden.shape)
    patches = (np.roll(plain, shift, (0, 1)) for shift in ((down, 0), (0, across), (down, across)))
    return [plain, *(np.where(hidden[..., None], patch, plain) for patch in patches)]


def _between(marks: NDArray[np.bool_], axis: int) -> NDArray[np.bool_]:
    after, before = (np.logical_or.accumulate(side, axis) for side in (marks, np.flip(marks, axis)))
    return np.asarray(after & np.flip(before, axis))
