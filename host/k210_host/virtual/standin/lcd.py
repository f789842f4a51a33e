"""The LCD: what is on it, and the calls behind `lcd`."""

import errno
from collections.abc import Callable
from typing import TYPE_CHECKING

from k210_host.virtual.screen import Screen
from k210_host.virtual.standin.console import Raised
from k210_host.virtual.standin.heap import Heap
from k210_host.virtual.standin.images import Layout, Marks, draw, render

if TYPE_CHECKING:
    from PIL.Image import Image

_SIZE_PX = (320, 240)
_BUFFER_BYTES = 152 * 1024
_MAX_MARKS = 200


class Panel(Screen):
    """Nothing is drawn until somebody looks."""

    def __init__(self) -> None:
        self.background: list[int] | None = None
        self.frames: dict[tuple[int, int], tuple[Layout, Marks, bytes]] = {}
        """By their top left corners."""
        self.marks: Marks = []

    def text(self) -> list[str]:
        marks = [mark for frame in self.frames.values() for mark in frame[1]] + self.marks
        return [detail[0] for kind, _, _, detail in marks if kind == "string"]

    def picture(self) -> "Image | None":
        if self.background is None:
            return None
        from PIL import Image

        screen = Image.new("RGB", _SIZE_PX, tuple(self.background))
        for corner, frame in self.frames.items():
            screen.paste(render(*frame), corner)
        draw(screen, self.marks)
        return screen


class Lcd:
    """Until `init`, nothing reaches the panel."""

    def __init__(self, panel: Panel, heap: Heap, on_display: Callable[[], None]) -> None:
        self._heap, self._on_display = heap, on_display
        self._real_panel = panel
        self._panel = Panel()

    def init(self, colour: list[int]) -> None:
        if not self._heap.take("lcd", _BUFFER_BYTES):
            raise Raised(OSError, errno.ENOMEM)
        self._panel = self._real_panel
        self.clear(colour)

    def clear(self, colour: list[int]) -> None:
        self._panel.background, self._panel.frames, self._panel.marks = colour, {}, []

    def display(self, layout: Layout, marks: Marks, corner: list[int] | None, data: bytes) -> None:
        """Without a corner, the picture is centred and the rest is blanked."""
        x, y = corner or ((_SIZE_PX[0] - layout[0]) // 2, (_SIZE_PX[1] - layout[1]) // 2)
        self._panel.frames = (self._panel.frames if corner else {}) | {(x, y): (layout, marks, data)}
        self._panel.marks = []
        self._on_display()

    def draw(self, marks: Marks) -> None:
        self._panel.marks = (self._panel.marks + marks)[-_MAX_MARKS:]
