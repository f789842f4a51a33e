"""JSONL manifests: one photo a line. They are read from other tools, and written by ours."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from k210_host.base.errors import InputError
from k210_host.base.label_names import name_key
from k210_host.bundle.labels import numbered_labels
from k210_host.bundle.manifest import Label
from k210_tools.data.annotations import box_around, class_number
from k210_tools.data.dataset import Dataset, Sample, Split
from k210_tools.data.layout import Remap, group_in, is_called, labels_beside, lines_of, locate, split_in, split_named

FORMAT_VERSION = 1
NEGATIVE_ID = -1


class _Box(msgspec.Struct, omit_defaults=True):
    cx: float
    cy: float
    w: float
    h: float
    class_id: int
    label: str | None = None
    difficult: bool = False
    model_labelled: bool = False


class _Row(msgspec.Struct, omit_defaults=True):
    image: str
    format: int | None = None
    id: str | int | None = None
    sha256: str = ""
    target_id: int | None = None
    label: str | int | None = None
    boxes: list[_Box] | None = None
    split: str | None = None
    group: str | int | None = None
    source_group: str | int | None = None
    model_labelled: bool = False
    # A bad teacher entry costs the row its teacher, and no more.
    teacher_valid: Any = None
    teacher_logits_file: Any = None
    teacher_logits_path: Any = None
    teacher_class_mask: Any = None


def read_jsonl(files: Sequence[Path], remap: Remap = ()) -> Dataset:
    """Manifests that share one set of class ids."""
    names: dict[int, str] = {}
    samples = []
    for file in files:
        bases, split = [file.parent, file.parent.parent], split_in(file) or split_named(file.parent.name)
        for line_number, line in lines_of(file):
            where = f"{file}, line {line_number}"
            row = _decode(line, where)
            _collect_names(row, names, where)
            samples.append(_sample(row, split, bases, remap, where))
    count = max((class_id + 1 for sample in samples for class_id in _ids_in(sample)), default=0)
    listed = labels_beside(files[0].parent)
    if listed and count <= len(listed) and all(is_called(listed[i], name) for i, name in names.items()):
        return Dataset(listed, tuple(samples))
    labels = tuple(Label(names.get(i, label.en)) for i, label in enumerate(numbered_labels(count)))
    return Dataset(labels, tuple(samples), named=bool(names))


def _ids_in(sample: Sample) -> list[int]:
    return [*sample.class_ids, sample.class_id or 0] if sample.boxes else sample.class_ids


def _decode(line: str, where: str) -> _Row:
    try:
        # Python's json, since manifests written by it may hold NaN in keys that we do not read.
        row = msgspec.convert(json.loads(line), _Row, strict=False)
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        raise InputError(f"{where}: not a manifest row: {error}") from error
    if (row.format or FORMAT_VERSION) > FORMAT_VERSION:
        raise InputError(f"{where}: format {row.format} is newer than this k210-host reads; update k210-host")
    return row


def _collect_names(row: _Row, names: dict[int, str], where: str) -> None:
    if row.target_id is None and row.boxes is None and row.label is not None:
        raise InputError(f"{where}: it has a label but no target_id")
    for class_id, name in [(row.target_id, row.label), *((box.class_id, box.label) for box in row.boxes or [])]:
        if class_id is None or class_id < 0 or not isinstance(name, str) or not name.strip():
            continue
        if name_key(names.setdefault(class_id, name.strip())) != name_key(name):
            raise InputError(f"{where}: class {class_id} is {name!r} here, but {names[class_id]!r} in an earlier row")


def _sample(row: _Row, file_split: Split | None, bases: list[Path], remap: Remap, where: str) -> Sample:
    if row.split and not split_named(row.split):
        raise InputError(f"{where}: the split {row.split!r} is none of train, dev, val, test and board_acceptance")
    class_id = None if row.target_id in (None, NEGATIVE_ID) else class_number(row.target_id or 0, where)
    boxes = tuple(
        box_around((box.cx, box.cy, box.w, box.h), class_number(box.class_id, where), where, box.difficult)
        for box in row.boxes or []
    )
    photo = locate(row.image, bases, remap)
    logits, mask = row.teacher_logits_file or row.teacher_logits_path, row.teacher_class_mask
    is_mask = isinstance(mask, list) and all(value in (0, 1) for value in mask)
    group = row.source_group if row.group is None else row.group
    return Sample(
        photo,
        class_id,
        boxes,
        negative=class_id is None and not boxes and (row.target_id == NEGATIVE_ID or row.boxes == []),
        split=split_named(row.split or "") or file_split,
        group=group_in(photo) if group is None else str(group),
        sha256=row.sha256,
        id=row.id,
        model_labelled=row.model_labelled or any(box.model_labelled for box in row.boxes or []),
        teacher_valid=row.teacher_valid is True and (is_mask or mask is None),
        teacher_logits_file=locate(logits, bases, remap) if logits and isinstance(logits, str) else None,
        teacher_class_mask=tuple(map(bool, mask)) if is_mask else None,
    )


def encode_jsonl(samples: Iterable[Sample], dataset: Dataset) -> bytes:
    names, detector = dataset.names, dataset.task == "detector"
    rows = (msgspec.to_builtins(_row(sample, names, detector)) for sample in samples)
    # A file name that is not UTF-8, as a zip from Chinese Windows leaves on Linux, is kept as JSON escapes.
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode(errors="backslashreplace")


def _row(sample: Sample, names: list[str], detector: bool) -> _Row:
    boxes = [_Box(*box[:5], names[box.class_id], box.difficult, sample.model_labelled) for box in sample.boxes]
    return _Row(
        image=sample.image.absolute().as_posix(),
        format=FORMAT_VERSION,
        id=sample.id,
        sha256=sample.sha256,
        target_id=NEGATIVE_ID if sample.negative and not detector else sample.class_id,
        label=None if sample.class_id is None else names[sample.class_id],
        boxes=boxes if detector and sample.labelled else None,
        split=sample.split,
        group=sample.group or None,
        model_labelled=sample.model_labelled,
        teacher_valid=sample.teacher_valid or None,
        teacher_logits_file=sample.teacher_logits_file and sample.teacher_logits_file.absolute().as_posix(),
        teacher_class_mask=sample.teacher_class_mask,
    )
