"""What the dashboard shows. Updating it is cheap, and another thread may draw it meanwhile without a lock."""

import time
from collections import Counter, deque
from contextlib import suppress

from k210_firmware import k210_rule
from k210_host.base.errors import InputError
from k210_host.judging.scene import EMPTY, Outcome, Scene
from k210_host.telemetry.health import Health
from k210_host.telemetry.records import (
    UNDECIDED,
    Frame,
    Lost,
    Preview,
    Record,
    Reset,
    Start,
    StockIn,
)
from k210_host.views.plain_lines import board_message

_KEPT_FRAMES = 300
_KEPT_LINES = 8
_FPS_FRAMES = 30
_STALE_S = 2.0
_ANY_SCENE = Scene(EMPTY)

Mark = Outcome | None
"""A place in the strip of recent frames. None is a reset."""


class LiveState:
    def __init__(self, title: str, scene: str | None = None, wanted: int | None = None) -> None:
        self.title, self.wanted = title, wanted
        self.scene = Scene(scene) if scene else None
        self.start: Start | None = None
        self.frame: Frame | None = None
        self.preview: Preview | None = None
        self.frames = 0
        self.stock_ins = 0
        self.health = Health()
        self.outcomes: Counter[Outcome] = Counter()
        self.forward_ms: Counter[int] = Counter()
        self.strip: deque[Mark] = deque(maxlen=_KEPT_FRAMES)
        self.events: deque[StockIn] = deque(maxlen=_KEPT_LINES)
        self.messages: deque[str] = deque(maxlen=_KEPT_LINES)
        self.warning = ""
        self._arrivals_s: deque[float] = deque(maxlen=_FPS_FRAMES)

    def feed(self, records: list[Record]) -> None:
        for record in records:
            if type(record) is Frame:
                self._take_frame(record)
            else:
                self._take_other(record)

    @property
    def fps(self) -> float:
        """The rate at which frames reach this PC."""
        arrivals_s = list(self._arrivals_s)
        if len(arrivals_s) < 2 or time.monotonic() - arrivals_s[-1] > _STALE_S:
            return 0.0
        return (len(arrivals_s) - 1) / max(arrivals_s[-1] - arrivals_s[0], 1e-3)

    def _take_frame(self, frame: Frame) -> None:
        if self.scene:
            outcome = self.scene.outcome(frame)
        elif frame.decision == k210_rule.ACCEPTED:
            outcome = Outcome.HIT
        else:
            outcome = Outcome.UNPROVEN if frame.decision == UNDECIDED else _ANY_SCENE.outcome(frame)
        self.frame = frame
        self.frames += 1
        self.outcomes[outcome] += 1
        self.forward_ms[frame.elapsed_ms] += 1
        self.strip.append(outcome)
        self._arrivals_s.append(time.monotonic())

    def _take_other(self, record: Record) -> None:
        self.health.count(record)
        match record:
            case Start():
                self.start, self.frame = record, None
                # It is for the judge to complain of a label that the model lacks.
                with suppress(InputError):
                    (self.scene or _ANY_SCENE).look_up(record.settings)
            case Lost(count):
                self.outcomes[Outcome.LOST] += count
                self.strip.extend([Outcome.LOST] * min(count, _KEPT_FRAMES))
            case Reset():
                self.strip.append(None)
            case StockIn():
                self.stock_ins += 1
                self.events.append(record)
            case Preview():
                self.preview = record
        if message := board_message(record):
            self.messages.append(message)
