"""What a report plots, gathered in bounded memory."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from k210_host.judging.scene import Outcome, Scene
from k210_host.judging.summary import scene_score
from k210_host.telemetry.records import Frame, Lost, Record, Reset, Start, StockIn

MAX_POINTS = 1000
MAX_ROWS = 200
SCORE_BINS = 20


class Sample(NamedTuple):
    slot: int
    outcome: Outcome
    value: float | None = None
    """The scene's score, or the top value of a bare line that gives no probability."""
    frame: Frame | None = None


class Series:
    def __init__(self, scene: Scene) -> None:
        self.start: Start | None = None
        self.slots, self.stride = 0, 1
        self.raw_values = False
        self.thinned: list[Sample] = []
        self.first: list[Sample] = []
        self.false_accepts: list[Sample] = []
        self.events: list[tuple[int, StockIn]] = []
        self.resets_at: list[int] = []
        self.score_bins: Counter[int] = Counter()
        self.forward_ms: Counter[int] = Counter()
        self.top_labels: Counter[str] = Counter()
        self._scene = scene

    def gathered(self, records: Iterable[Record]) -> Iterator[Record]:
        for record in records:
            match record:
                case Frame():
                    self._take_frame(record)
                case Lost(count):
                    for _ in range(count):
                        self._add(Outcome.LOST)
                case StockIn() if len(self.events) < MAX_ROWS:
                    self.events.append((self.slots, record))
                case Reset() if len(self.resets_at) < MAX_ROWS:
                    self.resets_at.append(self.slots)
                case Start() if not self.slots:
                    self.start = record
            yield record

    def _take_frame(self, frame: Frame) -> None:
        outcome, value = self._scene.outcome(frame), scene_score(frame, self._scene)
        if value is not None:
            self.score_bins[int(min(max(value, 0) * SCORE_BINS, SCORE_BINS - 1))] += 1
        elif outcome is not Outcome.NOT_FINITE:
            self.raw_values, value = True, frame.values[0]
        self.forward_ms[frame.elapsed_ms] += 1
        self.top_labels[frame.label or "(no box)"] += 1
        self._add(outcome, value, frame)

    def _add(self, outcome: Outcome, value: float | None = None, frame: Frame | None = None) -> None:
        self.slots += 1
        sample = Sample(self.slots, outcome, value, frame)
        if len(self.first) < MAX_ROWS:
            self.first.append(sample)
        if outcome is Outcome.FALSE_ACCEPT and len(self.false_accepts) < MAX_ROWS:
            self.false_accepts.append(sample)
        elif self.slots % self.stride == 0:
            self.thinned.append(sample)
            if len(self.thinned) > MAX_POINTS:
                self.stride *= 2
                self.thinned = [kept for kept in self.thinned if kept.slot % self.stride == 0]
