"""Reading a data set in whichever format it has."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from k210_host.base.errors import InputError
from k210_host.bundle.labels import check_labels
from k210_host.bundle.manifest import Label
from k210_host.vision.images import find_images, is_photo
from k210_tools.data.box_list import BOX_LINE, read_box_lists
from k210_tools.data.coco import read_coco
from k210_tools.data.dataset import SPLITS, Dataset, Sample, some_of
from k210_tools.data.frozen import INDEX_NAME, is_frozen, load_frozen
from k210_tools.data.jsonl import read_jsonl
from k210_tools.data.layout import Remap, plain_path
from k210_tools.data.relabel import merge, relabel
from k210_tools.data.survey import (
    data_files,
    mentions,
    read_folder,
    read_manifests,
)
from k210_tools.data.yolo import SETTINGS_SUFFIXES, read_yolo_settings


def read_dataset(path: Path, labels: Sequence[Label] | None = None, remap: Remap = ()) -> Dataset:
    """A frozen folder, class folders, Pascal VOC, LabelMe, YOLO, COCO, box lists, JSONL manifests, or just photos.

    With `labels`, class ids follow their order. Samples keep the split that the source gives them, if any.
    """
    dataset = _read(plain_path(path), remap, labels)
    if not dataset.samples:
        causes = f": {some_of(dataset.notes, 3)}" if dataset.notes else ""
        raise InputError(f"{path} holds no usable photos{causes}")
    try:
        if dataset.labels:
            check_labels(dataset.labels)
        return dataset if labels is None else relabel(dataset, labels)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def read_afresh(path: Path, labels: Sequence[Label] | None = None, remap: Remap = ()) -> Dataset:
    """The same, but a folder that was frozen among its photos is read as it is now. Its classes keep their ids."""
    folder = plain_path(path)
    if not is_frozen(folder):
        return read_dataset(path, labels, remap)
    before = read_jsonl([folder / f"{split}.jsonl" for split in SPLITS], remap)
    if not any(folder in sample.image.parents for sample in before.samples):
        return read_dataset(path, labels, remap)
    now, splits = read_folder(folder, remap, labels), {sample.image: sample.split for sample in before.samples}
    now = now.having(replace(sample, split=sample.split or splits.get(sample.image)) for sample in now.samples)
    dataset = merge([before.having(sample for sample in before.samples if folder not in sample.image.parents), now])
    used = {class_id for sample in dataset.samples for class_id in sample.class_ids}
    kept = [label for class_id, label in enumerate(dataset.labels) if class_id in used or dataset.task == "detector"]
    return relabel(dataset, labels or kept)


def read_negatives(source: Path, remap: Remap = ()) -> Dataset:
    """Every photo as a negative, whatever its folder is called."""
    dataset = read_dataset(source, remap=remap)
    samples = (
        Sample(sample.image, negative=True, split=sample.split, group=sample.group) for sample in dataset.samples
    )
    return Dataset((), tuple(samples), dataset.notes, named=False)


def _read(path: Path, remap: Remap, labels: Sequence[Label] | None) -> Dataset:
    suffix = path.suffix.lower()
    if is_frozen(folder := path.parent if path.name == INDEX_NAME else path):
        dataset = load_frozen(folder, remap)
        added = _added_photos(dataset, folder)
        return dataset.having(
            dataset.samples, [f"{folder} was frozen without {some_of(added)}; `host data` takes them in"] * bool(added)
        )
    if path.is_dir():
        return read_folder(path, remap, labels)
    if suffix in (".jsonl", ".ndjson"):
        return read_manifests([path], remap)
    if suffix == ".json":
        return read_coco(path, path.parent, remap)
    if suffix in SETTINGS_SUFFIXES:
        return read_yolo_settings(path, remap)
    if suffix == ".txt" and mentions(path, BOX_LINE):
        return read_box_lists([path], path.parent, remap)
    if path.is_file() and not is_photo(path):
        raise InputError(f"{path} is not a data set; give a folder, a .jsonl manifest, a COCO .json or a data.yaml")
    return Dataset((), tuple(map(Sample, find_images(path))))


def _added_photos(frozen: Dataset, folder: Path) -> list[Path]:
    listed = {sample.image for sample in frozen.samples}
    frozen_at = (folder / INDEX_NAME).stat().st_mtime
    photos = (file for file in data_files(folder) if is_photo(file) and file not in listed)
    # One that was there already was left out for a reason, which the index holds.
    return [photo for photo in photos if max((stat := photo.stat()).st_mtime, stat.st_ctime) > frozen_at]
