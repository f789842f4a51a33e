"""The two tables that follow a convolution's sums: a scale for each channel, then one piecewise-linear curve."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from k210_host.kmodel.registers import Field

SEGMENTS = 16
LOWEST_START = -(1 << 35)
HIGHEST_START = (1 << 35) - 1

ACTIVATION = struct.Struct(f"<{SEGMENTS}Q{SEGMENTS}B")
_SHIFT, _Y_MUL, _X_START = Field(0, 0, 8), Field(0, 8, 16, signed=True), Field(0, 24, 36, signed=True)


class Segment(NamedTuple):
    """Above x_start, y = round((v - x_start) * y_mul / 2**shift) + y0."""

    x_start: int
    y_mul: int = 0
    shift: int = 0
    y0: int = 0


def pack_activation(segments: Sequence[Segment]) -> bytes:
    """The curve is 0 below the first segment given; unused segments are parked where no value reaches them."""
    unused = SEGMENTS - 1 - len(segments)
    table = [Segment(LOWEST_START), *segments, *(Segment(HIGHEST_START - n, y0=255) for n in reversed(range(unused)))]
    words = [_SHIFT.place(s.shift) | _Y_MUL.place(s.y_mul) | _X_START.place(s.x_start) for s in table]
    return ACTIVATION.pack(*words, *(s.y0 for s in table))


def unpack_activation(table: bytes) -> list[Segment]:
    values = ACTIVATION.unpack(table)
    return [
        Segment(_X_START.read(word), _Y_MUL.read(word), _SHIFT.read(word), y0)
        for word, y0 in zip(values[:SEGMENTS], values[SEGMENTS:], strict=True)
    ]


def pack_batch_norm(mul: ArrayLike, shift: ArrayLike, add: ArrayLike) -> bytes:
    """v = ((sum * mul) >> shift) + add, for each output channel."""
    columns = np.array(np.broadcast_arrays(mul, shift, add), np.int64)
    table = (columns[0] & 0xFFFFFF | (columns[2] & 0xFFFFFFFF) << 24 | (columns[1] & 15) << 56).astype("<i8").tobytes()
    if not np.array_equal(unpack_batch_norm(table), columns):
        raise OverflowError("a batch-norm entry does not fit its field")
    return table


def unpack_batch_norm(table: bytes) -> NDArray[np.int64]:
    """Three rows: mul, shift and add."""
    words = np.frombuffer(table, "<i8")
    return np.array([words << 40 >> 40, words >> 56 & 15, words << 8 >> 32])
