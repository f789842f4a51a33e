"""One folder for each class, above or below the folders of the splits."""

from collections.abc import Sequence
from pathlib import Path

from k210_host.bundle.manifest import Label
from k210_tools.data.dataset import Dataset, Sample
from k210_tools.data.layout import group_in, name_key, place_of, split_named


def read_class_folders(root: Path, photos: Sequence[Path]) -> Dataset:
    """Folders inside a class's folder are source groups. A folder with no class folders is itself one class."""
    places = {folder: place_of(folder, root) for folder in dict.fromkeys(photo.parent for photo in photos)}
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
    return Dataset(tuple(map(Label, names)), tuple(map(sample, photos)), named=not ids_only)
