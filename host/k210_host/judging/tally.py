"""Counting a stream's frames, for the judge, the dashboard, the report and regress alike."""

import re
from collections import Counter
from contextlib import suppress

from k210_firmware.k210_rule import ACCEPTED
from k210_host.base.errors import InputError
from k210_host.judging.scene import EMPTY, Outcome, Scene, finds_nothing
from k210_host.telemetry.health import VIRTUAL_MARK, Health
from k210_host.telemetry.records import UNDECIDED, Damage, Frame, Lost, Message, Record, Source, Start, StockIn

_NO_LABEL = Scene(EMPTY)
_BANNER = re.compile(r"MicroPython (v\S+) on ")


class Tally:
    """With no scene, every accepted frame is a hit."""

    def __init__(self, scene: Scene | None = None) -> None:
        self.scene = scene
        self.outcomes: Counter[Outcome] = Counter()
        self.forward_ms: Counter[int] = Counter()
        self.confusions: Counter[str] = Counter()
        """False accepts, by the label that was accepted."""
        self.stock_ins: Counter[str] = Counter()
        self.damaged_frames = 0
        self.nothing_there = self.unknown_items = 0
        """The two kinds of rejected frame that a finder tells apart."""
        self.health = Health()
        self.start: Start | None = None
        """The latest."""
        self.source: Source = "unknown"
        """Virtual once any part of the stream is."""
        self.maixpy = ""

    @property
    def slots(self) -> int:
        """Frames that were sent, whether or not they arrived."""
        return self.outcomes.total()

    @property
    def frames(self) -> int:
        return self.slots - self.outcomes[Outcome.LOST]

    def add(self, record: Record) -> Outcome | None:
        """Returns the outcome of a frame, or of lost ones."""
        if type(record) is Frame:
            outcome = self.scene.outcome(record) if self.scene else _outcome_in_any_scene(record)
            self.outcomes[outcome] += 1
            self.forward_ms[record.elapsed_ms] += 1
            if outcome is Outcome.FALSE_ACCEPT:
                self.confusions[record.label or "?"] += 1
            elif outcome is Outcome.REJECTED:
                self.nothing_there += finds_nothing(record)
                self.unknown_items += bool(record.items)
            return outcome
        self.health.count(record)
        match record:
            case Lost(count):
                self.outcomes[Outcome.LOST] += count
                return Outcome.LOST
            case Start():
                self._take_start(record)
            case StockIn(class_id=class_id) if class_id >= 0:
                self.stock_ins[record.label] += 1
            case Damage(part="frame"):
                self.damaged_frames += 1
            case Message(text) if VIRTUAL_MARK in text:
                self.source = "virtual"
            case Message(text) if banner := _BANNER.search(text):
                self.maixpy = banner[1]
        return None

    def _take_start(self, start: Start) -> None:
        self.start, self.maixpy = start, start.maixpy_version.partition(" on ")[0] or self.maixpy or start.maixpy
        self.source = "virtual" if self.source == "virtual" else start.source
        # It is for the judge to complain of a label that the model lacks.
        with suppress(InputError):
            (self.scene or _NO_LABEL).look_up(start.settings)


def _outcome_in_any_scene(frame: Frame) -> Outcome:
    if frame.decision == UNDECIDED:
        return Outcome.UNPROVEN
    return Outcome.HIT if frame.decision == ACCEPTED else _NO_LABEL.outcome(frame)
