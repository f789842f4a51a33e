"""Which scene and length a log is judged by. What the user gives comes first, then what `accept` recorded."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from k210_firmware.k210_rule import ACCEPTED
from k210_host.base.label_names import folded
from k210_host.judging.scene import DEFAULT_FRAMES, EMPTY, UNKNOWN, BareRule, Outcome, Scene, hits_needed
from k210_host.telemetry.records import UNDECIDED, Crash, Fault, Frame, Record, Request, Start

_HEAD_FRAMES = 300


class Question(NamedTuple):
    scene: str
    frames: int | None = None
    bare: BareRule = BareRule()
    scene_is_given: bool = True
    """Otherwise `scene` is only for the runs that recorded none."""
    default_frames: int = DEFAULT_FRAMES

    def for_run(self, request: Request | None) -> tuple[Scene, int]:
        scene = request.scene if request and not self.scene_is_given else self.scene
        return Scene(scene, self.bare), self.frames or (request.frames if request else self.default_frames)


class Clues(NamedTuple):
    """Three sources for the scene of a log, the surest first."""

    recorded: str | None
    named: str | None
    """The one label, `empty` or `unknown` that is a word of the file's name, or else of its folder's."""
    guessed: str
    """The label that most of the first frames accept, else `empty`. A verdict on it would pass any model."""
    is_broken: bool = False
    """It has no frame, or ends in an error, so that no scene could pass."""


def scene_clues(records: Iterable[Record], names: Sequence[str], known_labels: Sequence[str] = ()) -> Clues:
    labels = {EMPTY, UNKNOWN, *known_labels}
    accepted: Counter[str] = Counter()
    empty_scene, rejected, is_broken = Scene(EMPTY), 0, True
    for record in records:
        if accepted.total() == _HEAD_FRAMES:
            break
        is_broken = type(record) in (Crash, Fault) or (is_broken and type(record) is not Frame)
        if type(record) is Request:
            return Clues(record.scene, None, record.scene)
        if type(record) is Start:
            labels.update(record.settings.labels)
        elif type(record) is Frame:
            accepted[(record.decision in (ACCEPTED, UNDECIDED) and record.label) or EMPTY] += 1
            labels.update(label for label, _ in record.ranking)
            rejected += empty_scene.outcome(record) is Outcome.REJECTED
    guessed = max(accepted, key=accepted.__getitem__, default=EMPTY)
    # A bare line always has a top label. Where that wanders and its values are weak, nothing is in view.
    if 2 * rejected > accepted.total() and accepted[guessed] < hits_needed(accepted.total()):
        guessed = EMPTY
    named = next(filter(None, (_label_in(name, labels) for name in names)), None)
    return Clues(None, named, guessed, is_broken)


def _label_in(name: str, labels: set[str]) -> str | None:
    def words(text: str) -> str:
        return " ".join(["", *re.findall(r"[^\W_]+", folded(text)), ""])

    found = [label for label in labels if words(label).strip() and words(label) in words(name)]
    # "banana bread" holds "banana", and is the one that is meant.
    longest = [label for label in found if all(words(other) in words(label) for other in found)]
    return longest[0] if len(longest) == 1 else None
