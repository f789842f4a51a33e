"""Boxes for photos, from the item finder or from a detector, in a manifest that says a model drew them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np

from k210_host.base.cores import try_on_cores
from k210_host.base.errors import InputError
from k210_host.base.files import refuse_overwrite, write_atomically
from k210_host.bundle.manifest import Finder, Label
from k210_host.bundle.store import load_bundle
from k210_host.demo import BUNDLE_FOLDER
from k210_host.demo.scenes import SIDE_PX
from k210_host.inference.items import ItemFinder
from k210_host.inference.loading import Given, load_model
from k210_host.kmodel.simulator import Simulator
from k210_host.vision.boxes import Detections
from k210_host.vision.images import find_images
from k210_host.vision.preprocess import preprocess
from k210_tools.data.annotations import box_between
from k210_tools.data.dataset import Dataset, LabelledBox, Sample, some_of
from k210_tools.data.jsonl import encode_jsonl
from k210_tools.data.layout import group_in
from k210_tools.data.read import read_dataset
from k210_tools.data.relabel import relabel
from k210_tools.evaluate.running import Progress, run_model

_SMALLEST_SIDE = 1e-3


def prelabel(
    model: Path | None,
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
    found = (
        _detected(model, photos, Given(threshold=threshold, nms=nms), on_photo)
        if model
        else _found(photos, threshold, on_photo)
    )
    dataset = _with_boxes(found, labels)
    write_atomically(output, encode_jsonl(dataset.samples, dataset))
    return dataset


def _found(photos: Path, threshold: float | None, on_photo: Progress | None) -> Dataset:
    """The finder knows no classes, so each photo's folder names its items."""
    dataset, demo = read_dataset(photos), load_bundle(BUNDLE_FOLDER)
    if dataset.task != "classifier":
        raise InputError(f"the finder's boxes are named by their folders, so {photos} needs a folder for each food")
    assert demo.manifest.finder and demo.finder_path
    settings = demo.manifest.finder if threshold is None else Finder(0, float(np.clip(threshold, 0.01, 0.99)))
    finder, size = ItemFinder(Simulator(demo.finder_path), settings), (SIDE_PX, SIDE_PX)

    def boxed(sample: Sample) -> Sample:
        if sample.class_id is None:
            return sample
        boxes = np.reshape(finder.boxes(preprocess(sample.image, *size, fit="stretch")), (-1, 4)) / np.tile(size, 2)
        named = (box_between((x, y, x + w, y + h), sample.class_id, "the finder") for x, y, w, h in boxes.tolist())
        return replace(sample, class_id=None, boxes=tuple(named), model_labelled=True)

    samples, notes = [], []
    for done, result in enumerate(try_on_cores(boxed, dataset.samples), 1):
        if isinstance(result, InputError):
            notes.append(f"left out: {result}")
        else:
            samples.append(result)
        if on_photo:
            on_photo(done, len(dataset.samples))
    return dataset.having(samples, notes)


def _detected(model: Path, photos: Path, given: Given, on_photo: Progress | None) -> Dataset:
    teacher = load_model(model, given)
    if teacher.manifest.detection is None:
        raise InputError(f"{model} is a classifier; leave out --model, and the item finder draws the boxes")
    best = "fp32" if "fp32" in teacher.networks else "int8"
    teacher = replace(teacher, networks={name: net for name, net in teacher.networks.items() if name == best})
    unlabelled = (Sample(photo.absolute(), split="train", group=group_in(photo)) for photo in find_images(photos))
    run = run_model(teacher, Dataset(teacher.manifest.labels, tuple(unlabelled)), on_photo=on_photo)
    [predictions] = run.predictions.values()
    samples = [
        replace(sample, boxes=_boxes(cast(Detections, found), teacher.manifest.thresholds.score), model_labelled=True)
        for sample, found in zip(run.dataset.samples, predictions, strict=True)
    ]
    return run.dataset.having(samples)


def _boxes(found: Detections, threshold: float) -> tuple[LabelledBox, ...]:
    sides = found.corners_px[:, 2:] - found.corners_px[:, :2]
    kept = found.select((found.scores > threshold) & (sides.min(axis=1) >= _SMALLEST_SIDE))
    rows = zip(kept.corners_px.tolist(), kept.class_ids.tolist(), strict=True)
    return tuple(box_between(corners, class_id, "the teacher") for corners, class_id in rows)


def _with_boxes(dataset: Dataset, labels: Sequence[Label] | None) -> Dataset:
    """A photo in which the teacher saw nothing is left out: as a negative, it would teach the teacher's misses."""
    seen = sorted({class_id for sample in dataset.samples for class_id in sample.class_ids})
    dataset = relabel(dataset, labels or [dataset.labels[class_id] for class_id in seen])
    kept = [sample for sample in dataset.samples if sample.boxes or not sample.model_labelled]
    notes = [f"left out {s.image}: no box was found" for s in dataset.samples if s.model_labelled and not s.boxes]
    if dataset.other_classes:
        notes.append(f"left out boxes of classes that are not in the labels: {some_of(dataset.other_classes, 80)}")
    if dataset.task != "detector":
        raise InputError(f"the teacher labelled no photo, so nothing was written: {notes[-1]}")
    return dataset.having(kept, notes)
