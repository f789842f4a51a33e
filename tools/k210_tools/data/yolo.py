"""YOLO txt: one line for each box, in Ultralytics', Roboflow's or Darknet's layout."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml

from k210_host.base.errors import InputError
from k210_host.base.files import read_text
from k210_host.bundle.labels import numbered_labels
from k210_host.bundle.manifest import Label
from k210_host.vision.images import files_under, is_photo
from k210_tools.data.annotations import box_around, box_between, class_number, number
from k210_tools.data.dataset import Dataset, LabelledBox, Sample, Split, some_of
from k210_tools.data.layout import Remap, group_in, labels_beside, lines_of, locate, place_of, split_named

SETTINGS_SUFFIXES = (".yaml", ".yml")
_FIELDS_WITH_SCORE = 6


def label_file(photo: Path) -> Path | None:
    """Under `labels` where the photo is under `images`, or else beside it."""
    parts = photo.parent.parts
    places = [i for i, part in enumerate(parts) if part.lower() in ("images", "jpegimages")]
    folders = [Path(*parts[:i], name, *parts[i + 1 :]) for i in places[-1:] for name in ("labels", "Labels")]
    files = (folder / f"{photo.stem}{suffix}" for folder in [*folders, photo.parent] for suffix in (".txt", ".TXT"))
    return next(filter(Path.is_file, files), None)


def read_yolo_settings(settings_file: Path, remap: Remap) -> Dataset:
    """The photos that a data.yaml lists."""
    settings = _settings(settings_file)
    folder = settings_file.parent
    bases = [locate(str(settings.get("path") or "."), [folder], remap), folder]
    splits: dict[Path, Split | None] = {}
    notes = []
    for key in ("train", "val", "valid", "test"):
        entries = settings.get(key) or []
        for entry in entries if isinstance(entries, list) else [entries]:
            listed = locate(str(entry), bases, remap)
            if not os.path.exists(listed):  # noqa: PTH110 (Path.exists raises on an overlong name)
                notes.append(f"left out the {key} split of {settings_file}: {entry} is missing")
                continue
            # Small sets list the training photos again under val; they stay training photos.
            splits = dict.fromkeys(_listed_photos(listed, bases, remap), split_named(key)) | splits
    if not splits:
        return read_yolo(folder, list(filter(is_photo, files_under(folder))), remap)
    dataset = _read(dict(sorted(splits.items())), _names(settings, settings_file))
    return dataset.having(dataset.samples, notes)


def read_yolo(root: Path, photos: Sequence[Path], remap: Remap) -> Dataset:
    """A folder with no data.yaml of its own, such as one split of an export."""
    splits = {photo: place_of(photo.parent, root).split for photo in photos}
    for listing in sorted(root.glob("*.txt")):
        if split := split_named(listing.stem):
            splits |= {photo: split for photo in _listed_photos(listing, [root], remap) if photo in splits}
    above = (folder / name for folder in [root, *root.parents[:2]] for name in ("data.yaml", "dataset.yaml"))
    if settings_file := next(filter(Path.is_file, above), None):
        return _read(splits, _names(_settings(settings_file), settings_file))
    label_folders = dict.fromkeys(file.parent for file in map(label_file, photos) if file)
    return _read(splits, labels_beside(root, *label_folders, *([root.parent] if split_named(root.name) else [])))


def _read(splits: dict[Path, Split | None], labels: tuple[Label, ...] | None) -> Dataset:
    samples, notes, bare = [], [], []
    files = {photo: label_file(photo) for photo in splits}
    for photo, file in files.items():
        try:
            rows = list(_rows(file, labels)) if file else []
        except InputError as error:
            notes.append(f"left out {error}")
            continue
        if not file:
            bare.append(photo)
        boxes, predicted = tuple(box for box, _ in rows), any(scored for _, scored in rows)
        samples.append(Sample(photo, None, boxes, not boxes, splits[photo], group_in(photo), model_labelled=predicted))
    if bare:
        notes.append(f"photos with no label file count as negatives, as is usual in YOLO: {some_of(bare)}")
    if orphans := _orphans(set(filter(None, files.values()))):
        notes.append(f"left out, since their photos are missing or not listed: {some_of(orphans)}")
    count = max((class_id + 1 for sample in samples for class_id in sample.class_ids), default=0)
    return Dataset(labels or numbered_labels(count), tuple(samples), tuple(notes), named=labels is not None)


def _orphans(used: set[Path]) -> list[Path]:
    folders = {file.parent for file in used if "labels" in map(str.lower, file.parts[-3:-1])}
    files = (file for folder in sorted(folders) for file in files_under(folder) if file.parent == folder)
    return [file for file in files if file.suffix == ".txt" and file not in used and file.stem != "classes"]


def _rows(file: Path, labels: tuple[Label, ...] | None) -> Iterator[tuple[LabelledBox, bool]]:
    """Each box, and whether it carries a score, as a model's saved predictions do."""
    for line_number, line in lines_of(file):
        if line.startswith("#"):
            continue
        where = f"{file}, line {line_number}"
        fields = re.split(r"[,;]?\s+|;", line)
        values = [number(field, where) for field in (fields if len(fields) > 1 else line.split(","))]
        class_id = class_number(values[0], where)
        if labels and class_id >= len(labels):
            raise InputError(f"{where}: class {class_id} is past the {len(labels)} class names")
        if len(values) in (5, _FIELDS_WITH_SCORE):
            yield box_around(values[1:5], class_id, where), len(values) == _FIELDS_WITH_SCORE
        elif len(values) > 5 and len(values) % 2 and max(values[1:]) < 2:
            xs, ys = values[1::2], values[2::2]
            yield box_between((min(xs), min(ys), max(xs), max(ys)), class_id, where), False
        else:
            raise InputError(f"{where}: expected `class cx cy w h` or a polygon, but found {len(values)} numbers")


def _listed_photos(listed: Path, bases: list[Path], remap: Remap) -> list[Path]:
    if listed.is_dir():
        return list(filter(is_photo, files_under(listed)))
    lines = (line for _, line in lines_of(listed) if is_photo(Path(PureWindowsPath(line).name)))
    return [locate(line, [listed.parent, *bases], remap) for line in lines]


def _settings(file: Path) -> dict[str, Any]:
    try:
        # BaseLoader leaves every value as text, where others would turn a class named "no" into False.
        settings = yaml.load(read_text(file), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{file} is not valid YAML: {error}") from error
    if not isinstance(settings, dict) or not isinstance(settings.get("names"), list | dict):
        raise InputError(f"{file} has no `names` list, so it does not describe a YOLO data set")
    return settings


def _names(settings: dict[str, Any], file: Path) -> tuple[Label, ...]:
    names = settings["names"]
    if isinstance(names, dict):
        names = [names.get(str(class_id)) for class_id in range(len(names))]
    if not all(isinstance(name, str) and name for name in names):
        raise InputError(f"{file}: `names` must give a name to every class from 0 up, with no gap")
    if str(settings.get("nc", len(names))) != str(len(names)):
        raise InputError(f"{file}: nc is {settings['nc']}, but there are {len(names)} names")
    return tuple(map(Label, names))
