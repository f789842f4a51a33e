"""What the folder and file names of a data set say about a photo."""

import os
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from k210_host.base.errors import InputError
from k210_host.base.files import read_text
from k210_host.base.label_names import means_background, name_key
from k210_host.base.limits import MAX_ANNOTATION_BYTES
from k210_host.bundle.labels import read_labels
from k210_host.bundle.manifest import Label
from k210_tools.data.dataset import Sample, Split

Remap = Sequence[tuple[str, Path]]
"""Pairs of a root as a manifest spells it, and the folder that it stands for here."""

_SPLIT_OF_WORD: dict[str, Split] = {
    **dict.fromkeys(["train", "training", "训练集"], "train"),
    # "vaild" is how M5Stack's training service spells it.
    **dict.fromkeys(["dev", "val", "valid", "vaild", "validation", "验证集"], "dev"),
    **dict.fromkeys(["test", "testing", "acceptance", "boardacceptance", "测试集"], "board_acceptance"),
}
_CONTENTS = r"(?:jpeg)?images?|imgs?|photos|xmls?|jsons?|anns?|annots?|annotations?|labels"
_PADDING = rf"(?:{_CONTENTS}|dataset|data|set|folder)"
_SPLIT_NAME = re.compile(rf"{_PADDING}?({'|'.join(_SPLIT_OF_WORD)})(?:{_PADDING}|20\d\d){{0,2}}")
_PLAIN_FOLDERS = frozenset({"images", "jpegimages", "imgs", "photos"})
_LABEL_FILES = (
    *("labels.json", "labels.txt", "classes.txt", "_classes.txt"),
    *("obj.names", "classes.names", "_darknet.labels"),
)


def is_called(label: Label, name: str) -> bool:
    return name_key(name) in (name_key(label.en), name_key(label.zh or ""))


def split_named(name: str) -> Split | None:
    """Also of names such as `val2017`, `train_ann` and `imgs_validation`."""
    match = _SPLIT_NAME.fullmatch(name_key(name))
    return _SPLIT_OF_WORD[match[1]] if match else None


def split_in(file: Path) -> Split | None:
    """The split in a name such as `instances_val2017.json` or `train_manifest.jsonl`; the last, if it has two."""
    return next(filter(None, map(split_named, reversed(re.split(r"[\s_.-]+", file.stem)))), None)


@dataclass(frozen=True)
class Place:
    split: Split | None
    folders: tuple[str, ...]
    """The folders below the root that name neither a split nor just "images"."""

    @property
    def negative(self) -> bool:
        return any(map(means_background, self.folders))


def place_of(folder: Path, root: Path) -> Place:
    parts = list(folder.relative_to(root).parts) if folder.is_relative_to(root) else []
    # Only the first is a split: `train` is also a class in some data sets.
    marker = next((part for part in parts if split_named(part)), None)
    # A name such as `fruit_train` is a split only above other folders: `bullet_train` holds photos.
    marker = marker or next((part for part in parts[:-1] if _split_ending(part)), None)
    if marker:
        # An archive may unpack to `train/train/banana`.
        parts = [part for part in parts[:-1] if part != marker] + parts[-1:] if marker in parts[:-1] else parts[:-1]
    split = split_named(marker) or _split_ending(marker) if marker else split_named(root.name)
    return Place(split, tuple(part for part in parts if name_key(part) not in _PLAIN_FOLDERS))


def _split_ending(name: str) -> Split | None:
    return split_named(re.split(r"[\s_-]", name)[-1])


def setting_of(folder: Path, root: Path) -> tuple[str | None, ...]:
    """What a folder of photos shares with the folder of their annotations: `day1/images_val` with `day1/xml_val`."""
    place = place_of(folder, root)
    words = (word for name in place.folders for word in re.split(r"[\s_-]+", name.casefold()))
    return place.split, *(word for word in words if not re.fullmatch(_CONTENTS, word))


def group_in(photo: Path) -> str:
    """Roboflow names each augmented copy of a photo `<photo>.rf.<hash>`."""
    original, mark, _ = photo.name.partition(".rf.")
    return original if mark else ""


def unannotated(photos: Iterable[Path], root: Path) -> tuple[list[Sample], list[str]]:
    """Among annotated photos, one with no annotation may be unfinished: it is a negative only if its folder says so."""
    places = {photo: place_of(photo.parent, root) for photo in photos}
    negatives = [Sample(photo, negative=True, split=place.split) for photo, place in places.items() if place.negative]
    return negatives, [f"left out {photo}: it has no annotation" for photo, at in places.items() if not at.negative]


def is_class_list(file: Path) -> bool:
    return file.name.lower() in _LABEL_FILES


def class_list_in(*folders: Path) -> Path | None:
    names = [spelling for name in _LABEL_FILES for spelling in (name, name.replace(".txt", ".TXT"))]
    return next(filter(Path.is_file, (folder / name for folder in folders for name in names)), None)


def labels_beside(*folders: Path) -> tuple[Label, ...] | None:
    file = class_list_in(*folders)
    return read_labels(file) if file else None


def labels_of_ids(class_list: Path, used_ids: Collection[int]) -> tuple[Label, ...]:
    """A class list as annotation tools keep it: each line's number is an id, so no line is a header."""
    labels = read_labels(class_list, may_have_header=False)
    rows = [number - 1 for number, _ in lines_of(class_list)]
    # Where an id in use falls on a blank line, the tool skipped such lines. Otherwise nothing tells.
    if len(rows) == len(labels) and set(used_ids) <= set(rows) and any(rows.index(one) != one for one in used_ids):
        blank = next(at for at, row in enumerate(rows) if at != row)
        raise InputError(
            f"{class_list}, line {blank + 1}: it is blank, and tools differ on whether that takes up class {blank}. "
            "If it does, write any name there; if not, remove the line"
        )
    return labels


def lines_of(path: Path) -> list[tuple[int, str]]:
    """The lines that hold something, with their numbers."""
    lines = re.split(r"\r*\n|\r", read_text(path, MAX_ANNOTATION_BYTES))
    return [(number, text) for number, line in enumerate(lines, 1) if (text := line.strip(" \t\xa0\ufeff\x1a"))]


def plain_path(path: Path) -> Path:
    """Absolute and without `..`. Links stay, since the names in a path carry meaning and a target's may differ."""
    return Path(os.path.normpath(path.absolute()))


def locate(written: str, bases: Sequence[Path], remap: Remap = ()) -> Path:
    """The file that a manifest means, perhaps in another machine's spelling. It may not exist."""
    foreign = PureWindowsPath(written)
    for old_root, new_root in remap:
        if foreign.is_relative_to(old_root):
            return plain_path(new_root.joinpath(*foreign.relative_to(old_root).parts))
    path = Path(written.replace("\\", "/"))
    meant = [plain_path(base / path) for base in bases]
    if found := next(filter(os.path.exists, meant), None):
        return found
    # A data set that has moved keeps the end of its paths. A file name alone is too little to go by.
    tails = (foreign.parts[start:] for start in range(1, len(foreign.parts) - 1))
    moved = (base.joinpath(*tail) for tail in tails for base in bases)
    return next(filter(os.path.exists, moved), path if foreign.anchor else meant[0])
