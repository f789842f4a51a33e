"""What a report shows of a log, gathered in bounded memory."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from k210_firmware.k210_telemetry import SEQUENCE_MODULUS
from k210_host.judging.question import Question
from k210_host.judging.scene import Outcome, Scene
from k210_host.judging.summary import scene_score
from k210_host.judging.tally import Tally
from k210_host.telemetry.records import Frame, Lost, Record, Request, Reset, Start, StockIn

MAX_POINTS = 1000
MAX_ROWS = 200
MAX_PICTURES = 60
SCORE_BINS = 20


class Sample(NamedTuple):
    slot: int
    """Its place in the whole log, from 0."""
    number: int
    """As the board numbered it, from 0 at each start."""
    outcome: Outcome
    value: float | None = None
    """The scene's score, or the top value of a bare line that gives no probability."""
    frame: Frame | None = None


class Series:
    def __init__(self, pictures_of: Callable[[Request], Mapping[int, Path]]) -> None:
        self.tally = Tally()
        self.slots, self.stride = 0, 1
        self.raw_values = False
        self.thinned: list[Sample] = []
        self.first: list[Sample] = []
        self.false_accepts: list[Sample] = []
        self.events: list[tuple[int, StockIn]] = []
        self.resets_at: list[int] = []
        self.score_bins: Counter[int] = Counter()
        self.top_labels: Counter[str] = Counter()
        self.pictured: dict[bool, list[tuple[Sample, Path]]] = {True: [], False: []}
        """Wrong frames that have a picture, by whether they are false accepts."""
        self.wrong_with_picture = 0
        self._pictures_of = pictures_of
        self._pictures: Mapping[int, Path] = {}
        self._number = 0

    @property
    def gallery(self) -> list[tuple[Sample, Path]]:
        """False accepts come first, since they do the most harm."""
        return (self.pictured[True] + self.pictured[False])[:MAX_PICTURES]

    def gathered(self, records: Iterable[Record], question: Question) -> Iterator[Record]:
        scene = self.tally.scene = question.for_run(None)[0]
        for record in records:
            outcome = self.tally.add(record)
            match record:
                case Frame() if outcome:
                    self._take_frame(record, scene, outcome)
                case Lost(count):
                    for _ in range(count):
                        self._add(Outcome.LOST)
                case StockIn() if len(self.events) < MAX_ROWS:
                    self.events.append((max(self.slots - 1, 0), record))
                case Reset() | Start():
                    self._number = 0
                    if type(record) is Reset and len(self.resets_at) < MAX_ROWS:
                        self.resets_at.append(self.slots)
                case Request():
                    scene = self.tally.scene = question.for_run(record)[0]
                    self._pictures = self._pictures_of(record)
            yield record

    def _take_frame(self, frame: Frame, scene: Scene, outcome: Outcome) -> None:
        value = scene_score(frame, scene)
        if value is not None:
            self.score_bins[int(min(max(value, 0) * SCORE_BINS, SCORE_BINS - 1))] += 1
        elif outcome is not Outcome.NOT_FINITE:
            self.raw_values, value = True, frame.values[0]
        self.top_labels[frame.label or "(no box)"] += 1
        if frame.sequence is not None:
            self._number += (frame.sequence - self._number) % SEQUENCE_MODULUS
        sample = self._add(outcome, value, frame)
        if outcome is not scene.right_outcome and (picture := self._pictures.get(sample.number)):
            self.wrong_with_picture += 1
            if len(kept := self.pictured[outcome is Outcome.FALSE_ACCEPT]) < MAX_PICTURES:
                kept.append((sample, picture))

    def _add(self, outcome: Outcome, value: float | None = None, frame: Frame | None = None) -> Sample:
        sample = Sample(self.slots, self._number, outcome, value, frame)
        self.slots, self._number = self.slots + 1, self._number + 1
        if len(self.first) < MAX_ROWS:
            self.first.append(sample)
        if outcome is Outcome.FALSE_ACCEPT and len(self.false_accepts) < MAX_ROWS:
            self.false_accepts.append(sample)
        elif sample.slot % self.stride == 0:
            self.thinned.append(sample)
            if len(self.thinned) > MAX_POINTS:
                self.stride *= 2
                self.thinned = [kept for kept in self.thinned if kept.slot % self.stride == 0]
        return sample
