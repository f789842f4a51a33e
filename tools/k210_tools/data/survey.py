"""Surveys a folder: which formats it holds, whether they agree, and what none of them accounts for."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from k210_host.base.errors import InputError
from k210_host.base.files import read_bytes
from k210_host.base.label_names import means_background, name_key
from k210_host.base.limits import MAX_ANNOTATION_BYTES
from k210_host.bundle.manifest import Label
from k210_host.vision.images import files_under, is_photo
from k210_tools.data.box_list import BOX_LINE, read_box_lists
from k210_tools.data.coco import read_coco
from k210_tools.data.dataset import Dataset, Sample, some_of
from k210_tools.data.drawings import read_drawings
from k210_tools.data.edge_impulse import LISTINGS, read_edge_impulse
from k210_tools.data.folders import passed_over, read_class_folders
from k210_tools.data.frozen import FILE_NAMES, INDEX_NAME, is_frozen
from k210_tools.data.jsonl import read_jsonl
from k210_tools.data.layout import Remap, is_class_list, place_of, split_in, unannotated
from k210_tools.data.relabel import merge, relabel
from k210_tools.data.yolo import SETTINGS_SUFFIXES, are_yolo_labels, label_files, read_yolo, read_yolo_settings

_ANNOTATION_SUFFIXES = (".xml", ".json", ".jsonl", ".txt", ".csv", ".tsv", ".xlsx", ".tfrecord", ".record", ".odgt")
_ABOUT_THE_SET = re.compile(r"readme|licen[cs]e|notes\.json", re.IGNORECASE)
_LEFT_OUT = re.compile(r"left out (.+?\.\w{3,4})[:,]", re.IGNORECASE)
_STRAY_ONE_IN = 10
_OUR_FILES = {
    "eval.json": ("eval.html", "confusion.png", "thresholds.png"),
    "experiment.json": ("curves.png", "curves.csv", "checkpoint.pt"),
    "bundle.toml": ("model.kmodel", "model.onnx", "known_images.txt"),
    "board.json": ("lcd.png", "lcd.txt", "flash.bin"),
}


def read_folder(root: Path, remap: Remap, labels: Sequence[Label] | None) -> Dataset:
    files = data_files(root)
    photos = list(filter(is_photo, files))
    parts, read = _read_annotations(root, files, photos, remap)
    dataset = _combined(parts) if parts else None
    is_listed = any(file.suffix.lower() in (".jsonl", ".labels", *SETTINGS_SUFFIXES) for file in read)
    if dataset and (is_listed or not _are_few_among_classes(max(len(dataset.samples), len(read)), photos, root)):
        return _with_unlisted(dataset.having(dataset.samples, _unread(files, read)), photos, root)
    if empty := [
        file for file in files if file.suffix.lower() in (".xml", ".json", ".jsonl") and not file.stat().st_size
    ]:
        raise InputError(f"{empty[0]} is empty; export the annotations again, or remove it")
    dataset = _read_by_folder_names(root, photos, labels)
    at_top = [file for file in files if file.parent == root]
    return dataset.having(dataset.samples, [*passed_over(root, files), *_unread(at_top, set())])


def data_files(root: Path) -> list[Path]:
    """Without what this tool wrote among them, which describes the photos and is not more of them."""
    files = files_under(root)
    ours = {
        file.parent / name for file in files if file.name in _OUR_FILES for name in (file.name, *_OUR_FILES[file.name])
    }
    kept = {
        file.parent / name
        for file in files
        if file.name == INDEX_NAME and is_frozen(file.parent)
        for name in (INDEX_NAME, *FILE_NAMES)
    }
    return [
        file
        for file in files
        if file not in ours and file not in kept and "k210-logs" not in file.parts[len(root.parts) :]
    ]


def _read_annotations(
    root: Path, files: list[Path], photos: list[Path], remap: Remap
) -> tuple[list[Dataset], set[Path]]:
    """What each format in the folder says, the surest first, and the files that said it."""
    others = [file for file in files if not is_photo(file)]

    def having(*suffixes: str, word: bytes | re.Pattern[bytes]) -> list[Path]:
        return [file for file in others if file.suffix.lower() in suffixes and mentions(file, word)]

    def is_above_all(folder: Path) -> bool:
        return folder == root or all(folder in photo.parents for photo in photos)

    manifests = [file for file in having(".jsonl", word=b'"image"') if root in file.parents[:2]]
    settings = [file for file in having(*SETTINGS_SUFFIXES, word=b"names") if is_above_all(file.parent)]
    xml = [file for file in others if file.suffix.lower() == ".xml"]
    drawings = (xml if any(mentions(file, b"<annotation") for file in xml) else []) + having(".json", word=b'"shapes"')
    coco = having(".json", word=b'"categories"')
    beside_photos = set(label_files(photos).values())
    box_lists = [file for file in others if file not in beside_photos and file.suffix.lower() == ".txt"]
    box_lists = [file for file in box_lists if mentions(file, BOX_LINE)]

    parts = [read_drawings(root, photos, drawings)] if drawings else []
    # COCO's keypoint files repeat the boxes of its instance files.
    if instances := [file for file in coco if "keypoints" not in file.name]:
        parts.append(merge([read_coco(file, root, remap) for file in instances]))
    if box_lists:
        parts.append(read_box_lists(box_lists, root, remap))
    if exports := [file for file in others if file.name.lower() in LISTINGS]:
        parts.append(read_edge_impulse(root, exports))
    first = [read_manifests(manifests, remap)] if manifests else []
    covered = {sample.image for part in first + parts for sample in part.samples}
    stems = {file.stem for file in others if file.suffix.lower() in (".xml", ".json")}

    def drawn(photo: Path) -> bool:
        return photo in covered or photo.stem in stems

    if settings:
        first.append(read_yolo_settings(min(settings, key=lambda file: file.stem != "data"), remap, drawn))
    elif are_yolo_labels(sorted(beside_photos)):
        parts.append(read_yolo(root, photos, remap, drawn))
    else:
        beside_photos = set()
    return first + parts, {*manifests, *settings, *drawings, *coco, *box_lists, *exports, *beside_photos}


def _combined(parts: list[Dataset]) -> Dataset:
    """A set often carries its boxes in two formats. Each is held against the first, and may add other photos."""
    dataset, *others = parts
    for other in others:
        have = {sample.image: sample for sample in dataset.samples}
        new = [sample for sample in other.samples if sample.image not in have]
        both = [(have[sample.image], sample) for sample in other.samples if sample.image in have]
        by_name = dataset.named and other.named
        differing = {
            ours.image
            for ours, theirs in both
            if dataset.task == other.task and _contents(ours, dataset, by_name) != _contents(theirs, other, by_name)
        }
        notes = [f"left out {photo}: two annotation files disagree about what it shows" for photo in sorted(differing)]
        dataset = dataset.having((sample for sample in dataset.samples if sample.image not in differing), notes)
        if new and dataset.samples and not (by_name and dataset.task == other.task):
            photos = some_of([sample.image for sample in new])
            dataset = dataset.having(
                dataset.samples, [f"left out {photos}: their annotations are of another kind, or have no class names"]
            )
        elif new:
            dataset = merge([dataset, other.having(new)]) if dataset.samples else other.having(new, dataset.notes)
        else:
            dataset = dataset.having(dataset.samples, other.notes)
    return dataset


def _contents(sample: Sample, dataset: Dataset, by_name: bool) -> set[str | bool]:
    """Converters drop difficult boxes, so those do not count."""
    class_ids = [box.class_id for box in sample.boxes if not box.difficult] if sample.boxes else sample.class_ids
    return {name_key(dataset.labels[class_id].en) if by_name else True for class_id in class_ids}


def _are_few_among_classes(annotated: int, photos: list[Path], root: Path) -> bool:
    """A stray annotation file does not turn a classifier's folders into a detector's data."""
    classes = {place_of(folder, root).folders[:1] for folder in {photo.parent for photo in photos}} - {()}
    return len(classes) > 1 and annotated * _STRAY_ONE_IN <= len(photos)


def _unread(files: list[Path], read: set[Path]) -> list[str]:
    def explained(file: Path) -> bool:
        is_listing = file.suffix.lower() == ".txt" and (split_in(file) or "ImageSets" in file.parts)
        return bool(file in read or is_class_list(file) or is_listing or _ABOUT_THE_SET.match(file.name))

    unread = [file for file in files if file.suffix.lower() in _ANNOTATION_SUFFIXES and not explained(file)]
    return [f"not read, for belonging to no photo or being in no known format: {some_of(unread)}"] if unread else []


def _read_by_folder_names(root: Path, photos: list[Path], labels: Sequence[Label] | None) -> Dataset:
    dataset = read_class_folders(root, photos, labels or ())
    if labels is None:
        classes = [label for label in dataset.labels if not means_background(label.en)]
        return replace(relabel(dataset, classes), named=dataset.named)
    if not any(place_of(folder, root).folders for folder in {photo.parent for photo in photos}):
        # A folder of loose photos is a class only if its name is one.
        classes_found, dataset = dataset.labels, relabel(dataset, labels)
        if dataset.other_classes and len(classes_found) == 1:
            return Dataset((), tuple(replace(sample, negative=False) for sample in dataset.samples))
    return dataset


def _with_unlisted(dataset: Dataset, photos: list[Path], root: Path) -> Dataset:
    # A photo that was left out has been named already, perhaps through its annotation.
    named = {Path(match[1]) for note in dataset.notes if (match := _LEFT_OUT.match(note))}
    listed, faulty = (
        named | {sample.image for sample in dataset.samples},
        {file.stem for file in named if not is_photo(file)},
    )
    negatives, notes = unannotated((one for one in photos if one not in listed and one.stem not in faulty), root)
    return dataset.having([*dataset.samples, *negatives], notes)


def read_manifests(files: list[Path], remap: Remap) -> Dataset:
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


def mentions(file: Path, word: bytes | re.Pattern[bytes]) -> bool:
    # Dropping zero bytes lets the word be found in UTF-16 too.
    return bool(re.search(word, read_bytes(file, MAX_ANNOTATION_BYTES).replace(b"\0", b"").lower()))
