"""COCO: one JSON file of images, categories and boxes."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import msgspec

from k210_host.base.errors import InputError
from k210_host.base.files import read_text
from k210_host.base.limits import MAX_ANNOTATION_BYTES
from k210_host.bundle.manifest import Label
from k210_tools.data.annotations import PixelFrame
from k210_tools.data.dataset import Dataset, LabelledBox, Sample
from k210_tools.data.layout import Remap, group_in, locate, place_of, split_in, split_named, unannotated


class _Image(msgspec.Struct):
    id: int | str
    file_name: str
    width: float | None = None
    height: float | None = None


class _Category(msgspec.Struct):
    id: int
    name: str
    supercategory: str | None = None


class _Annotation(msgspec.Struct):
    image_id: int | str
    category_id: int
    bbox: tuple[float, float, float, float]
    iscrowd: bool | float = False
    score: float | None = None


class _Coco(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation]


def read_coco(file: Path, root: Path, remap: Remap) -> Dataset:
    try:
        coco = msgspec.json.decode(read_text(file, MAX_ANNOTATION_BYTES), type=_Coco, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{file} is not a COCO file of boxes: {error}") from error
    categories = _classes(coco)
    class_ids = {category.id: class_id for class_id, category in enumerate(categories)}
    annotations = _by_image(coco, class_ids, file)
    split = split_in(file) or place_of(file.parent, root).split
    bases = _photo_folders(file)
    samples, notes, bare = [], [], []
    for image in coco.images:
        photo, own = locate(image.file_name, bases, remap), annotations[str(image.id)]
        if not own:
            bare.append(photo)
            continue
        try:
            boxes = _boxes(
                own, PixelFrame(photo, image.width or 0, image.height or 0), class_ids, f"{photo}, in {file}"
            )
        except InputError as error:
            notes.append(f"left out {error}")
            continue
        predicted = any(annotation.score is not None for annotation in own)
        where = split or place_of(photo.parent, root).split
        samples.append(Sample(photo, None, boxes, False, where, group_in(photo), id=image.id, model_labelled=predicted))
    # Exporters list every photo, whether anyone has looked at it or not.
    negatives, unfinished = unannotated(bare, root)
    samples += [replace(sample, split=split or sample.split) for sample in negatives]
    labels = tuple(Label(category.name.strip()) for category in categories)
    return Dataset(labels, tuple(samples), (*notes, *unfinished))


def _classes(coco: _Coco) -> list[_Category]:
    """In the order of their ids, without the empty parent category that Roboflow adds."""
    used = {annotation.category_id for annotation in coco.annotations}
    parents = {category.supercategory for category in coco.categories if category.supercategory != category.name}
    classes = (category for category in coco.categories if category.id in used or category.name not in parents)
    return sorted(classes, key=lambda category: category.id)


def _by_image(coco: _Coco, class_ids: dict[int, int], file: Path) -> dict[str, list[_Annotation]]:
    image_ids = {str(image.id) for image in coco.images}
    if len(image_ids) < len(coco.images):
        raise InputError(f"{file}: two images have the same id, so their boxes cannot be told apart")
    annotations = defaultdict(list)
    for index, annotation in enumerate(coco.annotations):
        if str(annotation.image_id) not in image_ids:
            raise InputError(f"{file}, annotations[{index}]: no image has the id {annotation.image_id}")
        if annotation.category_id not in class_ids:
            raise InputError(f"{file}, annotations[{index}]: no category has the id {annotation.category_id}")
        annotations[str(annotation.image_id)].append(annotation)
    return annotations


def _boxes(
    annotations: list[_Annotation], frame: PixelFrame, class_ids: dict[int, int], where: str
) -> tuple[LabelledBox, ...]:
    boxes = []
    for annotation in annotations:
        x, y, w, h = annotation.bbox
        boxes.append(
            frame.box((x, y, x + w, y + h), class_ids[annotation.category_id], where, bool(annotation.iscrowd))
        )
    return tuple(boxes)


def _photo_folders(file: Path) -> list[Path]:
    """Where exporters put the photos. Folders of this file's own split come first, since names repeat across splits."""
    near = [
        folder / name for folder in (file.parent, file.parent.parent) for name in ("", "images", "data", "JPEGImages")
    ]
    near = list(filter(Path.is_dir, near))
    split, suffix = split_in(file), file.stem.rpartition("_")[2]
    below = (child for folder in near for child in sorted(folder.iterdir()))
    own = [child for child in below if child.name == suffix or (split and split_named(child.name) == split)]
    return [folder for child in own for folder in (child, child / "images") if folder.is_dir()] + near
