"""Choosing the pictures that set a model's ranges, and saying how well they cover the data."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from k210_host.base.cores import try_on_cores
from k210_host.base.errors import InputError
from k210_host.bundle.manifest import Label
from k210_host.kmodel.layout import Bytes
from k210_tools.data.dataset import Dataset, Sample, some_of
from k210_tools.data.layout import Remap
from k210_tools.data.read import read_dataset
from k210_tools.data.sampling import in_turn

DEFAULT_COUNT = 128
MAX_COUNT = 1024
_FEW = 32


class Calibration(NamedTuple):
    samples: list[Sample]
    pictures: list[Bytes]
    notes: list[str]


def read_calibration_set(path: Path, labels: Sequence[Label] | None, remap: Remap = ()) -> Dataset:
    """Of data with splits, only the training one: dev photos must stay unseen."""
    dataset = read_dataset(path, labels, remap).part_for("train")
    if not dataset.other_classes or not any(sample.class_ids for sample in dataset.samples):
        return dataset
    return dataset.having(
        dataset.samples, [f"not among the labels, so used unlabelled: {some_of(dataset.other_classes)}"]
    )


def pick_calibration(
    samples: Sequence[Sample], as_input: Callable[[Path], Bytes], count: int = DEFAULT_COUNT
) -> Calibration:
    """Round-robin over the classes, and within each over its source groups. An unreadable photo gives up its turn."""
    candidates = iter(in_turn(samples))
    chosen = Calibration([], [], [])
    while batch := list(itertools.islice(candidates, count - len(chosen.samples))):
        pictures = try_on_cores(lambda sample: as_input(sample.image), batch)
        for sample, picture in zip(batch, pictures, strict=True):
            if isinstance(picture, InputError):
                chosen.notes.append(f"left out: {picture}")
            else:
                chosen.samples.append(sample)
                chosen.pictures.append(picture)
    if not chosen.samples:
        raise InputError(f"no calibration photo can be read: {some_of(chosen.notes, 3)}")
    if all(np.ptp(picture, axis=(1, 2)).max() == 0 for picture in chosen.pictures):
        raise InputError("every calibration photo is one flat colour, which sets no ranges; give real photos")
    if len(chosen.samples) < _FEW:
        chosen.notes.append(f"only {len(chosen.samples)} calibration photos; {DEFAULT_COUNT} keep more accuracy")
    return chosen


def coverage(calibration: Calibration, classes: int) -> dict[str, Any]:
    samples = calibration.samples
    per_class = Counter(class_id for sample in samples for class_id in set(sample.class_ids))
    counts = [per_class[class_id] for class_id in range(classes)]
    return {
        "images": len(samples),
        "classes": len(counts),
        "classes_covered": sum(map(bool, counts)),
        "least_per_class": min(counts, default=0),
        "most_per_class": max(counts, default=0),
        "source_groups": len({sample.group or sample.image for sample in samples}),
        "exposure": _spread([picture.mean() / 255 for picture in calibration.pictures]),
        "object_size": _spread([math.sqrt(box.w * box.h) for sample in samples for box in sample.boxes]),
    }


def _spread(fractions: list[float]) -> dict[str, float] | None:
    if not fractions:
        return None
    return dict(zip(("least", "median", "most"), np.quantile(fractions, [0, 0.5, 1]).round(3).tolist(), strict=True))
