"""The one judge. It takes records as they come, in constant memory."""

from collections.abc import Iterable
from itertools import accumulate
from operator import sub
from pathlib import Path
from typing import TYPE_CHECKING

from k210_host.judging.scene import DEFAULT_FRAMES, Outcome, Scene
from k210_host.judging.verdict import Evidence, Verdict, conclude
from k210_host.telemetry.health import start_fault
from k210_host.telemetry.parser import read_log
from k210_host.telemetry.records import Damage, Fault, Frame, Lost, Record, Request, Reset, Start, StockIn

if TYPE_CHECKING:
    from k210_host.bundle.store import Bundle

_BATCH_SLOTS = 2048
_DAMAGED_START = Fault("start", "the start-up record was lost or damaged, so the model on the board is unverified")


class _Windows:
    """Finds the stretch of `size` slots, with no reset in it, that has the fewest good ones."""

    def __init__(self, size: int, good: Outcome) -> None:
        self.worst: tuple[int, int] | None = None
        self._size, self._good = size, good
        self._tail: list[bool] = []

    def slide(self, outcomes: list[Outcome], last_slot: int) -> None:
        good, size = self._good, self._size
        flags = self._tail + [outcome is good for outcome in outcomes]
        totals = list(accumulate(flags, initial=0))
        if counts := list(map(sub, totals[size:], totals)):
            fewest = min(counts)
            if self.worst is None or fewest < self.worst[0]:
                self.worst = fewest, last_slot - len(flags) + counts.index(fewest) + 1
        self._tail = flags[len(counts) :]

    def break_off(self) -> None:
        self._tail = []


class Judge:
    def __init__(self, scene: Scene, frames: int = DEFAULT_FRAMES, bundle: "Bundle | None" = None) -> None:
        self.evidence = Evidence(scene, frames)
        self._bundle = bundle
        self._windows = _Windows(frames, Outcome.REJECTED if scene.is_empty else Outcome.HIT)
        self._slots = 0
        self._start_is_due = False
        self._batch: list[Outcome] = []
        """Slots not yet counted. Counting many at once is what makes long logs quick."""

    def feed(self, records: Iterable[Record]) -> None:
        wanted, outcome_of, batch = self.evidence.wanted, self.evidence.scene.outcome, self._batch
        batch_size = max(_BATCH_SLOTS, wanted)
        for record in records:
            if type(record) is Frame:
                batch.append(outcome_of(record))
                if self._slots < wanted:
                    self._look_closely(record, batch[-1])
                self._slots += 1
            else:
                self._take_other(record)
            if len(batch) >= batch_size:
                self._count_batch()

    def verdict(self) -> Verdict:
        """Of the records so far."""
        self._count_batch()
        return conclude(self.evidence)

    def _look_closely(self, frame: Frame, outcome: Outcome) -> None:
        evidence = self.evidence
        evidence.forward_ms[frame.elapsed_ms] += 1
        if outcome is Outcome.FALSE_ACCEPT:
            evidence.confusions[frame.label or "?"] += 1
        if self._start_is_due and evidence.start is None:
            evidence.fault = evidence.fault or _DAMAGED_START
        if frame.sequence is None:
            evidence.bare, evidence.start = True, None
        elif frame.boxes and evidence.start is None and self._bundle is None:
            evidence.labels_unknown = True

    def _count_batch(self) -> None:
        evidence, batch = self.evidence, self._batch
        room = evidence.wanted - evidence.judged.total()
        evidence.judged.update(batch[:room])
        evidence.rest.update(batch[room:])
        self._windows.slide(batch, self._slots)
        evidence.worst = self._windows.worst
        batch.clear()

    def _take_other(self, record: Record) -> None:
        evidence = self.evidence
        evidence.health.count(record)
        judging = self._slots < evidence.wanted
        match record:
            case Lost(count):
                self._batch += [Outcome.LOST] * count
                self._slots += count
            case Reset():
                self._count_batch()
                self._windows.break_off()
                if judging and evidence.reset_after is None:
                    evidence.reset_after = self._slots
            case Request() if not self._slots:
                self._start_is_due = True
            case Start() if not self._slots:
                evidence.start, evidence.fault = record, start_fault(record, self._bundle)
                if evidence.fault is None:
                    evidence.scene.look_up(record.settings)
            case Damage(part="start") if not self._slots:
                evidence.start, evidence.fault = None, _DAMAGED_START
            case Damage(part="frame") if judging:
                evidence.damaged_while_judging += 1
            case Fault(kind) if judging or kind == "bundle":
                evidence.fault = evidence.fault or record
            case StockIn():
                evidence.stock_ins += 1


def judge(records: Iterable[Record], scene: str | Scene, frames: int = DEFAULT_FRAMES) -> Verdict:
    the_judge = Judge(Scene(scene) if isinstance(scene, str) else scene, frames)
    the_judge.feed(records)
    return the_judge.verdict()


def judge_log(path: Path, scene: Scene, frames: int = DEFAULT_FRAMES, bundle: "Bundle | None" = None) -> Verdict:
    """`bundle` is checked against the log's start record, and names a detector's classes if there is none."""
    the_judge = Judge(scene, frames, bundle)
    the_judge.feed(read_log(path, bundle.manifest.names if bundle else ()))
    verdict = the_judge.verdict()
    verdict.log = str(path)
    return verdict
