"""From a prepared data set to what one run trains on."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

from k210_host.base.errors import InputError
from k210_tools.data.dataset import Dataset, Sample
from k210_tools.teach.cache import with_teacher
from k210_tools.teach.rows import TeacherRows, read_teacher_rows
from k210_tools.train.recipe import Recipe
from k210_tools.train.task import TrainingData


def training_data(dataset: Dataset, recipe: Recipe, teacher_folder: Path | None, distil: bool) -> TrainingData:
    if teacher_folder:
        if recipe.network != "classifier":
            raise InputError(
                "--teacher is for classifiers; give a detector the manifest from `host teach` as more DATA"
            )
        dataset = with_teacher(dataset, teacher_folder)
    train, dev = dataset.split("train").samples, dataset.split("dev").samples
    if recipe.overfit:
        train = dev = _spread_over_classes(train)[: recipe.overfit]
    for name, samples in (("train", train), ("dev", dev)):
        if not any(sample.class_ids for sample in samples):
            raise InputError(
                f"the {name} split has no photo of any class; add photos, or split the data with `host data`"
            )
    wanted = distil and recipe.network == "classifier" and (teacher_folder or any(s.teacher_logits_file for s in train))
    return TrainingData(dataset.labels, train, dev, _teacher(train, len(dataset.labels)) if wanted else None)


def _teacher(samples: Sequence[Sample], classes: int) -> TeacherRows:
    rows = read_teacher_rows(samples, classes)
    if not rows.used:
        causes = ", ".join(f"{cause}: {count}" for cause, count in rows.skipped.items())
        raise InputError(f"no teacher row is usable ({causes}); mend them, or train without them with --no-distil")
    return rows


def _spread_over_classes(samples: Sequence[Sample]) -> tuple[Sample, ...]:
    by_class = defaultdict(list)
    for sample in samples:
        if sample.class_ids:
            by_class[sample.class_ids[0]].append(sample)
    return tuple(sample for turn in zip_longest(*by_class.values()) for sample in turn if sample)
