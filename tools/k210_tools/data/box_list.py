"""keras-yolo3's box lists: a line for each photo, with its path and then `left,top,right,bottom,class` for each box."""

import re
from collections.abc import Sequence
from pathlib import Path

from k210_host.base.errors import InputError
from k210_host.bundle.labels import numbered_labels
from k210_tools.data.annotations import PixelFrame, class_number, number
from k210_tools.data.dataset import Dataset, LabelledBox, Sample
from k210_tools.data.layout import Remap, class_list_in, group_in, labels_of_ids, lines_of, locate, place_of, split_in

BOX_LINE = re.compile(rb"\.[a-z]{3,4}[ \t]+(?:-?[\d.]+,){4}\d")
_FIRST_BOX = re.compile(r"\s+(?=-?[\d.]+,)")


def read_box_lists(files: Sequence[Path], root: Path, remap: Remap) -> Dataset:
    samples, notes = [], []
    for file in files:
        for line_number, line in lines_of(file):
            written, *drawn = _FIRST_BOX.split(line)
            photo = locate(written, [file.parent, root, root.parent], remap)
            try:
                frame = PixelFrame(photo, 0, 0)
                boxes = tuple(_box(text, frame, f"{file}, line {line_number}") for text in drawn)
            except InputError as error:
                notes.append(f"left out {error}")
                continue
            split = split_in(file) or place_of(file.parent, root).split or place_of(photo.parent, root).split
            samples.append(Sample(photo, None, boxes, not boxes, split, group_in(photo)))
    used = {class_id for sample in samples for class_id in sample.class_ids}
    class_list = class_list_in(files[0].parent, root, root / "model_data")
    labels = labels_of_ids(class_list, used) if class_list else numbered_labels(max(used, default=-1) + 1)
    if max(used, default=-1) >= len(labels):
        raise InputError(f"{files[0]} has class {max(used)}, which is past the {len(labels)} names in {class_list}")
    return Dataset(labels, tuple(samples), tuple(notes), named=bool(class_list))


def _box(text: str, frame: PixelFrame, where: str) -> LabelledBox:
    values = [number(field, where) for field in text.split(",")]
    if len(values) != 5:
        raise InputError(f"{where}: expected `left,top,right,bottom,class`, but found {len(values)} numbers")
    left, top, right, bottom, class_id = values
    return frame.box((left, top, right, bottom), class_number(class_id, where), where, difficult=False)
