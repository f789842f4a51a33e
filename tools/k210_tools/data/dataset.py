"""What every reader produces."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from k210_host.base.errors import InputError
from k210_host.base.files import sha256_of
from k210_host.bundle.manifest import Label, Task

Split = Literal["train", "dev", "board_acceptance"]
SPLITS: tuple[Split, ...] = ("train", "dev", "board_acceptance")


class LabelledBox(NamedTuple):
    """Centre and sides as fractions of the upright photo."""

    cx: float
    cy: float
    w: float
    h: float
    class_id: int
    difficult: bool = False
    """VOC's `difficult` or COCO's `iscrowd`: mAP counts neither finding it nor missing it."""


@dataclass(frozen=True, slots=True)
class Sample:
    image: Path
    class_id: int | None = None
    boxes: tuple[LabelledBox, ...] = ()
    negative: bool = False
    """Known to show none of the classes. A photo with no class, no box and no such mark is unlabelled."""
    split: Split | None = None
    group: str = ""
    """Photos from one source (a video, a sitting, copies of one photo) share a group; "" stands alone."""
    sha256: str = ""
    id: str | int | None = None
    model_labelled: bool = False
    teacher_valid: bool = False
    teacher_logits_file: Path | None = None
    teacher_class_mask: tuple[bool, ...] | None = None

    @property
    def class_ids(self) -> list[int]:
        """One entry for each box, or else the photo's own class."""
        return [box.class_id for box in self.boxes] or ([] if self.class_id is None else [self.class_id])

    @property
    def labelled(self) -> bool:
        return self.negative or bool(self.class_ids)

    def digest(self) -> str:
        """SHA-256 of the photo's file."""
        return self.sha256 or sha256_of(self.image)


@dataclass(frozen=True)
class Dataset:
    labels: tuple[Label, ...]
    samples: tuple[Sample, ...]
    notes: tuple[str, ...] = ()
    """What was left out or changed, and why. Commands show every one."""
    named: bool = True
    """False where the source gives class numbers only, so that `labels` are placeholders."""
    other_classes: tuple[str, ...] = ()
    """Classes in the source that the labels asked for do not have."""
    collages: tuple[Path, ...] = ()
    """Photos that look like several pasted together. Only `prepare` looks for them."""

    @property
    def names(self) -> list[str]:
        return [label.en for label in self.labels]

    @cached_property
    def task(self) -> Task:
        return "detector" if any(sample.boxes for sample in self.samples) else "classifier"

    @cached_property
    def image_hashes(self) -> tuple[str, ...]:
        return tuple(sample.digest() for sample in self.samples)

    @cached_property
    def sha256(self) -> str:
        """Of the classes, photos and labels alone, so it is the same wherever and in whatever order they are kept."""
        rows = sorted(
            json.dumps([digest, sample.class_id, sample.boxes, sample.negative])
            for digest, sample in zip(self.image_hashes, self.samples, strict=True)
        )
        return hashlib.sha256(json.dumps([self.names, rows]).encode()).hexdigest()

    def having(self, samples: Iterable[Sample], notes: Iterable[str] = ()) -> "Dataset":
        """These samples in place of its own, and these notes after its own."""
        return replace(self, samples=tuple(samples), notes=(*self.notes, *notes))

    def split(self, name: Split) -> "Dataset":
        return self.having(sample for sample in self.samples if sample.split == name)

    def part_for(self, name: Split) -> "Dataset":
        """That split of data that has several; all of data that has one or none."""
        present = {sample.split for sample in self.samples}
        if len(present) < 2:
            return self
        if name not in present:
            splits = ", ".join(split for split in SPLITS if split in present)
            raise InputError(f"the data has no {name} split, only {splits}; name the folder or manifest of one split")
        return self.split(name)


def some_of(items: Sequence[object], shown: int = 5) -> str:
    """A long list, cut short for a message."""
    rest = f" and {len(items) - shown:,} more" if len(items) > shown else ""
    return ", ".join(map(str, items[:shown])) + rest
