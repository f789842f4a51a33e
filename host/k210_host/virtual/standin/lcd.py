"""The LCD: what is on it, and the calls behind `lcd`."""

import errno
from collections.abc import Callable
from typing import TYPE_CHECKING

from k210_host.virtual.events import Raised
from k210_host.virtual.screen import Screen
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
        self.frame: tuple[Layout, Marks, bytes] | None = None
        self.marks: Marks = []

    def text(self) -> list[str]:
        marks = (self.frame[1] if self.frame else []) + self.marks
        return [detail[0] for kind, _, _, detail in marks if kind == "string"]

    def picture(self) -> "Image | None":
        if self.background is None:
            return None
        from PIL import Image

        screen = Image.new("RGB", _SIZE_PX, tuple(self.background))
        if self.frame:
            frame = render(*self.frame)
            screen.paste(frame, ((screen.width - frame.width) // 2, (screen.height - frame.height) // 2))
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
        self._panel.background, self._panel.frame, self._panel.marks = colour, None, []

    def display(self, layout: Layout, marks: Marks, data: bytes) -> None:
        self._panel.frame, self._panel.marks = (layout, marks, data), []
        self._on_display()

    def draw(self, marks: Marks) -> None:
        self._panel.marks = (self._panel.marks + marks)[-_MAX_MARKS:]
