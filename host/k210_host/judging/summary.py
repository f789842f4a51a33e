"""A whole log in the few numbers that runs are compared by."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec import Struct

from k210_host.judging.judge import Judge
from k210_host.judging.question import Question
from k210_host.judging.scene import Outcome, Scene
from k210_host.judging.tally import Tally
from k210_host.judging.verdict import Verdict
from k210_host.telemetry.health import percentile
from k210_host.telemetry.records import UNDECIDED, Frame, Record, Request, Source, Start

NOISE_BAND = 0.1
"""How far camera noise moves one frame's score."""
_UNUSABLE = (Outcome.LOST, Outcome.DARK, Outcome.NOT_FINITE, Outcome.TOO_MANY_BOXES)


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
    unusable_frames: int = 0
    """Those that were lost, dark or not finite."""
    lost_frames: int = 0
    resets: int = 0
    errors: int = 0
    guessed_scene: str = ""
    """What the frames suggested, where nobody named the scene. It serves to find a change, and to prove nothing."""

    @property
    def slots(self) -> int:
        return self.frames + self.lost_frames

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


class _Scores:
    """A tally of the whole log, and of the scores in it."""

    def __init__(self, question: Question) -> None:
        self._question = question
        self.scene, self.judged_frames = question.for_run(None)
        self.tally = Tally(self.scene)
        self.borderline: Borderline | None = None
        self.score_sum, self.scored, self.undecided = 0.0, 0, False

    def counted(self, records: Iterable[Record]) -> Iterator[Record]:
        tally = self.tally
        for record in records:
            outcome = tally.add(record)
            if outcome and type(record) is Frame:
                self._count(record, outcome)
            elif type(record) is Request and not tally.slots:
                self.judged_frames = self._question.for_run(record)[1]
            elif type(record) is Start and not tally.slots and not self.scene.is_empty:
                settings = record.settings
                near_misses = None if settings.task == "detector" else 0
                self.borderline = Borderline(settings.threshold, settings.margin, near_misses=near_misses)
            yield record

    def _count(self, frame: Frame, outcome: Outcome) -> None:
        self.undecided |= frame.decision == UNDECIDED
        if (score := scene_score(frame, self.scene)) is not None:
            self.score_sum += score
            self.scored += 1
            if self.borderline and self.tally.slots <= self.judged_frames:
                _count_borderline(self.borderline, outcome, score)


def _count_borderline(borderline: Borderline, outcome: Outcome, score: float) -> None:
    if outcome is Outcome.HIT:
        borderline.hits += 1
        borderline.firm_hits += score >= borderline.threshold + NOISE_BAND
    elif outcome is Outcome.REJECTED and borderline.near_misses is not None:
        borderline.near_misses += score >= borderline.threshold - NOISE_BAND


def summarise(records: Iterable[Record], question: Question) -> tuple[Summary, Verdict]:
    """A summary is of one scene, so every run in the log is judged by that of `question`."""
    question = question._replace(scene_is_given=True)
    judge, scores = Judge(question), _Scores(question)
    judge.feed(scores.counted(records))
    verdict, tally = judge.verdict(), scores.tally
    labels = tally.start.settings.labels if tally.start else ()
    right_stock_ins = sum(count for label, count in tally.stock_ins.items() if scores.scene.is_target(label))
    summary = Summary(
        scene=verdict.scene,
        judged_frames=scores.judged_frames,
        status=verdict.status,
        reason=verdict.reason,
        source=verdict.source,
        model_sha256=verdict.model_sha256,
        labels_sha256=hashlib.sha256(ascii(labels).encode()).hexdigest() if labels else None,
        top_1_only=scores.undecided,
        frames=tally.frames,
        hits=tally.outcomes[Outcome.HIT],
        confusions=dict(tally.confusions.most_common()),
        mean_score=round(scores.score_sum / scores.scored, 4) if 2 * scores.scored > tally.frames else None,
        forward_ms=(forward_ms := central_mean(tally.forward_ms)) and round(forward_ms, 2),
        stock_ins=right_stock_ins,
        wrong_stock_ins=tally.stock_ins.total() - right_stock_ins,
        borderline=scores.borderline if verdict.runs == 1 else None,
        unusable_frames=sum(tally.outcomes[outcome] for outcome in _UNUSABLE),
        lost_frames=tally.outcomes[Outcome.LOST],
        resets=verdict.resets_mid_run,
        errors=len(verdict.errors),
    )
    return summary, verdict
