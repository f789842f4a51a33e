"""The one judge. It takes records as they come, in constant memory."""

from collections import Counter, deque
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from k210_host.judging.scene import DEFAULT_FRAMES, Outcome, Scene
from k210_host.judging.verdict import Evidence, Verdict, conclude
from k210_host.telemetry.parser import read_log
from k210_host.telemetry.recording import start_fault
from k210_host.telemetry.records import Damage, Fault, Frame, Lost, Record, Reset, Start, StockIn

if TYPE_CHECKING:
    from k210_host.bundle.store import Bundle

_DAMAGED_START = Fault("start", "the start-up record was damaged, so the model on the board is unverified")


class Judge:
    def __init__(self, scene: Scene, frames: int = DEFAULT_FRAMES, bundle: "Bundle | None" = None) -> None:
        self.evidence = Evidence(scene, frames)
        self._bundle = bundle
        self._good = Outcome.REJECTED if scene.is_empty else Outcome.HIT
        self._slots = 0
        self._recent: deque[bool] = deque()
        self._recent_good = 0

    def feed(self, records: Iterable[Record]) -> None:
        evidence = self.evidence
        outcome_of, take_slot = evidence.scene.outcome, self._take_slot
        for record in records:
            if type(record) is Frame:
                outcome = outcome_of(record)
                if self._slots < evidence.wanted:
                    self._look_closely(record, outcome)
                take_slot(outcome)
            else:
                self._take_other(record)

    def verdict(self) -> Verdict:
        return conclude(self.evidence)

    def _look_closely(self, frame: Frame, outcome: Outcome) -> None:
        evidence = self.evidence
        evidence.forward_ms[frame.elapsed_ms] += 1
        if outcome is Outcome.FALSE_ACCEPT:
            evidence.confusions[frame.label or "?"] += 1
        if frame.sequence is None:
            evidence.bare, evidence.start = True, None
        elif frame.boxes and evidence.start is None and self._bundle is None:
            evidence.labels_unknown = True

    def _take_slot(self, outcome: Outcome) -> None:
        evidence, recent = self.evidence, self._recent
        self._slots += 1
        (evidence.judged if self._slots <= evidence.wanted else evidence.rest)[outcome] += 1
        good = outcome is self._good
        recent.append(good)
        self._recent_good += good
        if len(recent) == evidence.wanted:
            if evidence.worst is None or self._recent_good < evidence.worst[0]:
                evidence.worst = self._recent_good, self._slots - evidence.wanted + 1
            self._recent_good -= recent.popleft()

    def _take_other(self, record: Record) -> None:
        evidence = self.evidence
        evidence.health.count(record)
        judging = self._slots < evidence.wanted
        match record:
            case Lost(count):
                self._lose(count)
            case Reset():
                self._recent.clear()
                self._recent_good = 0
                if judging and evidence.reset_after is None:
                    evidence.reset_after = self._slots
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

    def _lose(self, count: int) -> None:
        # Once a whole window is lost, more of the same changes only the totals.
        stepped = min(count, self.evidence.wanted)
        for _ in range(stepped):
            self._take_slot(Outcome.LOST)
        self._slots += count - stepped
        self.evidence.rest += Counter({Outcome.LOST: count - stepped})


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
