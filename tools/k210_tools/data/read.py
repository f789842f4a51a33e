"""Reading a data set in whichever format it has."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from k210_host.base.errors import InputError
from k210_host.base.files import read_bytes
from k210_host.base.label_names import means_background
from k210_host.base.limits import MAX_ANNOTATION_BYTES
from k210_host.bundle.labels import check_labels
from k210_host.bundle.manifest import Label
from k210_host.vision.images import files_under, find_images, is_photo
from k210_tools.data.coco import read_coco
from k210_tools.data.dataset import Dataset, Sample, some_of
from k210_tools.data.folders import passed_over, read_class_folders
from k210_tools.data.frozen import INDEX_NAME, is_frozen, load_frozen
from k210_tools.data.jsonl import read_jsonl
from k210_tools.data.layout import Remap, place_of, plain_path, unannotated
from k210_tools.data.relabel import merge, relabel
from k210_tools.data.voc import read_voc
from k210_tools.data.yolo import SETTINGS_SUFFIXES, label_file, read_yolo, read_yolo_settings


def read_dataset(path: Path, labels: Sequence[Label] | None = None, remap: Remap = ()) -> Dataset:
    """A frozen folder, class folders, Pascal VOC, YOLO, COCO, JSONL manifests, or just photos.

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


def read_negatives(source: Path, remap: Remap = ()) -> Dataset:
    """Every photo as a negative, whatever its folder is called."""
    dataset = read_dataset(source, remap=remap)
    samples = (
        Sample(sample.image, negative=True, split=sample.split, group=sample.group) for sample in dataset.samples
    )
    return Dataset((), tuple(samples), dataset.notes, named=False)


def _read(path: Path, remap: Remap, labels: Sequence[Label] | None) -> Dataset:
    suffix = path.suffix.lower()
    if path.name == INDEX_NAME and is_frozen(path.parent):
        return load_frozen(path.parent, remap)
    if path.is_dir():
        return load_frozen(path, remap) if is_frozen(path) else _read_folder(path, remap, labels)
    if suffix in (".jsonl", ".ndjson"):
        return _read_manifests([path], remap)
    if suffix == ".json":
        return read_coco(path, path.parent, remap)
    if suffix in SETTINGS_SUFFIXES:
        return read_yolo_settings(path, remap)
    if path.is_file() and not is_photo(path):
        raise InputError(f"{path} is not a data set; give a folder, a .jsonl manifest, a COCO .json or a data.yaml")
    return Dataset((), tuple(map(Sample, find_images(path))))


def _read_folder(root: Path, remap: Remap, labels: Sequence[Label] | None) -> Dataset:
    files = files_under(root)
    # A frozen folder kept among the photos describes them; it is not another source.
    frozen = {file.parent for file in files if file.name == INDEX_NAME and is_frozen(file.parent)}
    photos = list(filter(is_photo, files))

    def having(*suffixes: str, word: bytes) -> Iterator[Path]:
        named = (file for file in files if file.suffix.lower() in suffixes and file.parent not in frozen)
        return (file for file in named if _mentions(file, word))

    def is_above_all(folder: Path) -> bool:
        return folder == root or all(folder in photo.parents for photo in photos)

    if manifests := [file for file in having(".jsonl", word=b'"image"') if root in file.parents[:2]]:
        return _with_unlisted(_read_manifests(manifests, remap), photos, root)
    if settings := [file for file in having(*SETTINGS_SUFFIXES, word=b"names") if is_above_all(file.parent)]:
        return read_yolo_settings(min(settings, key=lambda file: file.stem != "data"), remap)
    if any(having(".xml", word=b"<annotation")):
        return read_voc(root, photos, [file for file in files if file.suffix.lower() == ".xml"])
    # COCO's keypoint files repeat the boxes of its instance files.
    if coco_files := [file for file in having(".json", word=b'"categories"') if "keypoints" not in file.name]:
        return _with_unlisted(merge([read_coco(file, root, remap) for file in coco_files]), photos, root)
    if any(map(label_file, photos)):
        return read_yolo(root, photos, remap)
    if labelme := next(having(".json", word=b'"shapes"'), None):
        raise InputError(f"{labelme} is a LabelMe file, which is not read; export the set as VOC, YOLO or COCO")
    if empty := [file for file in having(".xml", ".json", ".jsonl", word=b"") if not file.stat().st_size]:
        raise InputError(f"{empty[0]} is empty; export the annotations again, or remove it")
    dataset = _read_by_folder_names(root, photos, labels)
    return dataset.having(dataset.samples, passed_over(root, (f for f in files if f.parent not in frozen)))


def _read_by_folder_names(root: Path, photos: list[Path], labels: Sequence[Label] | None) -> Dataset:
    dataset = read_class_folders(root, photos, labels or ())
    if labels is None:
        classes = [label for label in dataset.labels if not means_background(label.en)]
        return replace(relabel(dataset, classes), named=dataset.named)
    if not any(place_of(folder, root).folders for folder in {photo.parent for photo in photos}):
        # A folder of loose photos is a class only if its name is one.
        dataset = relabel(dataset, labels)
        if dataset.other_classes:
            return Dataset((), tuple(replace(sample, negative=False) for sample in dataset.samples))
    return dataset


def _with_unlisted(dataset: Dataset, photos: list[Path], root: Path) -> Dataset:
    listed = {sample.image for sample in dataset.samples}
    negatives, notes = unannotated((photo for photo in photos if photo not in listed), root)
    return dataset.having([*dataset.samples, *negatives], notes)


def _read_manifests(files: list[Path], remap: Remap) -> Dataset:
    dataset = read_jsonl(files, remap)
    # Path.is_file raises on an overlong name.
    present = {sample.image for sample in dataset.samples if os.path.isfile(sample.image)}  # noqa: PTH113
    if dataset.samples and not present:
        first = dataset.samples[0].image
        raise InputError(f"no photo in {files[0]} exists, such as {first}; point its root here with --remap OLD=NEW")
    missing = [f"left out {sample.image}: it is missing" for sample in dataset.samples if sample.image not in present]
    # Outside a frozen folder nothing vouches for a row's hash.
    return dataset.having(
        (replace(sample, sha256="") for sample in dataset.samples if sample.image in present), missing
    )


def _mentions(file: Path, word: bytes) -> bool:
    # Dropping zero bytes lets the word be found in UTF-16 too.
    return word in read_bytes(file, MAX_ANNOTATION_BYTES).replace(b"\0", b"").lower()
