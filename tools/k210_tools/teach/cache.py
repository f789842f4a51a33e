"""The folder that `host teach` leaves for `host train --teacher`: logits for each training photo, found by its hash."""

import io
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from k210_host.base.errors import InputError
from k210_host.base.files import refuse_overwrite, write_atomically
from k210_host.base.versioned import read_versioned, write_json
from k210_tools.data.dataset import Dataset, Sample
from k210_tools.teach.doubt import doubtful_labels

FORMAT_VERSION = 1
INDEX_NAME = "teacher.json"
DEFAULT_TEACHER = "facebook/dinov2-small"


class TeacherIndex(msgspec.Struct, kw_only=True):
    format: int = FORMAT_VERSION
    model: str
    labels: list[str]
    class_mask: list[bool]
    dev_top1: float | None
    valid: dict[str, bool]
    """By the photo's SHA-256. A row is not valid where the teacher contradicts the photo's label."""


def teach(
    dataset: Dataset, model: str, folder: Path, force: bool, progress: Callable[[int, int], None]
) -> tuple[TeacherIndex, list[dict[str, Any]]]:
    """Fit a head to `model` on the training photos whose labels it does not doubt, and return those doubts too."""
    from k210_tools.teach.features import FeatureExtractor
    from k210_tools.teach.head import LinearHead

    refuse_overwrite(folder / INDEX_NAME, force)
    train, dev = ([s for s in dataset.split(name).samples if s.class_id is not None] for name in ("train", "dev"))
    if len({sample.class_id for sample in train}) < 2:
        raise InputError("a teacher needs training photos of at least two classes, in one folder for each class")
    photos = {sample.sha256: sample.image for sample in train + dev}
    known = FeatureExtractor(model, folder / "features").features(photos, progress)
    features = np.stack([known[sample.sha256] for sample in train + dev])
    class_ids = np.array([sample.class_id for sample in train + dev])
    doubts = doubtful_labels(train, features[: len(train)], dataset.names)
    doubted = {entry["image"] for entry in doubts}
    trusted = np.array([str(sample.image) not in doubted for sample in train])
    head = LinearHead(features[: len(train)][trusted], class_ids[: len(train)][trusted], len(dataset.labels))
    logits = head.logits(features)
    right = (logits.argmax(1) == class_ids) & np.isfinite(logits).all(1)
    right[: len(train)] &= trusted

    # The index goes last, so that a killed run leaves no mixture of two teachers in use.
    (folder / INDEX_NAME).unlink(missing_ok=True)
    for sample, row in zip(train, logits, strict=False):
        file = io.BytesIO()
        np.save(file, row)
        write_atomically(_logits_path(folder, sample), file.getvalue())
    index = TeacherIndex(
        model=model,
        labels=dataset.names,
        class_mask=head.mask.tolist(),
        dev_top1=float(right[len(train) :].mean()) if dev else None,
        valid={sample.sha256: bool(valid) for sample, valid in zip(train, right, strict=False)},
    )
    write_json(folder / INDEX_NAME, index)
    return index, doubts


def with_teacher(dataset: Dataset, folder: Path) -> Dataset:
    """The samples with the cached teacher in place of any that their manifest names."""
    if not (folder / INDEX_NAME).is_file():
        raise InputError(f"there is no {INDEX_NAME} in {folder}; make one with `host teach`")
    index = read_versioned(folder / INDEX_NAME, TeacherIndex, FORMAT_VERSION)
    if index.labels != dataset.names:
        raise InputError(f"{folder} was made for other classes, or another class order; run `host teach` on this data")
    if any(sample.sha256 in index.valid for sample in dataset.samples if sample.split != "train"):
        raise InputError(f"{folder} was fitted on photos that this data holds out; run `host teach` on this data")
    mask = tuple(index.class_mask)
    return dataset.having(
        replace(
            sample,
            teacher_valid=index.valid.get(sample.sha256, False),
            teacher_logits_file=_logits_path(folder, sample) if sample.sha256 in index.valid else None,
            teacher_class_mask=mask,
        )
        for sample in dataset.samples
    )


def _logits_path(folder: Path, sample: Sample) -> Path:
    return folder / "logits" / f"{sample.sha256}.npy"
