"""The LCD's controller, an ST7789 or one of its kin, on the first SPI bus."""

from collections.abc import Callable

import numpy as np
from PIL import Image

from k210_host.virtual.chip.machine import Machine
from k210_host.virtual.chip.pins import Pins
from k210_host.virtual.chip.spi import Dma, Spi
from k210_host.virtual.chip.system import Sysctl
from k210_host.virtual.screen import Screen
from k210_host.vision import rgb565

_COLUMNS, _ROWS, _PIXELS, _ORIENTATION = 0x2A, 0x2B, 0x2C, 0x36
_PIXEL_FORMAT = 0x3A
_SWAPS_AXES = 0x20
_LARGEST_SIDE = 512


class Glass(Screen):
    """The picture, as the firmware addresses it. It outlives a reset."""

    def __init__(self) -> None:
        self.pixels = np.zeros((_LARGEST_SIDE, _LARGEST_SIDE), ">u2")
        self.size = (0, 0)

    def picture(self) -> Image.Image | None:
        width, height = self.size
        if not (width and height):
            return None
        return Image.fromarray(rgb565.unpack(self.pixels[:height, :width].tobytes(), width, height).transpose(1, 2, 0))


class Lcd(Spi):
    def __init__(
        self, machine: Machine, sysctl: Sysctl, dma: Dma, pins: Pins, glass: Glass, on_paint: Callable[[], None]
    ) -> None:
        super().__init__(machine, sysctl, dma, 0)
        self._pins, self._glass, self._on_paint = pins, glass, on_paint
        self._command, self._written, self._data = 0, 0, b""
        self._spans = {_COLUMNS: range(0), _ROWS: range(0)}
        self._swaps_axes: int | None = None
        self._data_line = self._last_outputs = 0

    def send(self, data: bytes) -> None:
        outputs = self._pins.outputs
        # Each driver has its own GPIO to tell data from commands: the one that rises after a command that takes data.
        if not self._data_line and self._command in (_COLUMNS, _ORIENTATION, _PIXEL_FORMAT):
            self._data_line = outputs & ~self._last_outputs
        self._last_outputs = outputs
        if not outputs & self._data_line:
            self._command, self._written, self._data = data[-1], 0, b""
            return
        data = self._data + data
        if self._command == _PIXELS:
            self._paint(np.frombuffer(data, ">u2", len(data) // 2))
            data = data[len(data) & ~1 :]
        elif self._command in self._spans and len(data) >= 4:
            first, last = int.from_bytes(data[:2]), int.from_bytes(data[2:4])
            self._spans[self._command] = range(first, last + 1) if last < _LARGEST_SIDE else range(0)
        elif self._command == _ORIENTATION and data[0] & _SWAPS_AXES != self._swaps_axes:
            self._swaps_axes, self._glass.size = data[0] & _SWAPS_AXES, (0, 0)
        self._data = data[:4]

    def _paint(self, pixels: np.typing.NDArray[np.uint16]) -> None:
        columns, rows, glass = self._spans[_COLUMNS], self._spans[_ROWS], self._glass
        window = glass.pixels[rows.start : rows.stop, columns.start : columns.stop]
        pixels = pixels[: max(0, window.size - self._written)]
        if len(pixels) == window.size:
            window[:] = pixels.reshape(window.shape)
        else:
            window.flat[self._written : self._written + len(pixels)] = pixels
        self._written += len(pixels)
        if len(pixels):
            self._on_paint()
            glass.size = max(glass.size[0], columns.stop), max(glass.size[1], rows.stop)
