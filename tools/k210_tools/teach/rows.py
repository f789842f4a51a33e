"""Which of a teacher's logits are fit to learn from."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from k210_tools.data.dataset import Sample


@dataclass(frozen=True)
class TeacherRows:
    logits: np.ndarray
    """[photos, classes], 0 outside the mask."""
    masks: np.ndarray
    """[photos, classes]: the classes that the teacher speaks for. A skipped row has none."""
    skipped: dict[str, int]
    """By cause."""

    @property
    def used(self) -> int:
        return int(self.masks.any(1).sum())

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.logits.tobytes() + self.masks.tobytes()).hexdigest()


def read_teacher_rows(samples: Sequence[Sample], classes: int) -> TeacherRows:
    logits, masks = np.zeros((len(samples), classes), np.float32), np.zeros((len(samples), classes), bool)
    skipped: Counter[str] = Counter()
    for index, sample in enumerate(samples):
        if sample.negative and not sample.teacher_logits_file:
            continue
        row = _read_row(sample, classes)
        if isinstance(row, str):
            skipped[row] += 1
        else:
            logits[index], masks[index] = np.where(row[1], row[0], 0), row[1]
    return TeacherRows(logits, masks, dict(skipped))


def _read_row(sample: Sample, classes: int) -> tuple[np.ndarray, np.ndarray] | str:
    """Logits and mask, or why there are none."""
    if sample.teacher_logits_file is None:
        return "no logits"
    if not sample.teacher_valid:
        return "not marked valid"
    try:
        # Mapped, so that a header which claims a huge array costs nothing.
        stored = np.lib.format.open_memmap(sample.teacher_logits_file, "r").squeeze()
        if stored.shape != (classes,):
            return "wrong shape"
        logits = np.array(stored, np.float64)
    except (OSError, ValueError, TypeError):
        return "unreadable file"
    if not (np.abs(logits) <= np.finfo(np.float32).max).all():
        return "not finite"
    mask = np.ones(classes, bool) if sample.teacher_class_mask is None else np.array(sample.teacher_class_mask, bool)
    if mask.shape != (classes,):
        return "mask of the wrong shape"
    return (logits, mask) if mask.sum() >= 2 else "mask of fewer than two classes"
