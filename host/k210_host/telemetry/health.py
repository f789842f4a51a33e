"""What a stream says about the board and the link, whatever the scene."""

import re
from collections import Counter

from msgspec import Struct, field

from k210_host.bundle.settings import mismatch
from k210_host.bundle.store import Bundle
from k210_host.telemetry.records import Boot, Crash, Damage, Fault, Interrupt, Lost, Message, Record, Reset, Start

VIRTUAL_MARK = "Flash:0x56:"
"""In a virtual board's boot banner, whatever script it runs. No maker of flash chips has this id."""
MAX_ERRORS_KEPT = 100
_MAX_CLUES = 4
# The reason for a traceback is often in a line that C code printed before it.
_CLUE = re.compile(r"\[(?:MAIXPY|CANMV)\](?:: |kpu)|^Cause 0x|Out of memory|SYSCALL: Out|we only support V3|//\.///")
_CLUE_CHARS = 200


class Health(Struct):
    """Counts over a whole stream. Frames are counted by whoever judges them."""

    damaged_lines: int = 0
    lost_frames: int = 0
    boots: int = 0
    resets_mid_run: int = 0
    errors: list[str] = field(default_factory=list)
    keyboard_interrupt: bool = False
    clues: list[str] = field(default_factory=list)

    def count(self, record: Record) -> None:
        match record:
            case Damage():
                self.damaged_lines += 1
            case Lost(count):
                self.lost_frames += count
            case Boot(complete):
                self.boots += complete
            case Reset(boots):
                self.resets_mid_run += boots
            case Crash(text) | Fault(_, text) if len(self.errors) < MAX_ERRORS_KEPT:
                self.errors.append(text)
            case Interrupt():
                self.keyboard_interrupt = True
            case Message(text) if _CLUE.search(text) and (clue := text.strip()[:_CLUE_CHARS]) not in self.clues:
                self.clues = [*self.clues[1 - _MAX_CLUES :], clue]


def percentile(counts: Counter[int], fraction: float) -> int | None:
    """Of values that were counted and not kept, such as forward times in whole milliseconds."""
    remaining = fraction * counts.total()
    for value in sorted(counts):
        remaining -= counts[value]
        if remaining <= 0:
            return value
    return None


def start_fault(start: Start, bundle: Bundle | None) -> Fault | None:
    """Why this board's frames cannot be trusted, if they cannot."""
    settings = start.settings
    if start.model_digest != settings.model_digest:
        return Fault("model", f"the flash at {settings.address:#x} does not hold the model that the labels belong to")
    if bundle and (difference := mismatch(settings, bundle)):
        return Fault("bundle", f"the board does not match the bundle in {bundle.folder}: {difference}")
    return None
