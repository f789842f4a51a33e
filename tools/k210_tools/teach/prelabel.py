"""Boxes for unlabelled photos from a detector, in a manifest that says a model drew them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

from k210_host.base.errors import InputError
from k210_host.base.files import refuse_overwrite, write_atomically
from k210_host.bundle.manifest import Label
from k210_host.inference.loading import Given, load_model
from k210_host.vision.boxes import Detections
from k210_host.vision.images import find_images
from k210_tools.data.annotations import box_between
from k210_tools.data.dataset import Dataset, LabelledBox, Sample, some_of
from k210_tools.data.jsonl import encode_jsonl
from k210_tools.data.layout import group_in
from k210_tools.data.relabel import relabel
from k210_tools.evaluate.running import Progress, run_model

_SMALLEST_SIDE = 1e-3


def prelabel(
    model: Path,
    photos: Path,
    output: Path,
    *,
    labels: Sequence[Label] | None = None,
    threshold: float | None = None,
    nms: float | None = None,
    force: bool = False,
    on_photo: Progress | None = None,
) -> Dataset:
    """Write `output`, a JSONL manifest. Its classes are `labels`, or else those that the teacher found."""
    if output.suffix.lower() != ".jsonl":
        raise InputError(f"{output} will be a manifest, so its name must end in .jsonl")
    refuse_overwrite(output, force)
    teacher = load_model(model, Given(threshold=threshold, nms=nms))
    if teacher.manifest.detection is None:
        raise InputError(f"{model} is a classifier; only a detector can draw boxes")
    best = "fp32" if "fp32" in teacher.networks else "int8"
    teacher = replace(teacher, networks={name: net for name, net in teacher.networks.items() if name == best})
    unlabelled = (Sample(photo.absolute(), split="train", group=group_in(photo)) for photo in find_images(photos))
    run = run_model(teacher, Dataset(teacher.manifest.labels, tuple(unlabelled)), on_photo=on_photo)
    [predictions] = run.predictions.values()
    samples = [
        replace(sample, boxes=_boxes(cast(Detections, found), teacher.manifest.thresholds.score), model_labelled=True)
        for sample, found in zip(run.dataset.samples, predictions, strict=True)
    ]
    dataset = _with_boxes(run.dataset.having(samples), labels)
    write_atomically(output, encode_jsonl(dataset.samples, dataset))
    return dataset


def _boxes(found: Detections, threshold: float) -> tuple[LabelledBox, ...]:
    sides = found.corners_px[:, 2:] - found.corners_px[:, :2]
    kept = found.select((found.scores > threshold) & (sides.min(axis=1) >= _SMALLEST_SIDE))
    rows = zip(kept.corners_px.tolist(), kept.class_ids.tolist(), strict=True)
    return tuple(box_between(corners, class_id, "the teacher") for corners, class_id in rows)


def _with_boxes(dataset: Dataset, labels: Sequence[Label] | None) -> Dataset:
    """A photo in which the teacher saw nothing is left out: as a negative, it would teach the teacher's misses."""
    seen = sorted({class_id for sample in dataset.samples for class_id in sample.class_ids})
    dataset = relabel(dataset, labels or [dataset.labels[class_id] for class_id in seen])
    notes = [f"left out {sample.image}: the teacher found no box" for sample in dataset.samples if not sample.boxes]
    if dataset.other_classes:
        notes.append(f"left out boxes of classes that are not in the labels: {some_of(dataset.other_classes, 80)}")
    if dataset.task != "detector":
        raise InputError(f"the teacher labelled no photo, so nothing was written: {notes[-1]}")
    return dataset.having((sample for sample in dataset.samples if sample.boxes), notes)
