"""A saved run, decided again under other thresholds by the firmware's own rule and state machine."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from k210_firmware import k210_rule
from k210_firmware.k210_stock import NOTHING, StockMachine
from k210_host.base.errors import HostError
from k210_host.bundle.settings import BoardSettings
from k210_host.telemetry.records import UNDECIDED, Frame, Record, Reset, Start, StockIn

LOOKED = frozenset([k210_rule.ACCEPTED, UNDECIDED, *k210_rule.REJECTIONS])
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

    def decision(self, rule: k210_rule.Rule, background: str | None) -> str:
        """`rule.background` must be 0, which stands for `background`."""
        runner_up = self.runner_up
        if self.is_box:
            # The decoder drops boxes at or under the threshold before the rule sees them.
            if self.score <= rule.threshold:
                return k210_rule.NO_BOX
            runner_up *= runner_up > rule.threshold
        return rule.decide(int(self.label != background), self.score, runner_up)


def read_frame(frame: Frame) -> Reading:
    scores = frame.scores
    if frame.boxes is None and not scores:
        raise CannotAnswer("its bare lines hold five logits, which do not give a probability; record with host accept")
    label, score = scores[0] if scores else (None, 0.0)
    runner_up = next((value for other, value in scores if other != label), 0.0)
    return Reading(label, score, runner_up, frame.boxes is not None)


def background_of(settings: BoardSettings) -> str | None:
    return dict(enumerate(settings.labels)).get(settings.background)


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
        self._rule, self._background = k210_rule.Rule(settings.threshold, settings.margin, 0), background_of(settings)
        self._stock = StockMachine(settings.agree, settings.window, settings.release)
        self._labels = settings.labels
        self._ids = {label: class_id for class_id, label in enumerate(settings.labels)}

    def frame(self, frame: Frame) -> Iterator[Record]:
        if frame.decision not in LOOKED:
            yield frame
            return
        if frame.boxes is not None and self.recorded is None:
            raise CannotAnswer("it has no start-up record to say which threshold its boxes were recorded at")
        if frame.label is not None and frame.label not in self._ids:
            raise CannotAnswer(f"it has the label {frame.label!r}, which the bundle lacks")
        reading = read_frame(frame)
        decision = frame.decision if self._same_rule else reading.decision(self._rule, self._background)
        stock = self._stock
        confirmed = stock.step(self._ids[frame.label] if frame.label and decision == k210_rule.ACCEPTED else NOTHING)
        yield replace(frame, decision=decision, state=stock.state, votes=stock.votes)
        if confirmed:
            label, sequence = self._labels[stock.item], frame.sequence or 0
            yield StockIn(id="", sequence=sequence, class_id=stock.item, label=label, score=reading.score, uptime_ms=0)
