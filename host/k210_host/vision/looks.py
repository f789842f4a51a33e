"""Knowing a picture again after it has been resized, or saved in another format or quality."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from k210_host.base.cores import map_on_cores
from k210_host.vision.images import open_rgb

_SIDE_PX = 8
LOOK_BYTES = 3 * _SIDE_PX**2
# In 8-bit levels. Halving a photo or saving it at quality 30 moves it by under 2; a second shot, by over 3.
_MOST_RMS_DIFFERENCE = 3.0
# Nearly blank pictures are all alike, so the difference must also be small beside the picture's own contrast.
_MOST_SHARE_OF_CONTRAST = 0.15
# One shelf with two small items differs in a few cells only.
_MOST_PEAK_DIFFERENCE = 12


def look_of(picture: Image.Image) -> bytes:
    """A picture's look is its 8x8 thumbnail in RGB, which is too coarse to give the picture away."""
    return picture.resize((_SIDE_PX, _SIDE_PX), Image.Resampling.BILINEAR).tobytes()


def looks_of(photos: Sequence[Path]) -> list[bytes]:
    return list(map_on_cores(lambda photo: look_of(open_rgb(photo, at_least_px=16 * _SIDE_PX)), photos))


def alike(looks: Sequence[bytes], others: Sequence[bytes]) -> Iterator[list[int]]:
    """For each of `looks`, the indices of the `others` that show the same picture."""
    known = _values(others)
    means = known.mean(axis=1)
    for look in _values(looks):
        limit = min(_MOST_RMS_DIFFERENCE, _MOST_SHARE_OF_CONTRAST * look.reshape(-1, 3).std(axis=0).mean())
        # Two pictures differ by at least the difference of their means.
        near = np.flatnonzero(np.abs(means - look.mean()) <= _MOST_RMS_DIFFERENCE)
        gaps = np.abs(known[near] - look)
        yield near[(np.square(gaps).mean(axis=1) <= limit**2) & (gaps.max(axis=1) <= _MOST_PEAK_DIFFERENCE)].tolist()


def _values(looks: Sequence[bytes]) -> NDArray[np.float32]:
    return np.frombuffer(b"".join(looks), np.uint8).reshape(-1, LOOK_BYTES).astype(np.float32)
