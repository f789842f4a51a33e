"""A saved run, decided again under other thresholds by the firmware's own rule and counter."""

from collections.abc import Iterable, Iterator, Mapping, Set
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from k210_firmware import k210_rule, k210_stock
from k210_host.base.errors import HostError
from k210_host.bundle.settings import BoardSettings
from k210_host.judging.scene import BareRule, finds_nothing
from k210_host.telemetry.records import UNDECIDED, Frame, Record, Reset, Start, StockIn

DECIDABLE = frozenset([k210_rule.ACCEPTED, UNDECIDED, *k210_rule.REJECTIONS])
"""The decisions that thresholds can change."""


class CannotAnswer(HostError):
    """The log does not hold what the question needs."""

    exit_status = 3


class Reading(NamedTuple):
    """What the rule needs of a frame. A frame with no box has no label."""

    label: str | None
    score: float
    runner_up: float
    is_box: bool

    def decision(self, rule: k210_rule.Rule, backgrounds: Set[str]) -> str:
        """The background id of `rule` must be 0, which stands for all of `backgrounds`."""
        runner_up = self.runner_up
        if self.is_box:
            # The decoder drops boxes at or under the threshold before the rule sees them.
            if self.score <= rule.threshold:
                return k210_rule.NO_BOX
            runner_up *= runner_up > rule.threshold
        return rule.decide(int(self.label not in backgrounds), self.score, runner_up)


def read_frame(frame: Frame) -> Reading:
    if finds_nothing(frame):
        return Reading(None, 0.0, 0.0, is_box=True)
    scores = frame.scores
    if frame.boxes is None and not scores:
        raise CannotAnswer("its bare lines hold five logits, which do not give a probability; record with host accept")
    label, score = scores[0] if scores else (None, 0.0)
    runner_up = next((value for other, value in scores if other != label), 0.0)
    return Reading(label, score, runner_up, frame.boxes is not None)


def backgrounds_of(settings: BoardSettings) -> frozenset[str]:
    ids = (settings.background,) if isinstance(settings.background, int) else settings.background
    return frozenset(label for class_id, label in enumerate(settings.labels) if class_id in ids)


def bare_rule(settings: BoardSettings) -> BareRule:
    return BareRule(settings.threshold, settings.margin, backgrounds_of(settings), settings.values)


def sightings_of(frame: Frame, ids: Mapping[str, int], accepted: bool, threshold: float) -> list[tuple[float, ...]]:
    """A frame as the firmware's counter takes it, where the rule at `threshold` has `accepted` it or not."""
    try:
        if frame.items or finds_nothing(frame):
            classes = [ids[frame.label or ""] if accepted else -1]
            classes += (item.class_id if item.score >= threshold else -1 for item in frame.items[1:])
            return [(at, one.score, one.x, one.y, one.w, one.h) for at, one in zip(classes, frame.items, strict=False)]
        if frame.boxes is None:
            return [(ids[label], score) for label, score in frame.scores[:2]]
        return [(ids[box.label], box.score, box.x, box.y, box.w, box.h) for box in frame.boxes]
    except KeyError as error:
        raise CannotAnswer(f"it has the label {error.args[0]!r}, which the bundle lacks") from None


def check_same_model(recorded: BoardSettings, other: BoardSettings) -> None:
    if (recorded.model_sha256, recorded.labels) != (other.model_sha256, other.labels):
        raise CannotAnswer("it was recorded with another model, or other labels")
    decoding = ("values", "decoder", "anchors", "nms")
    if differing := [name for name in decoding if getattr(recorded, name) != getattr(other, name)]:
        raise CannotAnswer(f"it was recorded with other {', '.join(differing)}, which a log cannot undo")


def rerun(records: Iterable[Record], settings: BoardSettings) -> Iterator[Record]:
    """The records that a board with `settings` would have sent."""
    board = _Board(settings)
    for record in records:
        if type(record) is Frame:
            yield from board.frame(record)
        elif type(record) is Start:
            board = _Board(settings, record.settings)
            yield replace(record, settings=replace(settings, research_only=record.settings.research_only))
        elif type(record) is not StockIn:
            if type(record) is Reset:
                board = _Board(settings, board.recorded)
            yield record


def with_threshold(records: Iterable[Record], threshold: float) -> Iterator[Record]:
    """The frames that the recorded board would have sent at another threshold. Bare lines are left to the scene."""
    board: _Board | None = None
    for record in records:
        if type(record) is Frame and record.sequence is not None:
            if board is None:
                raise CannotAnswer("it has no start-up record, so its frames cannot be decided at another threshold")
            yield from board.frame(record)
        elif type(record) is not StockIn:
            if type(record) is Start:
                board = _Board(replace(record.settings, threshold=threshold), record.settings)
            yield record


class _Board:
    def __init__(self, settings: BoardSettings, recorded: BoardSettings | None = None) -> None:
        self.recorded = recorded
        if recorded:
            check_same_model(recorded, settings)
            if recorded.task == "detector" and settings.threshold < recorded.threshold:
                raise CannotAnswer(f"it holds no boxes under {recorded.threshold:g}, the threshold it was recorded at")
        # Printed scores are rounded, so where the rule is the same, the board's own decision is the exact one.
        self._same_rule = recorded is not None and all(
            getattr(recorded, name) == getattr(settings, name) for name in ("threshold", "margin", "background")
        )
        self._rule = k210_rule.Rule(settings.threshold, settings.margin, 0)
        self._backgrounds = backgrounds_of(settings)
        self._counter = k210_stock.counter(msgspec.to_builtins(settings))
        self._labels = settings.labels
        self._ids = {label: class_id for class_id, label in enumerate(settings.labels)}

    def frame(self, frame: Frame) -> Iterator[Record]:
        if frame.decision not in DECIDABLE:
            yield frame
            return
        if frame.boxes is not None and self.recorded is None:
            raise CannotAnswer("it has no start-up record to say which threshold its boxes were recorded at")
        reading = read_frame(frame)
        decision = frame.decision if self._same_rule else reading.decision(self._rule, self._backgrounds)
        yield replace(frame, decision=decision)
        accepted = decision == k210_rule.ACCEPTED
        sightings = sightings_of(frame, self._ids, accepted, self._rule.threshold)
        for count in self._counter.step(sightings, accepted, frame.is_sample):
            if count.class_id >= 0:
                label, sequence = self._labels[count.class_id], frame.sequence or 0
                yield StockIn(
                    id="", sequence=sequence, class_id=count.class_id, label=label, score=count.score, uptime_ms=0
                )
