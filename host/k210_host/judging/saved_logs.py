"""Finding saved logs, and the scene that each one shows."""

import re
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from k210_firmware.k210_rule import ACCEPTED
from k210_host.base.errors import InputError
from k210_host.base.label_names import folded
from k210_host.judging.scene import DEFAULT_FRAMES, EMPTY, Outcome, Scene, hits_needed
from k210_host.telemetry.parser import read_log
from k210_host.telemetry.records import UNDECIDED, Frame, Request, Start

_SUFFIXES = (".log", ".txt")
_HEAD_RECORDS = 2000


class Hints(NamedTuple):
    """Three sources for a log's scene, the surest first."""

    recorded: str | None
    named: str | None
    """The one label, or `empty`, that is a word of the file's name or else of its folder's."""
    guessed: str
    """The label that most of the first frames accept, else `empty`."""
    frames: int


def find_logs(folder: Path) -> list[Path]:
    logs = sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in _SUFFIXES and not path.name.startswith(".") and path.is_file()
    )
    if not logs:
        raise InputError(f"there are no .log or .txt files in {folder}")
    return logs


def scene_hints(log: Path) -> Hints:
    request: Request | None = None
    labels = {EMPTY}
    accepted: Counter[str] = Counter()
    empty_scene, rejected = Scene(EMPTY), 0
    for record in islice(read_log(log), _HEAD_RECORDS):
        if type(record) is Request:
            request = request or record
        elif type(record) is Start:
            labels.update(record.settings.labels)
        elif type(record) is Frame:
            accepted[(record.decision in (ACCEPTED, UNDECIDED) and record.label) or EMPTY] += 1
            rejected += empty_scene.outcome(record) is Outcome.REJECTED
    labels.update(accepted)
    named = _label_in(log.stem, labels) or _label_in(log.parent.name, labels)
    guessed = max(accepted, key=accepted.__getitem__, default=EMPTY)
    # A bare line always has a top label. Where that wanders and its values are weak, nothing is in view.
    if 2 * rejected > accepted.total() and accepted[guessed] < hits_needed(accepted.total()):
        guessed = EMPTY
    return (
        Hints(request.scene, named, guessed, request.frames) if request else Hints(None, named, guessed, DEFAULT_FRAMES)
    )


def _label_in(name: str, labels: set[str]) -> str | None:
    def words(text: str) -> str:
        return " ".join(["", *re.findall(r"[^\W_]+", folded(text)), ""])

    found = [label for label in labels if words(label).strip() and words(label) in words(name)]
    # "banana bread" holds "banana", and is the one that is meant.
    longest = [label for label in found if all(words(other) in words(label) for other in found)]
    return longest[0] if len(longest) == 1 else None
