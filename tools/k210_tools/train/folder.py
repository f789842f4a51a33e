"""A run's folder: its lock, its checkpoint, and whether a command starts a run or carries one on."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import msgspec
import torch

from k210_host.base.errors import InputError
from k210_host.base.files import refuse_overwrite, replacing
from k210_host.base.versioned import write_json
from k210_host.bundle.store import (
    FINDER_NAME,
    KMODEL_NAME,
    KNOWN_IMAGES_NAME,
    LESSONS_NAME,
    ONNX_NAME,
    refuse_existing_bundle,
)
from k210_tools.data.frozen import HELD_OUT_NAME, is_frozen
from k210_tools.evaluate.evaluate import REPORT_NAMES
from k210_tools.train.curves import CURVES_NAMES, write_curves_csv
from k210_tools.train.record import RECORD_NAME, Record, read_record

FORMAT_VERSION = 3
CHECKPOINT_NAME = "checkpoint.pt"
LOCK_NAME = ".train.lock"
WRITTEN_NAMES = (
    KMODEL_NAME,
    ONNX_NAME,
    KNOWN_IMAGES_NAME,
    FINDER_NAME,
    LESSONS_NAME,
    RECORD_NAME,
    *CURVES_NAMES,
    *REPORT_NAMES,
)

Checkpoint = dict[str, Any]


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system frees the lock when its process dies, so a killed run leaves none behind."""
    refuse_existing_bundle(folder, force=True)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / LOCK_NAME).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"another run is training in {folder}; wait for it, or choose another folder") from None
    with lock:
        for leftover in folder.glob(f".*.{CHECKPOINT_NAME}"):
            leftover.unlink()
        yield


def identity_of(record: Record) -> dict[str, Any]:
    """All that must be as it was for a run to carry on, under the names that a refusal gives."""
    options = {f"--{name.replace('_', '-')}": value for name, value in msgspec.structs.asdict(record.recipe).items()}
    return {
        "the classes": record.taxonomy_id,
        "the train manifest": record.train_manifest_sha256,
        "the dev manifest": record.dev_manifest_sha256,
        "the teacher's logits": record.teacher_sha256,
        "the starting weights": record.facts.get("weights"),
        **options,
    }


def checkpoint_to_resume(folder: Path, record: Record, force: bool) -> Checkpoint | None:
    """None means that the run starts afresh. An unfinished run of the same command resumes even under `force`."""
    try:
        return _unfinished_checkpoint(folder, record)
    except InputError:
        if force:
            return None
        raise


def _unfinished_checkpoint(folder: Path, record: Record) -> Checkpoint | None:
    earlier = read_record(folder) if (folder / RECORD_NAME).exists() else None
    if earlier and earlier.finished:
        raise InputError(f"the run in {folder} is finished; choose another folder, or pass --force to replace it")
    if not (folder / CHECKPOINT_NAME).exists():
        refuse_existing_bundle(folder, force=False)
        for name in WRITTEN_NAMES if is_frozen(folder) else (*WRITTEN_NAMES, HELD_OUT_NAME):
            refuse_overwrite(folder / name, force=False)
        return None
    checkpoint = read_checkpoint(folder / CHECKPOINT_NAME)
    if checkpoint["format"] < FORMAT_VERSION:
        raise InputError(
            f"an earlier release began the run in {folder}, and its recipe is gone. Carry its weights into a new run: "
            f"add --weights {folder / CHECKPOINT_NAME} and choose another folder"
        )
    if changed := [name for name, value in identity_of(record).items() if checkpoint["identity"].get(name) != value]:
        raise InputError(
            f"the run in {folder} cannot resume, because of a change in {', '.join(changed)}; "
            "give it what it started with, choose another folder, or pass --force to start again"
        )
    return checkpoint


def read_checkpoint(path: Path) -> Checkpoint:
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, EOFError, RuntimeError, ValueError, KeyError, IndexError, OSError) as error:
        raise InputError(f"{path} is damaged, or holds more than tensors; pass --force to start again") from error
    if not isinstance(checkpoint, dict) or not {"format", "identity"} <= checkpoint.keys():
        raise InputError(f"{path} was not written by `host train`; to start from it, pass it as --weights")
    if checkpoint["format"] > FORMAT_VERSION:
        raise InputError(f"{path} has format {checkpoint['format']}, newer than this k210-host reads; update k210-host")
    return checkpoint


def save_progress(folder: Path, record: Record, engine_state: Checkpoint) -> None:
    checkpoint = {
        "format": FORMAT_VERSION,
        "identity": identity_of(record),
        "manifest_sha256": record.train_manifest_sha256,
        "started": record.started,
        "training_s": record.training_s,
        **engine_state,
    }
    with replacing(folder / CHECKPOINT_NAME) as scratch, scratch.open("wb") as file:
        torch.save(checkpoint, file)
    write_json(folder / RECORD_NAME, record)
    # On Windows a spreadsheet locks the file that it shows, which is no reason to stop training.
    with suppress(InputError):
        write_curves_csv(folder, engine_state["history"])
