"""What one frame means for one scene."""

import difflib
import math
import unicodedata
from enum import StrEnum

from k210_firmware import k210_rule
from k210_host.bundle.settings import BoardSettings
from k210_host.errors import InputError
from k210_host.telemetry.records import UNDECIDED, Frame, could_be_probabilities

EMPTY = "empty"
DEFAULT_FRAMES = 30
ASSUMED_THRESHOLD = 0.5
"""For bare lines, where neither the user nor a bundle gives one. It is a new classifier bundle's default."""


class Outcome(StrEnum):
    HIT = "hit"
    FALSE_ACCEPT = "false_accept"
    REJECTED = "rejected"
    UNPROVEN = "unproven"
    NOT_FINITE = "not_finite"
    DARK = "dark"
    TOO_MANY_BOXES = "too_many_boxes"
    LOST = "lost"


_OUTCOME_OF_DECISION = {
    **dict.fromkeys(k210_rule.REJECTIONS, Outcome.REJECTED),
    k210_rule.NOT_FINITE: Outcome.NOT_FINITE,
    k210_rule.DARK: Outcome.DARK,
    k210_rule.TOO_MANY_BOXES: Outcome.TOO_MANY_BOXES,
}


def folded(label: str) -> str:
    return unicodedata.normalize("NFC", label).casefold().strip()


def hits_needed(frames: int) -> int:
    """80%, rounded up."""
    return (4 * frames + 4) // 5


class Scene:
    """A label that should be recognised, or `empty`. `threshold` and `background` serve only for bare lines."""

    def __init__(self, name: str, threshold: float = ASSUMED_THRESHOLD, background: str | None = None) -> None:
        self._wanted = folded(name)
        if not self._wanted:
            raise InputError("the scene has no name; give a label, or empty")
        self.is_empty = self._wanted == EMPTY
        self.name = EMPTY if self.is_empty else name.strip()
        self.threshold = threshold
        self._background = background

    def look_up(self, settings: BoardSettings) -> None:
        """Find the scene among a model's labels, in English or Chinese. A misspelt one must not fail the model."""
        if self.is_empty:
            return
        names = {folded(zh): en for en, zh in zip(settings.labels, settings.zh, strict=False) if zh}
        names |= {folded(en): en for en in settings.labels}
        if self._wanted not in names:
            similar = difflib.get_close_matches(self._wanted, names, n=3)
            listed = ", ".join(similar or settings.labels[:20])
            raise InputError(
                f"the model has no label {self.name!r}; {'did you mean' if similar else 'its labels include'}: "
                f"{listed}. For something that it should not know, use --scene empty"
            )
        self.name = names[self._wanted]
        self._wanted = folded(self.name)

    def is_target(self, label: str | None) -> bool:
        return not self.is_empty and label is not None and (label == self.name or folded(label) == self._wanted)

    def outcome(self, frame: Frame) -> Outcome:
        decision = frame.decision
        if decision == UNDECIDED and self.is_empty:
            return self._proven_by_values(frame)
        if decision in (k210_rule.ACCEPTED, UNDECIDED):
            return Outcome.HIT if self.is_target(frame.label) else Outcome.FALSE_ACCEPT
        return _OUTCOME_OF_DECISION[decision]

    def _proven_by_values(self, frame: Frame) -> Outcome:
        """A bare line does not say if it holds logits or scores, so a rejection must follow under either reading."""
        if frame.label == self._background:
            return Outcome.REJECTED
        values = frame.values
        top, last = max(values), min(values)
        shown = sum([math.exp(value - top) for value in values])
        # As logits: the classes that are not shown add something between nothing and as much as the fifth, each.
        highest, lowest = 1 / shown, 1 / (shown + (frame.classes - len(values)) * math.exp(last - top))
        if last >= 0 and top <= 1.001:
            highest = max(highest, top)
            lowest = top if could_be_probabilities(values) else min(lowest, top)
        if highest < self.threshold:
            return Outcome.REJECTED
        return Outcome.FALSE_ACCEPT if lowest >= self.threshold else Outcome.UNPROVEN
