"""The camera's pixel format: 5, 6 and 5 bits of red, green and blue, high byte first."""

import numpy as np
from numpy.typing import NDArray

# pix_to_ai() rounds to the nearest 8-bit level; it does not shift.
_FROM_5_BITS = np.rint(np.arange(32) * 255 / 31).astype(np.uint8)
_FROM_6_BITS = np.rint(np.arange(64) * 255 / 63).astype(np.uint8)


def pack(chw: NDArray[np.uint8]) -> bytes:
    red, green, blue = chw.astype(np.uint16)
    return bytes(((red >> 3 << 11) | (green >> 2 << 5) | (blue >> 3)).astype(">u2").tobytes())


def unpack(data: bytes, width: int, height: int) -> NDArray[np.uint8]:
    words = np.frombuffer(data, ">u2").reshape(height, width)
    return np.stack([_FROM_5_BITS.take(words >> 11), _FROM_6_BITS.take(words >> 5 & 63), _FROM_5_BITS.take(words & 31)])


def reduce(chw: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """What the KPU sees of these pixels once they have been through the camera's format."""
    return unpack(pack(chw), chw.shape[2], chw.shape[1])


def grey(chw: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """One plane, as to_grayscale() gives it on the standard build. The smaller builds are within two levels of it."""
    red, green, blue = reduce(chw)
    return (red * 0.299 + green * 0.587 + blue * 0.114).astype(np.uint8)[None]
