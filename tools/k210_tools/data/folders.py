"""One folder for each class, above or below the folders of the splits."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from k210_host.base.label_names import means_background, name_key
from k210_host.bundle.manifest import Label
from k210_host.vision.images import is_photo
from k210_tools.data.dataset import Dataset, Sample, some_of
from k210_tools.data.layout import Place, group_in, is_called, place_of, split_named

_SYSTEM_FILES = frozenset({"thumbs.db", "ehthumbs.db", "desktop.ini", "picasa.ini"})
# `cat.12.jpg`, as on Kaggle, and `lime.1.jpg.3hf8.ingestion-7c.jpg`, as Edge Impulse exports it.
_CLASS_IN_FILE_NAME = re.compile(r"([^\W\d][^.]*)\.(?:\d+|.*ingestion-.*)")


def read_class_folders(root: Path, photos: Sequence[Path], known: Sequence[Label] = ()) -> Dataset:
    """Folders inside a class's folder are source groups. A folder with no class folders is itself one class."""
    places = {folder: place_of(folder, root) for folder in dict.fromkeys(photo.parent for photo in photos)}
    if by_file_names := _read_file_names(photos, places, known):
        return by_file_names
    places, notes = _with_misread_class(places, root, known)
    only = _only_top_folder(places.values())
    if only and (root / only).is_dir() and not means_background(only) and not _is_among(only, known):
        # Unpacking an archive often leaves one folder around all the classes.
        has_splits = not split_named(root.name) and any(place.split for place in places.values())
        if has_splits or any(_is_among(name, known) for place in places.values() for name in place.folders[1:]):
            return read_class_folders(root / only, photos, known)
        notes.append(f"{only} is the only class; if the folders in it are the classes, give {root / only} as the data")
    for folder in _unsorted_tests(places, known):
        places[folder] = Place(places[folder].split, ())
        notes.append(f"{folder} is no class, since the training photos have none of that name")
    spellings = {name_key(place.folders[0]): place.folders[0] for place in places.values() if place.folders}
    own_name = "" if spellings else (root.parent if split_named(root.name) else root).name
    names = sorted(spellings.values()) or [own_name]
    numbered = bool(spellings) and all(name.isdecimal() for name in names)
    if numbered:
        names.sort(key=int)
    class_ids = {name_key(name): class_id for class_id, name in enumerate(names)}

    def sample(photo: Path) -> Sample:
        place = places[photo.parent]
        name = place.folders[0] if place.folders else own_name
        group = photo.parent.as_posix() if len(place.folders) > 1 else group_in(photo)
        return Sample(photo, class_ids[name_key(name)] if name else None, split=place.split, group=group)

    ids_only = numbered and [int(name) for name in names] == list(range(len(names)))
    return Dataset(tuple(map(Label, names)), tuple(map(sample, photos)), tuple(notes), named=not ids_only)


def _read_file_names(photos: Sequence[Path], places: dict[Path, Place], known: Sequence[Label]) -> Dataset | None:
    """Where no folder tells the classes apart, and the file names do."""
    folders = {place.folders for place in places.values()}
    if len(folders) != 1 or any(_is_among(name, known) or means_background(name) for name in folders.pop()):
        return None
    # Kaggle's test photos have only numbers.
    found = {photo: match[1] for photo in photos if (match := _CLASS_IN_FILE_NAME.fullmatch(photo.stem))}
    spellings = {name_key(name): name for name in found.values()}
    all_named = all(photo in found or places[photo.parent].split == "board_acceptance" for photo in photos)
    if not (all_named and 2 <= len(spellings) <= len(found) / 2):
        return None
    if known and not any(_is_among(name, known) for name in spellings.values()):
        return None
    names = sorted(spellings.values())
    class_ids = {photo: names.index(spellings[name_key(name)]) for photo, name in found.items()}
    samples = (Sample(photo, class_ids.get(photo), split=places[photo.parent].split) for photo in photos)
    return Dataset(
        tuple(map(Label, names)), tuple(samples), ("the classes were taken from the start of the file names",)
    )


def _with_misread_class(
    places: dict[Path, Place], root: Path, known: Sequence[Label]
) -> tuple[dict[Path, Place], list[str]]:
    """Beside class folders, a lone folder such as `test` or `photos` may be a class too."""
    classes = {place.folders[0] for place in places.values() if place.folders and not place.negative}
    odd = [folder for folder, place in places.items() if not place.folders and folder.parent == root]
    in_splits = any(place.split and place.folders for place in places.values()) and not split_named(root.name)
    if not classes or len(odd) != 1 or in_splits:
        return places, []
    [folder] = odd
    if _is_among(folder.name, known) if known else len(classes) == 1:
        return places | {folder: Place(split_named(root.name), (folder.name,))}, []
    return places, [f"{folder} has a name that is not taken for a class; if it is one, list the classes with --labels"]


def _unsorted_tests(places: dict[Path, Place], known: Sequence[Label]) -> list[Path]:
    """Keras reads only class folders, so people keep their unlabelled photos in one such as `test/predict`."""
    named = {folder: place for folder, place in places.items() if place.folders and not place.negative}
    learnt = {name_key(place.folders[0]) for place in named.values() if place.split != "board_acceptance"}
    new = (folder for folder, place in named.items() if learnt and name_key(place.folders[0]) not in learnt)
    return [folder for folder in new if not _is_among(named[folder].folders[0], known)]


def _only_top_folder(places: Iterable[Place]) -> str | None:
    """If there is just one, and its photos all lie in further folders."""
    paths = [place.folders for place in places if place.folders]
    return paths[0][0] if len({path[0] for path in paths}) == 1 and min(map(len, paths)) > 1 else None


def _is_among(name: str, labels: Sequence[Label]) -> bool:
    return any(is_called(label, name) for label in labels)


def passed_over(root: Path, files: Iterable[Path]) -> list[str]:
    """A video, a raw file or a download with no suffix was put in its class's folder to be used."""
    others = [f for f in files if f.parent != root and not is_photo(f) and f.name.lower() not in _SYSTEM_FILES]
    return [f"left out, for having no photo's suffix: {some_of(others)}"] if others else []
