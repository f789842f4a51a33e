"""YOLO txt: one line for each box, in Ultralytics', Roboflow's or Darknet's layout."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache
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
from k210_tools.data.layout import (
    Remap,
    class_list_in,
    group_in,
    is_called,
    labels_of_ids,
    lines_of,
    locate,
    place_of,
    split_named,
    unannotated,
)
from k210_tools.data.relabel import merge

SETTINGS_SUFFIXES = (".yaml", ".yml")
_FIELDS_WITH_SCORE = 6

Drawn = Callable[[Path], bool]
"""Whether a photo has an annotation in another format."""


def _nowhere(_: Path) -> bool:
    return False


def label_files(photos: Iterable[Path]) -> dict[Path, Path]:
    """Of each photo that has one: under `labels` where the photo is under `images`, or else beside it."""
    folders_of = cache(_label_folders)
    found = {}
    for photo in photos:
        files = (folder / f"{photo.stem}{suffix}" for folder in folders_of(photo.parent) for suffix in (".txt", ".TXT"))
        if file := next(filter(Path.is_file, files), None):
            found[photo] = file
    return found


def _label_folders(folder: Path) -> list[Path]:
    parts = folder.parts
    places = [i for i, part in enumerate(parts) if part.lower() in ("images", "jpegimages")]
    others = [Path(*parts[:i], name, *parts[i + 1 :]) for i in places[-1:] for name in ("labels", "Labels")]
    return [one for one in [*others, folder] if any(one.glob("*.[tT][xX][tT]"))]


def are_yolo_labels(files: Iterable[Path]) -> bool:
    """A text file beside a photo may be just a note."""
    return any(re.match(r"(#.*\s+)*\d+(\.0*)?[\s,;]+[-\d.]|\Z", read_text(file).strip()) for file in files)


def read_yolo_settings(settings_file: Path, remap: Remap, drawn: Drawn = _nowhere) -> Dataset:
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
        return read_yolo(folder, list(filter(is_photo, files_under(folder))), remap, drawn)
    dataset = _read(dict(sorted(splits.items())), folder, settings_file, drawn)
    return dataset.having(dataset.samples, notes)


def read_yolo(root: Path, photos: Sequence[Path], remap: Remap, drawn: Drawn = _nowhere) -> Dataset:
    """A folder with no data.yaml of its own, such as one split of an export."""
    splits = {photo: place_of(photo.parent, root).split for photo in photos}
    for listing in sorted(root.glob("*.txt")):
        if split := split_named(listing.stem):
            splits |= {photo: split for photo in _listed_photos(listing, [root], remap) if photo in splits}
    above = (folder / name for folder in [root, *root.parents[:2]] for name in ("data.yaml", "dataset.yaml"))
    return _read(splits, root, next(filter(Path.is_file, above), None), drawn)


def _read(splits: dict[Path, Split | None], root: Path, settings_file: Path | None, drawn: Drawn) -> Dataset:
    files = label_files(splits)
    by_folder: dict[Path, list[tuple[Sample, Path]]] = defaultdict(list)
    notes = []
    for photo, file in files.items():
        try:
            rows = list(_rows(file))
        except InputError as error:
            notes.append(f"left out {error}")
            continue
        boxes, predicted = tuple(box for _, box, _ in rows), any(scored for *_, scored in rows)
        sample = Sample(photo, None, boxes, not boxes, splits[photo], group_in(photo), model_labelled=predicted)
        by_folder[file.parent].append((sample, file))
    stated = _names(_settings(settings_file), settings_file) if settings_file else None
    shared_list = class_list_in(root, *([root.parent] if split_named(root.name) else []))
    if (
        not shared_list
        and len(lists := {read_text(one): one for one in filter(None, map(class_list_in, by_folder))}) == 1
    ):
        [shared_list] = lists.values()
    parts = [_named(found, class_list_in(folder) or shared_list, stated) for folder, found in by_folder.items()]
    if len({part.named for part in parts if part.labels}) > 1:
        unnamed = [folder for folder in by_folder if not class_list_in(folder)]
        raise InputError(f"the class lists under {root} differ, and {some_of(unnamed)} has none; copy its own into it")
    dataset = merge(parts or [Dataset(stated or (), ())])
    bare = [photo for photo in splits if photo not in files and not drawn(photo)]
    negatives = _backgrounds(bare, files.keys(), root)
    if negatives:
        notes.append(f"photos with no label file count as negatives, as is usual in YOLO: {some_of(negatives)}")
    notes += unannotated(sorted(set(bare) - set(negatives)), root)[1]
    if orphans := _orphans(set(files.values())):
        notes.append(f"left out, since their photos are missing or not listed: {some_of(orphans)}")
    more = (Sample(photo, negative=True, split=splits[photo], group=group_in(photo)) for photo in negatives)
    return dataset.having(sorted([*dataset.samples, *more], key=lambda sample: sample.image), notes)


def _named(found: list[tuple[Sample, Path]], class_list: Path | None, stated: tuple[Label, ...] | None) -> Dataset:
    """One folder of label files. LabelImg leaves a list in each, in the order in which the names were first typed."""
    used = {class_id for sample, _ in found for class_id in sample.class_ids}
    listed = labels_of_ids(class_list, used) if class_list else None
    for class_id, label in enumerate(listed or ()) if stated else ():
        others = [at for at, other in enumerate(stated or ()) if is_called(other, label.en)]
        if class_id in used and others and class_id not in others:
            raise InputError(
                f"{label.en} is class {class_id} in {class_list}, but class {others[0]} in the YAML file; "
                "correct or remove the one that the label files do not follow"
            )
    labels = stated or listed or numbered_labels(max(used, default=-1) + 1)
    kept, notes = [], []
    for sample, file in found:
        if max(sample.class_ids, default=-1) < len(labels):
            kept.append(sample)
            continue
        where, class_id = next((where, box.class_id) for where, box, _ in _rows(file) if box.class_id >= len(labels))
        notes.append(f"left out {where}: class {class_id} is past the {len(labels)} class names")
    return Dataset(labels, tuple(kept), tuple(notes), named=bool(stated or listed))


def _backgrounds(bare: list[Path], labelled: Collection[Path], root: Path) -> list[Path]:
    """A few photos without a label file are backgrounds. Where they are most of a folder, its work is unfinished."""
    done, undone = (Counter(photo.parent for photo in photos) for photos in (labelled, bare))
    return [
        photo for photo in bare if undone[photo.parent] <= done[photo.parent] or place_of(photo.parent, root).negative
    ]


def _orphans(used: set[Path]) -> list[Path]:
    folders = {file.parent for file in used if "labels" in map(str.lower, file.parts[-3:-1])}
    files = (file for folder in sorted(folders) for file in files_under(folder) if file.parent == folder)
    return [file for file in files if file.suffix == ".txt" and file not in used and file.stem != "classes"]


def _rows(file: Path) -> Iterator[tuple[str, LabelledBox, bool]]:
    """Each box with its place in the file, and whether it carries a score, as a model's saved predictions do."""
    for line_number, line in lines_of(file):
        if line.startswith("#"):
            continue
        where = f"{file}, line {line_number}"
        fields = re.split(r"[,;]?\s+|;", line)
        values = [number(field, where) for field in (fields if len(fields) > 1 else line.split(","))]
        class_id = class_number(values[0], where)
        if len(values) in (5, _FIELDS_WITH_SCORE):
            yield where, box_around(values[1:5], class_id, where), len(values) == _FIELDS_WITH_SCORE
        elif len(values) > 5 and len(values) % 2 and max(values[1:]) < 2:
            xs, ys = values[1::2], values[2::2]
            yield where, box_between((min(xs), min(ys), max(xs), max(ys)), class_id, where), False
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
