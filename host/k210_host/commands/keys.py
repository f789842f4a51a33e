"""Single key presses, read on another thread while the dashboard runs."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event

from k210_host.base.terminal import is_terminal
from k210_host.base.threads import in_background

_POLL_S = 0.05


@contextmanager
def listening(on_key: Callable[[str], None]) -> Iterator[None]:
    """Libraries' readers block until a key comes, which would leave the terminal changed when a run ends by itself."""
    if not is_terminal(sys.stdin):
        yield
        return
    stop = Event()

    def listen(pressed: Callable[[], str]) -> None:
        while not stop.wait(_POLL_S):
            for key in pressed():
                on_key(key.lower())

    with _keyboard() as pressed, in_background(lambda: listen(pressed), stop.set):
        yield


@contextmanager
def _keyboard() -> Iterator[Callable[[], str]]:
    """Yield a function that returns what has been typed, without waiting. Arrow and function keys give nothing."""
    if sys.platform == "win32":
        import msvcrt

        def pressed() -> str:
            key = msvcrt.getwch() if msvcrt.kbhit() else ""
            return msvcrt.getwch()[:0] if key in ("\0", "\xe0") else key

        yield pressed
    else:
        import select
        import termios
        import tty

        descriptor = sys.stdin.fileno()

        def pressed() -> str:
            typed = os.read(descriptor, 64) if select.select([descriptor], [], [], 0)[0] else b""
            return typed.partition(b"\x1b")[0].decode(errors="ignore")

        before = termios.tcgetattr(descriptor)
        try:
            tty.setcbreak(descriptor)
            yield pressed
        finally:
            termios.tcsetattr(descriptor, termios.TCSAFLUSH, before)
