"""A virtual board on a pseudo-terminal, in real time. POSIX only."""

import os
import select
import time
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from k210_host.virtual.protocol_sim import Serial

_TICK_S = 0.005
_CHUNK_BYTES = 4096
_BACKLOG_BYTES = 1 << 16


@contextmanager
def pseudo_terminal() -> Iterator[tuple[int, str]]:
    """Yield our end, and the path for clients. Theirs is held open too, so that they can come and go."""
    ours, theirs = os.openpty()
    try:
        tty.setraw(theirs)
        os.set_blocking(ours, False)
        yield ours, os.ttyname(theirs)
    finally:
        os.close(ours)
        os.close(theirs)


def relay(port: Serial, terminal: int) -> NoReturn:
    """A pty has no true baud rate, so our end follows the board's."""
    assert port.board
    wire = port.board.wire
    wire.host_follows_board = True
    last_s, unsent = time.monotonic(), bytearray()
    while True:
        readable, _, _ = select.select([terminal], [], [], _TICK_S)
        # A board that the PC cannot keep up with runs slowly, and never has a backlog to work off.
        elapsed_s = time.monotonic() - last_s
        last_s += elapsed_s
        port.clock.sleep(min(elapsed_s, 10 * _TICK_S))
        if readable:
            port.write(os.read(terminal, _CHUNK_BYTES))
        unsent += port.read(len(wire.received))
        with suppress(BlockingIOError):
            del unsent[: os.write(terminal, unsent)]
        # What nobody reads is lost, as on a serial line.
        del unsent[:-_BACKLOG_BYTES]
