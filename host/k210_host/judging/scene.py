"""What one frame means for one scene."""

import math
from enum import StrEnum
from functools import lru_cache
from typing import Literal, NamedTuple

from k210_firmware import k210_rule
from k210_host.base.errors import InputError
from k210_host.base.label_names import folded
from k210_host.bundle.settings import BoardSettings
from k210_host.telemetry.records import MAX_FRAMES, UNDECIDED, Frame, could_be_probabilities

EMPTY = "empty"
UNKNOWN = "unknown"
"""The scene of other food, which the model was not taught. Like `empty`, it allows no accepted frame."""
ANY_SCENE = "LABEL"
"""Stands for the scene of a log that names none, and has only an error to explain."""
DEFAULT_FRAMES = 30
USUAL_THRESHOLD = 0.5
"""Also for bare lines of an empty scene, where neither the user nor a bundle gives one."""
_SCENES_OF_NO_LABEL = {EMPTY: EMPTY, UNKNOWN: UNKNOWN, "未知": UNKNOWN}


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
    return Outcome.HIT if wanted and label and folded(label) == wanted else Outcome.FALSE_ACCEPT


def finds_nothing(frame: Frame) -> bool:
    """A finder saw no item at all. A detector's empty frame says only that it saw none of its own classes."""
    return frame.decision == k210_rule.NO_BOX and frame.boxes is None


def hits_needed(frames: int) -> int:
    """80%, rounded up."""
    return (4 * frames + 4) // 5


def checked_frames(frames: int) -> int:
    if not 1 <= frames <= MAX_FRAMES:
        raise InputError(f"the number of frames must be from 1 to {MAX_FRAMES:,}, and is {frames}")
    return frames


class BareRule(NamedTuple):
    """How to decide a bare V3_FORWARD line, which holds five values and no decision."""

    threshold: float | None = None
    """With none, a label's top-1 counts whatever its score."""
    margin: float = 0.0
    backgrounds: frozenset[str] = frozenset()
    values: Literal["logits", "probabilities"] | None = None
    """The line itself does not say which it holds."""


class Scene:
    """A label that should be recognised, or `empty` or `unknown`."""

    def __init__(self, name: str, bare: BareRule | None = None) -> None:
        if not folded(name):
            raise InputError("the scene has no name; give a label, or empty")
        self.is_empty = folded(name) in _SCENES_OF_NO_LABEL
        """Nothing may be accepted in it."""
        self.name = _SCENES_OF_NO_LABEL.get(folded(name), name.strip())
        self.right_outcome = Outcome.REJECTED if self.is_empty else Outcome.HIT
        self._wanted = "" if self.is_empty else folded(name)
        self._names: dict[str, str] = {}
        self.bare = bare or BareRule()
        if self.is_empty and self.bare.threshold is None:
            self.bare = self.bare._replace(threshold=USUAL_THRESHOLD)

    def look_up(self, settings: BoardSettings) -> None:
        """Find the scene among a model's labels, in English or Chinese. A misspelt one must not fail the model."""
        if self.is_empty or (self.name == ANY_SCENE and ANY_SCENE not in settings.labels):
            return
        names = {folded(zh): en for en, zh in zip(settings.labels, settings.zh, strict=False) if zh}
        self._names = names = names | {folded(en): en for en in settings.labels}
        if self._wanted not in names:
            from difflib import get_close_matches

            similar = get_close_matches(self._wanted, names, n=3)
            listed = ", ".join(similar or settings.labels[:20])
            raise InputError(
                f"the model has no label {self.name!r}; {'did you mean' if similar else 'its labels include'}: "
                f"{listed}. For food that it should not know, use --scene unknown"
            )
        self.name = names[self._wanted]
        self._wanted = folded(self.name)

    def is_called(self, name: str) -> bool:
        """Whether a run that was recorded as `name` can prove this scene."""
        if self.is_empty:
            # A view that had other food in it had no known one, but an empty view had no other food.
            return _SCENES_OF_NO_LABEL.get(folded(name)) in (self.name, UNKNOWN)
        return self.is_target(self._names.get(folded(name), name))

    def is_target(self, label: str | None) -> bool:
        return _outcome(k210_rule.ACCEPTED, label, self._wanted) is Outcome.HIT

    def outcome(self, frame: Frame) -> Outcome:
        if frame.decision == UNDECIDED and (threshold := self.bare.threshold) is not None:
            return self._proven_by_values(frame, threshold)
        return _outcome(frame.decision, frame.label, self._wanted)

    def _proven_by_values(self, frame: Frame, threshold: float) -> Outcome:
        """Five logits only bound the top score, so some frames are neither surely accepted nor surely rejected."""
        _, margin, backgrounds, kind = self.bare
        if frame.label in backgrounds:
            return Outcome.REJECTED
        values = frame.values
        top, last = max(values), min(values)
        if frame.classes == 1 and (kind == "logits" or (kind is None and not 0 <= top <= 1)):
            # The sigmoid, in a form that cannot overflow.
            top, values, kind = (1 + math.tanh(top / 2)) / 2, [0.0], "probabilities"
        shown = 0.0
        for value in values:
            shown += math.exp(value - top)
        could_be_scores = kind != "logits" and last >= 0 and top <= 1.001
        most = top if kind == "probabilities" else max(1 / shown, top if could_be_scores else 0)
        if most < threshold:
            return Outcome.REJECTED
        second = values[1] if len(values) > 1 else -math.inf
        if kind == "probabilities" or (could_be_scores and could_be_probabilities(values)):
            least, lead = top, 1 - max(second, 0) / max(top, 1e-30)
        else:
            # Each class that is not shown is at most as likely as the last that is.
            least = 1 / (shown + (frame.classes - len(values)) * math.exp(last - top))
            lead = 1 - math.exp(second - top)
        if most * lead < margin:
            return Outcome.REJECTED
        if least < threshold or least * lead < margin:
            return Outcome.UNPROVEN
        return _outcome(UNDECIDED, frame.label, self._wanted)
