"""What one frame means for one scene."""

import math
from enum import StrEnum
from functools import lru_cache

from k210_firmware import k210_rule
from k210_host.base.errors import InputError
from k210_host.base.label_names import folded
from k210_host.bundle.settings import BoardSettings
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


@lru_cache(maxsize=8192)
def _outcome(decision: str, label: str | None, wanted: str) -> Outcome:
    if decision not in (k210_rule.ACCEPTED, UNDECIDED):
        return _OUTCOME_OF_DECISION[decision]
    return Outcome.HIT if wanted != EMPTY and label and folded(label) == wanted else Outcome.FALSE_ACCEPT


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
            from difflib import get_close_matches

            similar = get_close_matches(self._wanted, names, n=3)
            listed = ", ".join(similar or settings.labels[:20])
            raise InputError(
                f"the model has no label {self.name!r}; {'did you mean' if similar else 'its labels include'}: "
                f"{listed}. For something that it should not know, use --scene empty"
            )
        self.name = names[self._wanted]
        self._wanted = folded(self.name)

    def is_target(self, label: str | None) -> bool:
        return _outcome(k210_rule.ACCEPTED, label, self._wanted) is Outcome.HIT

    def outcome(self, frame: Frame) -> Outcome:
        if self.is_empty and frame.decision == UNDECIDED:
            return self._proven_by_values(frame)
        return _outcome(frame.decision, frame.label, self._wanted)

    def _proven_by_values(self, frame: Frame) -> Outcome:
        """A bare line does not say if it holds logits or scores, so a rejection must follow under either reading."""
        if frame.label == self._background:
            return Outcome.REJECTED
        values = frame.values
        top, last = max(values), min(values)
        shown = 0.0
        for value in values:
            shown += math.exp(value - top)
        could_be_scores = last >= 0 and top <= 1.001
        if shown * self.threshold > 1 and not (could_be_scores and top >= self.threshold):
            return Outcome.REJECTED
        if could_be_scores and could_be_probabilities(values):
            least = top
        else:
            # Each class that is not shown is at most as likely as the last that is.
            least = 1 / (shown + (frame.classes - len(values)) * math.exp(last - top))
        return Outcome.FALSE_ACCEPT if least >= self.threshold else Outcome.UNPROVEN
