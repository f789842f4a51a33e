"""The photos in a folder, as examples to learn from."""

from pathlib import Path

from k210_host.base.errors import InputError
from k210_host.base.label_names import name_key
from k210_host.bundle.manifest import Label
from k210_host.learning.examples import Example
from k210_host.learning.names import label_from
from k210_host.vision.augment import spread
from k210_host.vision.images import files_under, is_photo

MOST_PHOTOS = 60


def examples_in(folder: Path, label: Label | None = None) -> list[Example]:
    """Each folder in `folder` is a food. With `label`, only that one is read, and `folder` may itself be it."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder; --photos takes a folder that holds one folder for each food")
    found: dict[Label, list[Path]] = {}
    for photo in filter(is_photo, files_under(folder)):
        first, *rest = photo.relative_to(folder).parts
        found.setdefault(label_from(first if rest else ""), []).append(photo)
    if not found:
        raise InputError(f"{folder} holds no photos")
    loose = found.pop(Label(""), [])
    if label:
        named = [one for one in found if _keys(one) & _keys(label)]
        if not (own := [photo for one in named for photo in found[one]] or loose):
            raise InputError(f"{folder} has no photos of {label.en}, only of {', '.join(one.en for one in found)}")
        found = {Label(label.en, label.zh or next((one.zh for one in named if one.zh != label.en), None)): own}
    elif loose:
        raise InputError(
            f"{loose[0]} is in no food's folder, so it has no name; move it into one such as {folder / 'banana'}, "
            f"or name the food: host learn banana --photos {folder}"
        )
    return [Example(one, photos[at]) for one, photos in found.items() for at in spread(len(photos), MOST_PHOTOS)]


def _keys(label: Label) -> set[str]:
    return {name_key(name) for name in (label.en, label.zh) if name}
