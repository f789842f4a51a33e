"""From a prepared data set to what one run trains on."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

import numpy as np

from k210_host.base.errors import InputError
from k210_host.base.label_names import means_background, name_key
from k210_host.bundle.manifest import Label
from k210_host.bundle.store import MANIFEST_NAME, Bundle, load_bundle
from k210_tools.data.dataset import Dataset, Sample, some_of
from k210_tools.data.relabel import relabel
from k210_tools.teach.cache import with_teacher
from k210_tools.teach.rows import TeacherRows, read_teacher_rows
from k210_tools.train.recipe import Recipe
from k210_tools.train.task import BACKGROUND, TrainingData

DEV_SHARE = 0.15
MODEL_LABELLED_DEV = (
    "the boxes are model-labelled, those of the dev photos too, so mAP says how well this model agrees with the one "
    "that drew them"
)


def training_data(
    dataset: Dataset, recipe: Recipe, teacher_folder: Path | None, distil: bool, keep_order: bool = False
) -> TrainingData:
    """With `keep_order`, the classes stay as the data has them, whatever bundle the run starts from."""
    if teacher_folder:
        if recipe.network != "classifier":
            raise InputError(
                "--teacher is for classifiers; give a detector the manifest from `host prelabel` as more DATA"
            )
        dataset = with_teacher(dataset, teacher_folder)
    parent = _parent(recipe.weights)
    ordered = dataset if keep_order or parent is None else _in_order_of(parent, dataset)
    ordered, measures_model_labels = _with_dev_split(ordered)
    train, dev = _splits(ordered, recipe)
    wanted = distil and recipe.network == "classifier" and (teacher_folder or any(s.teacher_logits_file for s in train))
    teacher = None
    if wanted:
        rows = _teacher(_splits(dataset, recipe)[0], len(dataset.labels))
        teacher = _reordered(rows, dataset.labels, ordered.labels)
    learnt = {class_id for sample in train for class_id in sample.class_ids}
    absent = [name for at, name in enumerate(ordered.names) if at not in learnt and not means_background(name)]
    notes = [
        f"there is no photo to train on of {some_of(absent)}, so the model will not know them, though each keeps its "
        "class id. Add their photos, or leave them out with --labels"
    ] * bool(absent)
    held_out = ordered.split("board_acceptance").samples
    notes += [MODEL_LABELLED_DEV] * measures_model_labels
    return TrainingData(ordered.labels, train, dev, teacher, held_out, parent, notes, measures_model_labels)


def _with_dev_split(dataset: Dataset) -> tuple[Dataset, bool]:
    """Where a model drew every box, the last photos of each class are held out, for want of better. Says if so."""
    boxed = [sample for sample in dataset.samples if sample.class_ids]
    if not boxed or not all(sample.model_labelled for sample in boxed):
        return dataset, False
    by_class = defaultdict(list)
    for sample in sorted(boxed, key=lambda sample: (sample.group, sample.image)):
        by_class[sample.class_ids[0]].append(sample.image)
    held = {image for own in by_class.values() for image in own[len(own) - math.ceil(DEV_SHARE * (len(own) - 1)) :]}
    samples = (replace(s, split="dev", model_labelled=False) if s.image in held else s for s in dataset.samples)
    return dataset.having(samples), True


def _parent(weights: str | None) -> Bundle | None:
    """The bundle that --weights names, or whose file it names."""
    path = Path(weights or "")
    folder = path if path.is_dir() else path.parent
    is_member = path.is_dir() or path.name in (MANIFEST_NAME, "model.onnx", "checkpoint.pt")
    return load_bundle(folder) if weights and is_member and (folder / MANIFEST_NAME).is_file() else None


def _in_order_of(parent: Bundle, dataset: Dataset) -> Dataset:
    """The parent's classes keep their ids, and new ones follow. Data that shares no class with it is another job."""
    old = parent.manifest.labels
    new = [label for label in dataset.labels if _id_among(old, label) is None]
    if len(new) == len(dataset.labels) or not dataset.named or parent.manifest.task != dataset.task:
        return dataset
    labels = [*old, *new]
    # A classifier's task puts the background last by itself.
    if labels[-1] == BACKGROUND and dataset.task == "classifier":
        labels.pop()
    for label in dataset.labels:
        if label.zh and (at := _id_among(labels, label)) is not None and not labels[at].zh:
            labels[at] = Label(labels[at].en, label.zh)
    return relabel(dataset, labels)


def _id_among(labels: Sequence[Label], label: Label) -> int | None:
    ids = {name_key(name): at for at, other in enumerate(labels) for name in (other.zh, other.en) if name}
    return ids.get(name_key(label.en))


def _splits(dataset: Dataset, recipe: Recipe) -> tuple[Sequence[Sample], Sequence[Sample]]:
    train, dev = dataset.split("train").samples, dataset.split("dev").samples
    if recipe.overfit:
        train = dev = _spread_over_classes(train)[: recipe.overfit]
    for name, samples in (("train", train), ("dev", dev)):
        if not any(sample.class_ids for sample in samples):
            raise InputError(
                f"the {name} split has no photo of any class; add photos, or split the data with `host data`"
            )
    return train, dev


def _reordered(rows: TeacherRows, old: Sequence[Label], new: Sequence[Label]) -> TeacherRows:
    moves = np.array([[_id_among(new, label) == at for at in range(len(new))] for label in old], np.float32)
    return rows if old == new else replace(rows, logits=rows.logits @ moves, masks=rows.masks @ moves > 0)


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
