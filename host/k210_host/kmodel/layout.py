"""What the KPU can hold, and where a feature map lies in its RAM."""

from enum import IntEnum

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Shape = tuple[int, int, int]
"""Channels, rows, columns."""

LINE_BYTES = 64
RAM_LINES = 32768
MAX_CHANNELS = 1024
MIN_SIDE = 4
MAX_WIDTH = 512
MAX_HEIGHT = 256
MAX_LOADS = 64
WEIGHTS_PER_LOAD = 30720
MAIN_RAM_BYTES = 6 << 20


def round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit


def shape_text(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


class Pool(IntEnum):
    NONE = 0
    MAX_2 = 1
    MEAN_2 = 2
    MAX_4 = 3
    MEAN_4 = 4
    TOP_LEFT_2 = 5
    TOP_RIGHT_2 = 6
    TOP_LEFT_4 = 7
    MEAN_2_STRIDE_1 = 8
    MAX_2_STRIDE_1 = 9

    @property
    def stride(self) -> int:
        return (1, 2, 2, 4, 4, 2, 2, 4, 1, 1)[self]

    @property
    def picks(self) -> bool:
        """Whether it keeps one pixel of each window, which is how the KPU strides."""
        return self in (Pool.TOP_LEFT_2, Pool.TOP_RIGHT_2, Pool.TOP_LEFT_4)


class FeatureMap(Struct, frozen=True):
    """A map in KPU RAM. Narrow maps share each 64-byte line between two or four channels."""

    line: int
    channels: int
    height: int
    width: int

    @property
    def shape(self) -> Shape:
        return self.channels, self.height, self.width

    @property
    def size(self) -> int:
        return self.channels * self.height * self.width

    @property
    def channels_per_line(self) -> int:
        return 4 if self.width <= 16 else 2 if self.width <= 32 else 1

    @property
    def lines_per_row(self) -> int:
        return -(-self.width // LINE_BYTES)

    @property
    def lines(self) -> int:
        return self.lines_per_row * self.height * self.padded_channels // self.channels_per_line

    @property
    def padded_channels(self) -> int:
        """The channels that its lines have room for."""
        return round_up(self.channels, self.channels_per_line)

    @property
    def end_line(self) -> int:
        return self.line + self.lines

    def overlaps(self, other: "FeatureMap") -> bool:
        return self.line < other.end_line and other.line < self.end_line

    def load(self, ram: Bytes) -> Bytes:
        """The dense map, which may be a view of `ram`."""
        lanes = self._lanes(ram)
        if len(lanes) == 1:
            return lanes[0]
        dense = np.empty(self.shape, np.uint8)
        for first, lane in enumerate(lanes):
            dense[first :: len(lanes)] = lane
        return dense

    def store(self, ram: Bytes, dense: Bytes) -> None:
        lanes = self._lanes(ram)
        for first, lane in enumerate(lanes):
            lane[...] = dense[first :: len(lanes)]

    def _lanes(self, ram: Bytes) -> list[Bytes]:
        """One view for each position within a line; lane k holds channels k, k + group, ..."""
        group = self.channels_per_line
        pitch = LINE_BYTES // group
        rows = ram[self.line * LINE_BYTES : self.end_line * LINE_BYTES]
        rows = rows.reshape(-1, self.height, self.lines_per_row * LINE_BYTES)
        return [
            rows[: len(range(k, self.channels, group)), :, k * pitch : k * pitch + self.width] for k in range(group)
        ]
