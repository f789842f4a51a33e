"""A whole log in the few numbers that runs are compared by."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec import Struct

from k210_host.judging.judge import Judge
from k210_host.judging.scene import Outcome, Scene
from k210_host.judging.verdict import Verdict
from k210_host.telemetry.health import percentile
from k210_host.telemetry.records import UNDECIDED, Frame, Lost, Record, Source, Start, StockIn

NOISE_BAND = 0.1
"""How far camera noise moves one frame's score."""


class Borderline(Struct):
    """How much of a label scene's verdict hangs on scores within the noise band of the threshold."""

    threshold: float
    margin: float
    firm_hits: int = 0
    hits: int = 0
    near_misses: int | None = 0
    """None for a detector, whose log holds nothing under the threshold."""


class Summary(Struct, kw_only=True):
    scene: str
    judged_frames: int
    status: int
    reason: str
    source: Source
    model_sha256: str | None
    labels_sha256: str | None
    top_1_only: bool
    frames: int
    """Those that arrived intact. Every count below is over all of them."""
    hits: int
    confusions: dict[str, int]
    """False accepts, by the label that was accepted."""
    mean_score: float | None
    """Of the scene's label, or of the top result in an empty scene. None where frames give no probabilities."""
    forward_ms: float | None
    stock_ins: int
    wrong_stock_ins: int
    borderline: Borderline | None = None

    @property
    def false_accepts(self) -> int:
        return sum(self.confusions.values())


def scene_score(frame: Frame, scene: Scene) -> float | None:
    scores = frame.scores
    if frame.boxes is None and not scores:
        return None
    return next((score for label, score in scores if scene.is_empty or scene.is_target(label)), 0.0)


def central_mean(counts: Counter[int]) -> float | None:
    """Finer than a median of whole milliseconds, and still deaf to the odd garbage collection."""
    low, high = percentile(counts, 0.1), percentile(counts, 0.9)
    if low is None or high is None:
        return None
    central = {value: count for value, count in counts.items() if low <= value <= high}
    return sum(value * count for value, count in central.items()) / sum(central.values())


class _Tally:
    def __init__(self, scene: Scene, judged_frames: int) -> None:
        self._scene, self._slots_left = scene, judged_frames
        self.borderline: Borderline | None = None
        self.confusions: Counter[str] = Counter()
        self.forward_ms: Counter[int] = Counter()
        self.stock_ins: Counter[bool] = Counter()
        self.score_sum, self.scored, self.undecided = 0.0, 0, False

    def counted(self, records: Iterable[Record]) -> Iterator[Record]:
        for record in records:
            if type(record) is Frame:
                self._count(record)
            elif type(record) is StockIn:
                self.stock_ins[self._scene.is_target(record.label)] += 1
            elif type(record) is Lost:
                self._slots_left -= record.count
            elif type(record) is Start and not self.forward_ms and not self._scene.is_empty:
                settings = record.settings
                near_misses = None if settings.task == "detector" else 0
                self.borderline = Borderline(settings.threshold, settings.margin, near_misses=near_misses)
            yield record

    def _count(self, frame: Frame) -> None:
        self.forward_ms[frame.elapsed_ms] += 1
        self.undecided |= frame.decision == UNDECIDED
        self._slots_left -= 1
        outcome = self._scene.outcome(frame)
        if outcome is Outcome.FALSE_ACCEPT:
            self.confusions[frame.label or "?"] += 1
        if (score := scene_score(frame, self._scene)) is not None:
            self.score_sum += score
            self.scored += 1
            if self.borderline and self._slots_left >= 0:
                _count_borderline(self.borderline, outcome, score)


def _count_borderline(borderline: Borderline, outcome: Outcome, score: float) -> None:
    if outcome is Outcome.HIT:
        borderline.hits += 1
        borderline.firm_hits += score >= borderline.threshold + NOISE_BAND
    elif outcome is Outcome.REJECTED and borderline.near_misses is not None:
        borderline.near_misses += score >= borderline.threshold - NOISE_BAND


def summarise(records: Iterable[Record], scene: Scene, frames: int) -> tuple[Summary, Verdict]:
    judge, tally = Judge(scene, frames), _Tally(scene, frames)
    judge.feed(tally.counted(records))
    verdict, start = judge.verdict(), judge.evidence.start
    summary = Summary(
        scene=verdict.scene,
        judged_frames=frames,
        status=verdict.status,
        reason=verdict.reason,
        source=verdict.source,
        model_sha256=verdict.model_sha256,
        labels_sha256=hashlib.sha256(ascii(start.settings.labels).encode()).hexdigest() if start else None,
        top_1_only=tally.undecided,
        frames=verdict.frames_parsed,
        hits=verdict.whole_log.hits,
        confusions=dict(tally.confusions.most_common()),
        mean_score=round(tally.score_sum / tally.scored, 4) if 2 * tally.scored > verdict.frames_parsed else None,
        forward_ms=(forward_ms := central_mean(tally.forward_ms)) and round(forward_ms, 2),
        stock_ins=tally.stock_ins[True],
        wrong_stock_ins=tally.stock_ins[False],
        borderline=tally.borderline,
    )
    return summary, verdict
