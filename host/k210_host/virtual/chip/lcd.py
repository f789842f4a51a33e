"""The LCD's controller, an ST7789 or one of its kin, on the first SPI bus."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from k210_host.virtual.chip.machine import Machine
from k210_host.virtual.chip.pins import Pins
from k210_host.virtual.chip.spi import Dma, Spi
from k210_host.virtual.chip.system import Sysctl
from k210_host.virtual.folder import LCD_FILE, LCD_MARK
from k210_host.vision import rgb565

_DATA_GPIO = 31
_COLUMNS, _ROWS, _PIXELS, _ORIENTATION = 0x2A, 0x2B, 0x2C, 0x36
_SWAPS_AXES = 0x20
_LARGEST_SIDE = 512


class Glass:
    """The picture, as the firmware addresses it. It outlives a reset."""

    def __init__(self) -> None:
        self.pixels = np.zeros((_LARGEST_SIDE, _LARGEST_SIDE), ">u2")
        self.size = (0, 0)

    def save(self, folder: Path) -> None:
        if all(self.size):
            width, height = self.size
            planes = rgb565.unpack(self.pixels[:height, :width].tobytes(), width, height)
            about = PngInfo()
            about.add_text("Source", LCD_MARK)
            Image.fromarray(planes.transpose(1, 2, 0)).save(folder / LCD_FILE, compress_level=1, pnginfo=about)
            # Only the stand-in knows which text it drew.
            (folder / "lcd.txt").unlink(missing_ok=True)


class Lcd(Spi):
    def __init__(
        self, machine: Machine, sysctl: Sysctl, dma: Dma, pins: Pins, glass: Glass, on_paint: Callable[[], None]
    ) -> None:
        super().__init__(machine, sysctl, dma, 0)
        self._pins, self._glass, self._on_paint = pins, glass, on_paint
        self._command, self._written, self._data = 0, 0, b""
        self._spans = {_COLUMNS: range(0), _ROWS: range(0)}
        self._swaps_axes: int | None = None

    def send(self, data: bytes) -> None:
        if not self._pins.fast_output(_DATA_GPIO):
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
