"""Putting data from different sources into one class order."""

import difflib
from collections.abc import Sequence
from dataclasses import replace

from k210_host.base.errors import InputError
from k210_host.base.label_names import means_background, name_key
from k210_host.bundle.manifest import Label
from k210_tools.data.dataset import Dataset, Sample, some_of

_LIKELY_MISSPELLING = 0.85


def relabel(dataset: Dataset, labels: Sequence[Label]) -> Dataset:
    """Match classes by name, or by number where the source has no names.

    A photo of a class outside `labels` becomes a negative, and `other_classes` lists the class.
    """
    new_ids = _match(dataset, labels)
    used = {class_id for sample in dataset.samples for class_id in sample.class_ids}
    unmatched = [name for old, name in enumerate(dataset.names) if old in used and new_ids[old] is None]
    others = [name for name in unmatched if not means_background(name)]
    _refuse_misspellings(others, [label.en for new, label in enumerate(labels) if new not in new_ids])
    # A teacher's logits are in the source's class order, and are wrong in any other.
    reordered = any(new_ids[old] != old for old in used)
    samples = tuple(_relabelled(sample, new_ids, reordered) for sample in dataset.samples)
    notes = list(dataset.notes)
    if reordered and any(sample.teacher_valid for sample in dataset.samples):
        notes.append("the class order has changed, so the manifest's teacher logits are no longer marked valid")
    return Dataset(tuple(labels), samples, tuple(notes), other_classes=(*dataset.other_classes, *others))


def merge(datasets: Sequence[Dataset]) -> Dataset:
    """The first source's classes keep their ids, and new ones follow. Folders such as `unknown` become negatives."""
    labels: dict[str, Label] = {}
    for dataset in datasets:
        if dataset.named:
            labels |= {key: label for label in dataset.labels if (key := name_key(label.en)) not in labels}
    longest = max((dataset.labels for dataset in datasets), key=len)
    order = tuple(labels.values()) or longest
    parts = [relabel(dataset, order) for dataset in datasets]
    samples = tuple(sample for part in parts for sample in part.samples)
    return Dataset(order, samples, tuple(note for part in parts for note in part.notes), named=bool(labels))


def _match(dataset: Dataset, labels: Sequence[Label]) -> list[int | None]:
    by_name = {label.en: new for new, label in enumerate(labels)}
    by_key = {name_key(name): new for new, label in enumerate(labels) for name in (label.zh, label.en) if name}
    matches = [by_name.get(name, by_key.get(name_key(name))) for name in dataset.names]
    if dataset.named or None not in matches:
        return matches
    if len(dataset.labels) > len(labels):
        raise InputError(f"the data has class id {len(dataset.labels) - 1}, but there are only {len(labels)} labels")
    return list(range(len(dataset.labels)))


def _refuse_misspellings(others: list[str], absent: list[str]) -> None:
    for name in others:
        if close := difflib.get_close_matches(name, absent, 1, _LIKELY_MISSPELLING):
            raise InputError(
                f"the data has a class {name!r} and no {close[0]!r}, and the labels have only the second; "
                f"if they are the same, spell them alike (classes not in the labels: {some_of(others)})"
            )


def _relabelled(sample: Sample, new_ids: list[int | None], reordered: bool) -> Sample:
    class_id = None if sample.class_id is None else new_ids[sample.class_id]
    boxes = tuple(box._replace(class_id=new) for box in sample.boxes if (new := new_ids[box.class_id]) is not None)
    negative = sample.labelled and class_id is None and not boxes
    valid = sample.teacher_valid and not reordered
    return replace(sample, class_id=class_id, boxes=boxes, negative=negative, teacher_valid=valid)
