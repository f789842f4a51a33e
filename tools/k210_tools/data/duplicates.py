"""Finding the same photo twice, also after it has been resized or saved again."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_SIDE_PX = 16
# In 8-bit levels, between thumbnails.
_MOST_RMS_DIFFERENCE = 5
_MOST_PEAK_DIFFERENCE = 32
# Nearly blank pictures all look alike, so the difference must also be small beside the picture's own contrast.
_MOST_SHARE_OF_CONTRAST = 0.12
_BLOCK = 512
# Thousands of frames of a still scene all match one another; a few links from each join them just as well.
_MOST_LINKS = 16


def thumbnail(picture: Image.Image) -> NDArray[np.uint8]:
    return np.asarray(picture.resize((_SIDE_PX, _SIDE_PX), Image.Resampling.BILINEAR))


def lookalikes(thumbnails: Sequence[NDArray[np.uint8]]) -> Iterator[tuple[int, int]]:
    """Pairs of indices whose thumbnails show the same picture."""
    pixels = np.stack(thumbnails).reshape(len(thumbnails), -1, 3)
    # Two pictures differ by at least the difference of their means, so each needs comparing with few others.
    means = pixels.mean(axis=(1, 2))
    order = np.argsort(means, kind="stable")
    pixels, means = pixels[order], means[order]
    for start in range(0, len(order), _BLOCK):
        end = np.searchsorted(means, means[start : start + _BLOCK][-1] + _MOST_RMS_DIFFERENCE, side="right")
        for first, second in _close_pairs(pixels[start:end]):
            yield int(order[start + first]), int(order[start + second])


def _close_pairs(pixels: NDArray[np.uint8]) -> Iterator[tuple[int, int]]:
    """Between the first block of `pixels` and all that follow."""
    values = pixels.reshape(len(pixels), -1).astype(np.float32) - 128
    squares = np.einsum("ij,ij->i", values, values)
    mean_squares = (squares[:_BLOCK, None] + squares - 2 * values[:_BLOCK] @ values.T) / values.shape[1]
    contrast = pixels[:_BLOCK].std(axis=1).mean(axis=1)
    limit = np.minimum(_MOST_RMS_DIFFERENCE, _MOST_SHARE_OF_CONTRAST * contrast)
    for second in np.flatnonzero((close := np.triu(mean_squares < limit[:, None] ** 2, 1)).any(axis=0)):
        firsts = np.flatnonzero(close[:, second])[-_MOST_LINKS:]
        peaks = np.abs(values[firsts] - values[second]).max(axis=1)
        yield from ((int(first), int(second)) for first in firsts[peaks <= _MOST_PEAK_DIFFERENCE])
