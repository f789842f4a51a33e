"""A virtual board left to run for a time on its own clock, with nobody typing."""

import codecs
import re
from collections.abc import Callable
from typing import NamedTuple

from k210_host.virtual.protocol_sim import Serial

_TICK_S = 0.05
_TAIL_CHARS = 4000
_PROMPT = re.compile(r'MicroPython v.*\nType "help\(\)".*\n>>> \Z')
_UNCAUGHT = re.compile(r"Traceback \(most recent call last\):\n(?:  .*\n)+(\S.*)\n+MicroPython v")


class Ending(NamedTuple):
    board_s: float
    is_at_prompt: bool
    exception: str | None
    """The last line of the traceback that ended the script."""


def run_unattended(port: Serial, seconds: float, show: Callable[[str], None]) -> Ending:
    """Show what the board prints until the time is up, its scripts end or the chip crashes."""
    decoder, tail = codecs.getincrementaldecoder("utf-8")("replace"), ""
    while port.now_s < seconds and not port.crash and not _PROMPT.search(tail):
        port.wait(min(_TICK_S, seconds - port.now_s))
        text = decoder.decode(port.read(port.in_waiting)).replace("\r", "")
        tail = (tail + text)[-_TAIL_CHARS:]
        show(text)
    uncaught = _UNCAUGHT.search(tail)
    return Ending(port.now_s, bool(_PROMPT.search(tail)), uncaught and uncaught[1])
