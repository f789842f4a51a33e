"""The one judge. It takes records as they come, in constant memory."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import accumulate
from operator import sub
from typing import TYPE_CHECKING, NamedTuple

from k210_host.judging.question import Question
from k210_host.judging.scene import Outcome, hits_needed
from k210_host.judging.tally import Tally
from k210_host.judging.verdict import Evidence, Ruling, Verdict, rule_on, verdict_of
from k210_host.telemetry.health import start_fault
from k210_host.telemetry.records import (
    Boot,
    Crash,
    Damage,
    Fault,
    Frame,
    Lost,
    Record,
    Request,
    Reset,
    Start,
    StockIn,
)

if TYPE_CHECKING:
    from k210_host.bundle.store import Bundle

_BATCH_SLOTS = 2048
_FRAMES_KEPT = 300
_DAMAGED_START = Fault("start", "the start-up record was lost or damaged, so the model on the board is unverified")


class _Windows:
    """Finds the stretch of `size` slots, with no reset in it, that has the fewest good ones."""

    def __init__(self, size: int, good: Outcome) -> None:
        self.worst: tuple[int, int] | None = None
        """That count, and the slot at which the stretch begins."""
        self._size, self._good = size, good
        self._tail: list[bool] = []

    def slide(self, outcomes: list[Outcome], end_slot: int) -> None:
        good, size = self._good, self._size
        flags = self._tail + [outcome is good for outcome in outcomes]
        totals = list(accumulate(flags, initial=0))
        if counts := list(map(sub, totals[size:], totals)):
            fewest = min(counts)
            if self.worst is None or fewest < self.worst[0]:
                self.worst = fewest, end_slot - len(flags) + counts.index(fewest)
        self._tail = flags[len(counts) :]

    def break_off(self) -> None:
        self._tail = []


class _Run:
    """The evidence of one run. A run is `optional` if it merely follows a restart, so that it may be a stub."""

    def __init__(self, question: Question, request: Request | None, bundle: "Bundle | None", optional: bool) -> None:
        scene, wanted = question.for_run(request)
        self.evidence = Evidence(scene, wanted, Tally(scene), request=request)
        self.optional, self.slots = optional, 0
        self.batch: list[Outcome] = []
        """Slots not yet counted. Counting many at once is what makes long logs quick."""
        self._bundle, self._first_number = bundle, 0
        self._all: Counter[Outcome] = Counter()
        self._windows = _Windows(wanted, scene.right_outcome)

    @property
    def is_full(self) -> bool:
        return self.slots >= self.evidence.wanted

    @property
    def worst_window(self) -> tuple[int, int] | None:
        worst = self._windows.worst
        return worst and (worst[0], worst[1] + self._first_number)

    def judge_frame(self, frame: Frame) -> None:
        evidence = self.evidence
        if not evidence.judged.forward_ms:
            self._first_number = max((frame.sequence or 0) - self.slots, 0)
            # A crash before the log's first frame belongs to an earlier attempt.
            evidence.crash = evidence.crash if self.optional else ""
        evidence.judged.add(frame)
        if len(evidence.frames) < _FRAMES_KEPT:
            evidence.frames.append(frame)
        if evidence.request and evidence.start is None:
            evidence.fault = evidence.fault or _DAMAGED_START
        if frame.sequence is None:
            evidence.bare, evidence.start = True, None
        elif frame.boxes and evidence.start is None and self._bundle is None:
            evidence.labels_unknown = True

    def take_other(self, record: Record) -> None:
        evidence = self.evidence
        match record:
            case Lost(count):
                evidence.judged.add(Lost(max(0, min(count, evidence.wanted - self.slots))))
                self.batch += [Outcome.LOST] * count
                self.slots += count
            case Reset() if self.slots:
                self.count_batch()
                self._windows.break_off()
                evidence.reset_after = evidence.reset_after or self.slots
            case Start() if not self.slots:
                fault = start_fault(record, self._bundle)
                # In a terminal's capture, someone may have mended a board that did not start, and pressed reset.
                if not (evidence.request or self.optional):
                    evidence.fault, evidence.crash = None, ""
                evidence.start, evidence.fault = record, evidence.fault or fault
                if fault is None:
                    evidence.scene.look_up(record.settings)
            case Damage(part="start") if not self.slots:
                evidence.start, evidence.fault = None, _DAMAGED_START
            case Damage() if not self.is_full:
                evidence.judged.add(record)
            # Pulling the plug is one way to end a watch.
            case Fault(kind) if kind != "unplugged" or not self.is_full:
                evidence.fault = evidence.fault or record
            case Crash(text):
                evidence.crash = text
            case StockIn(class_id=class_id) if class_id >= 0:
                evidence.stock_ins += 1

    def count_batch(self) -> None:
        self._all.update(self.batch)
        self._windows.slide(self.batch, self.slots)
        self.batch.clear()

    def close(self) -> Evidence | None:
        """None for a stub: a few frames after a restart that hold nothing against the scene."""
        self.count_batch()
        evidence = self.evidence
        evidence.rest = self._all - evidence.judged.outcomes
        if not self.optional or self.is_full or evidence.fault or evidence.crash:
            return evidence
        wrong = self._all[Outcome.FALSE_ACCEPT] + (0 if evidence.scene.is_empty else self._all[Outcome.REJECTED])
        allowed = 0 if evidence.scene.is_empty else evidence.wanted - hits_needed(evidence.wanted)
        return replace(evidence, wanted=self.slots) if wrong > allowed else None


class _Ruled(NamedTuple):
    number: int
    evidence: Evidence
    ruling: Ruling


class Judge:
    """A log may hold several runs, as when a terminal appends to it. Each is judged, and the worst is the verdict.

    `bundle` is checked against each start record.
    """

    def __init__(self, question: Question, bundle: "Bundle | None" = None) -> None:
        self._question, self._bundle = question, bundle
        self._run = _Run(question, None, bundle, optional=False)
        self._log, self._runs = Tally(), 0
        self._worst: _Ruled | None = None
        self._worst_window: tuple[int, int] | None = None

    def feed(self, records: Iterable[Record]) -> None:
        run = self._run
        wanted, outcome_of, batch = run.evidence.wanted, run.evidence.scene.outcome, run.batch
        for record in records:
            if type(record) is Frame:
                batch.append(outcome_of(record))
                if run.slots < wanted:
                    run.judge_frame(record)
                run.slots += 1
            else:
                run = self._take_other(record)
                wanted, outcome_of, batch = run.evidence.wanted, run.evidence.scene.outcome, run.batch
            if len(batch) >= _BATCH_SLOTS and len(batch) >= wanted:
                run.count_batch()

    @property
    def worst_run(self) -> Evidence:
        """The run that gave the verdict."""
        assert self._worst
        return self._worst.evidence

    def verdict(self) -> Verdict:
        """Call it once, after the last record."""
        self._end_run()
        assert self._worst
        number, evidence, ruling = self._worst
        if self._runs > 1:
            ruling = ruling._replace(explanation=f"in run {number} of {self._runs}, {ruling.explanation}")
        return verdict_of(evidence, ruling, self._log, self._runs, self._worst_window)

    def _take_other(self, record: Record) -> _Run:
        run, asked = self._run, self._run.evidence.request
        if type(record) is Request:
            if run.slots or asked:
                self._end_run()
            self._run = _Run(self._question, record, self._bundle, optional=False)
        elif _restarts(record) and run.slots and (run.is_full or run.optional):
            self._end_run()
            self._run = _Run(self._question, asked, self._bundle, optional=True)
        if type(record) is Lost:
            self._log.health.count(record)
        else:
            self._log.add(record)
        self._run.take_other(record)
        return self._run

    def _end_run(self) -> None:
        run = self._run
        evidence = run.close()
        self._log.outcomes += run.evidence.judged.outcomes + run.evidence.rest
        self._worst_window = min(filter(None, [self._worst_window, run.worst_window]), default=None)
        if evidence:
            self._runs += 1
            ruling = rule_on(evidence)
            if self._worst is None or ruling.status > self._worst.ruling.status:
                self._worst = _Ruled(self._runs, evidence, ruling)


def _restarts(record: Record) -> bool:
    return type(record) in (Boot, Start, Reset) or (type(record) is Damage and record.part == "start")


def judge(records: Iterable[Record], scene: str | Question, frames: int | None = None) -> Verdict:
    the_judge = Judge(Question(scene, frames) if isinstance(scene, str) else scene)
    the_judge.feed(records)
    return the_judge.verdict()
