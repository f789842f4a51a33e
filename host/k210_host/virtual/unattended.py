"""A virtual board left to run for a time on its own clock, with nobody typing, and whether its program failed."""

import codecs
import re
from collections.abc import Callable
from typing import NamedTuple

from k210_host.virtual.protocol_sim import Serial

_TICK_S = 0.05
# A script's threads and timers outlive it, and may yet fail.
_AFTER_PROMPT_S = 1
_TAIL_CHARS, _NAME_CHARS = 4000, 200
_PROMPT = re.compile(r'MicroPython .*\nType "help\(\)".*\n>>> \Z')
# With no memory left, MicroPython prints an exception without a traceback.
_FAILURE = re.compile(r"Traceback \(most recent call last\):|^(?=MemoryError:.*\n+MicroPython )", re.MULTILINE)
_EXCEPTION = re.compile(r"^(?!Traceback|MicroPython )[A-Za-z_]\w*(?::.*|(?:Error|Exception|Exit))$", re.MULTILINE)
# A script may restart the board once, to change its heap or its clock.
_RESTARTS_IN_A_LOOP = 2


class Ending(NamedTuple):
    board_s: float
    is_at_prompt: bool
    exception: str | None
    """The first line of the last exception that was printed."""
    looping_restarts: int
    """How often the board restarted, if it has not stopped doing so."""


class _Output:
    def __init__(self) -> None:
        self._tail = ""
        self._report: str | None = None

    def add(self, text: str) -> None:
        seen = self._tail + text
        self._tail = seen[-_TAIL_CHARS:]
        if failures := list(_FAILURE.finditer(seen)):
            self._report = seen[failures[-1].start() :]

    @property
    def is_at_prompt(self) -> bool:
        return bool(_PROMPT.search(self._tail))

    @property
    def exception(self) -> str | None:
        if self._report is None:
            return None
        return found[0][:_NAME_CHARS].strip() if (found := _EXCEPTION.search(self._report)) else "an exception"


def run_unattended(port: Serial, seconds: float, show: Callable[[str], None]) -> Ending:
    """Show what the board prints until the time is up, its scripts end or the chip crashes."""
    assert port.board
    port.board.wire.host_follows_board = True
    parts, decoder, output = port.board.parts, codecs.getincrementaldecoder("utf-8")("replace"), _Output()
    first_start, restarts, started_s, longest_life_s, printed_s = parts.start_number + 1, 0, 0.0, 0.0, 0.0
    while port.now_s < seconds and not port.crash:
        port.wait(min(_TICK_S, seconds - port.now_s))
        if text := decoder.decode(port.read(port.in_waiting)).replace("\r", ""):
            printed_s = port.now_s
            output.add(text)
            show(text)
        elif port.now_s > printed_s + _AFTER_PROMPT_S and output.is_at_prompt:
            break
        if parts.start_number - first_start > restarts:
            longest_life_s = max(longest_life_s, port.now_s - started_s)
            restarts, started_s = parts.start_number - first_start, port.now_s
    has_ended = output.is_at_prompt
    is_looping = restarts >= _RESTARTS_IN_A_LOOP and not has_ended and port.now_s - started_s < 2 * longest_life_s
    return Ending(printed_s if has_ended else port.now_s, has_ended, output.exception, restarts * is_looping)
