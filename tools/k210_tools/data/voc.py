"""Pascal VOC: one XML file for each photo."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from k210_host.base.errors import InputError
from k210_host.base.files import read_text
from k210_host.base.label_names import name_key
from k210_host.bundle.manifest import Label
from k210_tools.data.annotations import PixelFrame, number
from k210_tools.data.dataset import Dataset, LabelledBox, Sample, Split
from k210_tools.data.layout import group_in, lines_of, place_of, split_named, unannotated
from k210_tools.data.relabel import relabel


def read_voc(root: Path, photos: Sequence[Path], annotations: Sequence[Path]) -> Dataset:
    by_stem = defaultdict(list)
    for photo in photos:
        by_stem[photo.stem.casefold()].append(photo)
    annotated = {annotation.stem.casefold() for annotation in annotations}
    listed = _image_sets({annotation.parent.parent for annotation in annotations})
    names: dict[str, str] = {}
    samples, notes, claimed = [], [], set()
    for annotation in annotations:
        namesakes = by_stem[annotation.stem.casefold()]
        try:
            tree = _parse(annotation)
            written = PureWindowsPath(tree.findtext("filename", "").strip())
            spare = [] if written.stem.casefold() in annotated else by_stem[written.stem.casefold()]
            photo = _photo_of(annotation, written.name, namesakes or spare)
            claimed.add(photo)
            boxes = _boxes(tree, annotation, photo, names)
        except InputError as error:
            notes.append(f"left out {error}")
            claimed.update([_photo_of(annotation, "", namesakes)] if namesakes else [])
            continue
        split = listed.get((annotation.parent.parent, annotation.stem)) or place_of(photo.parent, root).split
        samples.append(Sample(photo, boxes=boxes, negative=not boxes, split=split, group=group_in(photo)))
    negatives, unused = unannotated((photo for photo in photos if photo not in claimed), root)
    found = Dataset(tuple(map(Label, names.values())), (*samples, *negatives), (*notes, *unused))
    return relabel(found, tuple(map(Label, sorted(names.values()))))


def _parse(annotation: Path) -> Element:
    try:
        # The text is decoded already, and the declared encoding is often wrong.
        tree: Element = ElementTree.fromstring(re.sub(r"^\s*<\?xml[^>]*\?>", "", read_text(annotation)))
    except (ParseError, DefusedXmlException) as error:
        raise InputError(f"{annotation}: not plain, well-formed XML: {error}") from error
    for element in tree.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if tree.tag != "annotation":
        raise InputError(f"{annotation}: its root is <{tree.tag}>, where Pascal VOC has <annotation>")
    return tree


def _photo_of(annotation: Path, written_name: str, candidates: list[Path]) -> Path:
    """The file's own name leads, because <filename> goes stale when a pair is renamed."""
    if not candidates:
        raise InputError(f"{annotation}: its photo is missing")

    def nearness(photo: Path) -> tuple[bool, int, bool]:
        shared = set(photo.parent.parts) & set(annotation.parent.parts)
        return photo.parent == annotation.parent, len(shared), photo.name == written_name

    return max(candidates, key=nearness)


def _boxes(tree: Element, annotation: Path, photo: Path, names: dict[str, str]) -> tuple[LabelledBox, ...]:
    """New class names are added to `names`, whose order gives the class ids."""
    width, height = (
        number(tree.findtext(f"size/{side}") or "0", f"{annotation}, size") for side in ("width", "height")
    )
    frame = PixelFrame(photo, width, height)
    boxes = []
    for count, item in enumerate(tree.findall("object"), 1):
        where = f"{annotation}, object {count}"
        name = item.findtext("name", "").strip()
        if not name or item.find("bndbox") is None:
            raise InputError(f"{where}: it needs a <name> and a <bndbox>")
        left, top, right, bottom = (
            number(item.findtext(f"bndbox/{edge}", ""), f"{where}, {edge}") for edge in ("xmin", "ymin", "xmax", "ymax")
        )
        names.setdefault(name_key(name), name)
        difficult = item.findtext("difficult", "").strip().lower() in ("1", "true")
        boxes.append(frame.box((left, top, right, bottom), list(names).index(name_key(name)), where, difficult))
    return tuple(boxes)


def _image_sets(folders: set[Path]) -> dict[tuple[Path, str], Split]:
    """The splits of the original layout, which lists stems in ImageSets/Main."""
    splits: dict[tuple[Path, str], Split] = {}
    for folder in folders:
        for name in ("trainval", "train", "val", "test"):
            if (listing := folder / "ImageSets" / "Main" / f"{name}.txt").is_file():
                splits.update({(folder, stem): split_named(name) or "train" for _, stem in lines_of(listing)})
    return splits
