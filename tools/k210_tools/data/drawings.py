"""Pascal VOC and LabelMe: one file of named shapes for each photo."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cache
from pathlib import Path, PureWindowsPath
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError

import msgspec
from defusedxml import DefusedXmlException, ElementTree

from k210_host.base.errors import InputError
from k210_host.base.files import read_text
from k210_host.base.label_names import means_background
from k210_host.base.limits import MAX_ANNOTATION_BYTES
from k210_host.bundle.manifest import Label
from k210_tools.data.annotations import Corners, PixelFrame, class_id_in, number
from k210_tools.data.dataset import SPLITS, Dataset, LabelledBox, Sample, Split, some_of
from k210_tools.data.layout import group_in, lines_of, place_of, setting_of, split_named
from k210_tools.data.relabel import relabel

# LabelMe's names for a region that is not to count, and for one that shows nothing.
_IGNORED, _NOTHING = "__ignore__", "_background_"


class _Shape(NamedTuple):
    name: str
    corners_px: Corners
    difficult: bool = False


class _Drawing(NamedTuple):
    photo_name: str
    size_px: tuple[float, float]
    shapes: list[_Shape]
    flags: dict[str, bool] | None = None
    """LabelMe's tick boxes, with which it labels a whole photo."""


def read_drawings(root: Path, photos: Sequence[Path], files: Sequence[Path]) -> Dataset:
    drawings, notes = {}, []
    for file in files:
        try:
            drawings[file] = _read_labelme(file) if file.suffix.lower() == ".json" else _read_voc(file)
        except InputError as error:
            notes.append(f"left out {error}")
    listed = _image_sets({folder for file in drawings for folder in file.parents[1:3]})
    names: dict[str, str] = {}
    samples = []
    has_shapes = any(drawing.shapes for drawing in drawings.values())
    for file, photo in _paired(drawings, photos, root, notes):
        try:
            boxes = tuple(_boxes(drawings[file], file, photo, names))
            class_id = None if boxes else _flagged_class(drawings[file], file, has_shapes, names)
        except InputError as error:
            notes.append(f"left out {error}")
            continue
        split = listed.get((file.parent.parent, file.stem)) or listed.get((file.parent.parent.parent, file.stem))
        split = split or place_of(photo.parent, root).split or place_of(file.parent, root).split
        samples.append(
            Sample(photo, class_id, boxes, negative=not boxes and class_id is None, split=split, group=group_in(photo))
        )
    found = Dataset(tuple(map(Label, names.values())), tuple(samples), tuple(notes))
    return relabel(found, tuple(map(Label, sorted(names.values()))))


def _paired(
    drawings: dict[Path, _Drawing], photos: Sequence[Path], root: Path, notes: list[str]
) -> list[tuple[Path, Path]]:
    """By place before name, since sets reuse names. A file's own name leads, for the one inside goes stale."""
    setting = cache(lambda folder: setting_of(folder, root))
    places = (lambda path: path.parent, lambda path: setting(path.parent), lambda path: None)
    pairs: dict[Path, Path] = {}
    taken: set[Path] = set()
    choices: dict[Path, list[Path]] = {}
    for by_own_name in (True, False):
        for place in places:
            spare: dict[Hashable, list[Path]] = defaultdict(list)
            for photo in photos:
                if photo not in taken:
                    spare[place(photo), photo.stem.casefold()].append(photo)
            for file in [file for file in drawings if file not in pairs and file not in choices]:
                written = PureWindowsPath(drawings[file].photo_name)
                found = spare[place(file), (file if by_own_name else written).stem.casefold()]
                if len({photo.parent for photo in found}) > 1:
                    choices[file] = found
                elif found and len({setting(file.parent)[0], setting(found[0].parent)[0]} - {None}) < 2:
                    pairs[file] = photo = max(found, key=lambda photo: photo.name == written.name)
                    found.remove(photo)
                    taken.add(photo)
    for file in drawings:
        if file not in pairs:
            cause = f"it could belong to any of {some_of(choices[file])}" if file in choices else "its photo is missing"
            notes.append(f"left out {file}: {cause}")
    return [(file, pairs[file]) for file in drawings if file in pairs]


def _boxes(drawing: _Drawing, file: Path, photo: Path, names: dict[str, str]) -> Iterator[LabelledBox]:
    frame = PixelFrame(photo, *drawing.size_px)
    for count, (name, corners_px, difficult) in enumerate(drawing.shapes, 1):
        if name not in (_IGNORED, _NOTHING):
            yield frame.box(corners_px, class_id_in(names, name), f"{file}, object {count}", difficult)


def _flagged_class(drawing: _Drawing, file: Path, set_has_shapes: bool, names: dict[str, str]) -> int | None:
    """For a photo with no box. None if it shows nothing."""
    ticked = [name for name, is_set in (drawing.flags or {}).items() if is_set and not means_background(name)]
    if _IGNORED in (*ticked, *(shape.name for shape in drawing.shapes)):
        raise InputError(f"{file}: it is marked {_IGNORED}")
    if ticked and (set_has_shapes or len(ticked) > 1):
        cause = "has no box" if set_has_shapes else "can have only one class"
        raise InputError(f"{file}: it is flagged {some_of(ticked)}, but {cause}")
    if drawing.flags and not set_has_shapes and not any(drawing.flags.values()):
        raise InputError(f"{file}: none of its flags is ticked")
    return class_id_in(names, ticked[0]) if ticked else None


def _read_voc(file: Path) -> _Drawing:
    try:
        # The text is decoded already, and the declared encoding is often wrong.
        tree: Element = ElementTree.fromstring(re.sub(r"^\s*<\?xml[^>]*\?>", "", read_text(file)))
    except (ParseError, DefusedXmlException) as error:
        raise InputError(f"{file}: not plain, well-formed XML: {error}") from error
    for element in tree.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if tree.tag != "annotation":
        raise InputError(f"{file}: its root is <{tree.tag}>, where Pascal VOC has <annotation>")
    width, height = (number(tree.findtext(f"size/{side}") or "0", f"{file}, size") for side in ("width", "height"))
    shapes = [_voc_shape(item, f"{file}, object {count}") for count, item in enumerate(tree.findall("object"), 1)]
    return _Drawing(tree.findtext("filename", "").strip(), (width, height), shapes)


def _voc_shape(item: Element, where: str) -> _Shape:
    name = item.findtext("name", "").strip()
    if not name or item.find("bndbox") is None:
        raise InputError(f"{where}: it needs a <name> and a <bndbox>")
    left, top, right, bottom = (
        number(item.findtext(f"bndbox/{edge}", ""), f"{where}, {edge}") for edge in ("xmin", "ymin", "xmax", "ymax")
    )
    return _Shape(name, (left, top, right, bottom), item.findtext("difficult", "").strip().lower() in ("1", "true"))


class _LabelMeShape(msgspec.Struct):
    label: str
    points: list[tuple[float, float]]
    shape_type: str | None = None


class _LabelMe(msgspec.Struct, rename="camel"):
    shapes: list[_LabelMeShape]
    flags: dict[str, bool] | None = None
    image_path: str | None = None
    image_width: float | None = None
    image_height: float | None = None


def _read_labelme(file: Path) -> _Drawing:
    try:
        content = msgspec.json.decode(read_text(file, MAX_ANNOTATION_BYTES), type=_LabelMe)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{file}: not a LabelMe file: {error}") from error
    shapes = []
    for count, shape in enumerate(content.shapes, 1):
        if shape.shape_type not in (None, "rectangle", "polygon") or len(shape.points) < 2 or not shape.label.strip():
            raise InputError(f"{file}, object {count}: it needs a label, and a rectangle or a polygon")
        xs, ys = zip(*shape.points, strict=True)
        shapes.append(_Shape(shape.label.strip(), (min(xs), min(ys), max(xs), max(ys))))
    return _Drawing(
        content.image_path or "", (content.image_width or 0, content.image_height or 0), shapes, content.flags
    )


def _image_sets(folders: set[Path]) -> dict[tuple[Path, str], Split]:
    """The splits of the original layout, which lists stems in ImageSets/Main."""
    splits: dict[tuple[Path, str], Split] = {}
    for folder in folders:
        for name in ("trainval", "train", "val", "test"):
            for listing in (folder / "ImageSets" / "Main" / f"{name}.txt", folder / f"{name}.txt"):
                # MaixHub lists whole file names, and PaddleDetection a photo's path and then its annotation's.
                for _, line in lines_of(listing) if listing.is_file() else ():
                    stems = (line, PureWindowsPath(line).stem)
                    splits |= {(folder, stem): split_named(name) or "train" for stem in stems}
        splits = _class_sets(folder) | splits
    return splits


def _class_sets(folder: Path) -> dict[tuple[Path, str], Split]:
    """VoTT writes only lists such as `nut_val.txt`, with 1 after a photo that shows the class and -1 after the rest.

    A photo follows the lists of the classes that it shows, and is held out if any of those holds it out.
    """
    rows = []
    for listing in (folder / "ImageSets" / "Main").glob("*.[tT][xX][tT]"):
        if split := split_named(listing.stem.rpartition("_")[2]):
            for _, line in lines_of(listing):
                name, *sign = re.split(r"\s(-?)[01]$", line)
                rows.append(("-" not in sign, SPLITS.index(split), name.strip()))
    return {
        (folder, stem): SPLITS[rank] for _, rank, name in sorted(rows) for stem in (name, PureWindowsPath(name).stem)
    }
