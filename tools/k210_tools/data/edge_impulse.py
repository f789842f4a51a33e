"""Edge Impulse's exports: `info.labels`, or the older `bounding_boxes.labels`, beside the photos."""

import os
from collections.abc import Sequence
from pathlib import Path

import msgspec

from k210_host.base.errors import InputError
from k210_host.base.files import read_text
from k210_host.base.label_names import means_background
from k210_host.base.limits import MAX_ANNOTATION_BYTES
from k210_host.bundle.manifest import Label
from k210_tools.data.annotations import PixelFrame, class_id_in
from k210_tools.data.dataset import Dataset, LabelledBox, Sample
from k210_tools.data.layout import locate, place_of, split_named
from k210_tools.data.relabel import relabel

LISTINGS = ("info.labels", "bounding_boxes.labels")


class _Box(msgspec.Struct):
    label: str
    x: float
    y: float
    width: float
    height: float


class _Class(msgspec.Struct):
    label: str | None = None


class _File(msgspec.Struct, rename="camel"):
    path: str
    category: str = ""
    label: _Class | None = None
    bounding_boxes: list[_Box] | None = None


class _Listing(msgspec.Struct, rename="camel"):
    files: list[_File] = []
    bounding_boxes: dict[str, list[_Box]] = {}


def read_edge_impulse(root: Path, listings: Sequence[Path]) -> Dataset:
    """An export may list a photo twice: in its own folder and in the one above."""
    entries: dict[Path, _File] = {}
    for listing in sorted(listings, key=lambda file: file.name):
        for entry in _entries(listing):
            photo = locate(entry.path, [listing.parent])
            earlier = entries.get(photo, entry)
            entries[photo] = msgspec.structs.replace(
                entry, bounding_boxes=entry.bounding_boxes or earlier.bounding_boxes
            )
    has_boxes = any(entry.bounding_boxes for entry in entries.values())
    names: dict[str, str] = {}
    samples, notes = [], []
    for photo, entry in entries.items():
        try:
            if not os.path.isfile(photo):  # noqa: PTH113
                raise InputError(f"{photo}: it is missing")
            boxes = _boxes(photo, entry.bounding_boxes or [], names)
        except InputError as error:
            notes.append(f"left out {error}")
            continue
        name = "" if has_boxes or not entry.label else (entry.label.label or "").strip()
        negative = not boxes and entry.bounding_boxes is not None if has_boxes else means_background(name)
        class_id = class_id_in(names, name) if name and not negative else None
        split = split_named(entry.category) or place_of(photo.parent, root).split
        samples.append(Sample(photo, class_id, boxes, negative=negative, split=split))
    found = Dataset(tuple(map(Label, names.values())), tuple(samples), tuple(notes))
    return relabel(found, tuple(map(Label, sorted(names.values()))))


def _entries(listing: Path) -> list[_File]:
    try:
        content = msgspec.json.decode(read_text(listing, MAX_ANNOTATION_BYTES), type=_Listing)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{listing} is not as Edge Impulse exports it: {error}") from error
    return content.files + [_File(path, bounding_boxes=boxes) for path, boxes in content.bounding_boxes.items()]


def _boxes(photo: Path, boxes: list[_Box], names: dict[str, str]) -> tuple[LabelledBox, ...]:
    if not boxes:
        return ()
    frame = PixelFrame(photo, 0, 0)
    return tuple(
        frame.box(
            (box.x, box.y, box.x + box.width, box.y + box.height),
            class_id_in(names, box.label.strip()),
            f"{photo}, object {count}",
            False,
        )
        for count, box in enumerate(boxes, 1)
    )
