"""The frozen data folder: a class list and three manifests, tied together by SHA-256."""

import hashlib
from pathlib import Path

import msgspec

from k210_host.base.errors import InputError
from k210_host.base.files import read_text, refuse_overwrite, sha256_of, write_atomically
from k210_host.base.limits import MAX_ANNOTATION_BYTES
from k210_host.base.text import printable
from k210_host.base.versioned import read_versioned, write_json
from k210_host.bundle.manifest import Label, Task
from k210_tools.data.dataset import SPLITS, Dataset, some_of
from k210_tools.data.jsonl import encode_jsonl, read_jsonl
from k210_tools.data.layout import Remap

FORMAT_VERSION = 1
INDEX_NAME = "dataset.json"
LABELS_NAME = "labels.json"
HELD_OUT_NAME = "board_acceptance.jsonl"
"""`host train` also writes it into a bundle's folder, for the gate."""
FILE_NAMES = (LABELS_NAME, *(f"{split}.jsonl" for split in SPLITS))


class Index(msgspec.Struct):
    format: int
    task: Task
    labels: tuple[Label, ...]
    sha256: dict[str, str]
    notes: tuple[str, ...] = ()


def is_frozen(folder: Path) -> bool:
    return (folder / INDEX_NAME).is_file() and any((folder / f"{split}.jsonl").is_file() for split in SPLITS)


def refuse_existing_data(folder: Path, force: bool) -> None:
    for name in (INDEX_NAME, *FILE_NAMES):
        refuse_overwrite(folder / name, force)


def freeze(dataset: Dataset, folder: Path, force: bool = False) -> Index:
    """Write a prepared data set. The index goes last, so a folder left half-written fails its own check."""
    refuse_existing_data(folder, force)
    write_json(folder / LABELS_NAME, dataset.labels)
    for split in SPLITS:
        write_atomically(folder / f"{split}.jsonl", encode_jsonl(dataset.split(split).samples, dataset))
    hashes = {name: sha256_of(folder / name) for name in FILE_NAMES}
    index = Index(FORMAT_VERSION, dataset.task, dataset.labels, hashes, tuple(map(printable, dataset.notes)))
    write_json(folder / INDEX_NAME, index)
    return index


def load_frozen(folder: Path, remap: Remap = ()) -> Dataset:
    """Refuses a folder whose manifests or photos have changed since it was frozen."""
    index = read_versioned(folder / INDEX_NAME, Index, FORMAT_VERSION)
    for name in FILE_NAMES:
        path = folder / name
        # Git may turn line ends into CR LF on Windows, which changes nothing that matters.
        text = read_text(path, MAX_ANNOTATION_BYTES).replace("\r\n", "\n")
        if hashlib.sha256(text.encode()).hexdigest() != index.sha256.get(name):
            raise InputError(f"{path} has changed since it was frozen; run `host data` on the manifests to freeze anew")
    dataset = read_jsonl([folder / f"{split}.jsonl" for split in SPLITS], remap)
    if missing := [sample.image for sample in dataset.samples if not sample.image.is_file()]:
        raise InputError(f"{folder} lists photos that are missing: {some_of(missing)}; if moved, use --remap OLD=NEW")
    if changed := [sample.image for sample in dataset.samples if sha256_of(sample.image) != sample.sha256]:
        raise InputError(f"photos have changed since {folder} was frozen: {some_of(changed)}; run `host data` again")
    return dataset
