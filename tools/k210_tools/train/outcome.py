"""What a trained network becomes: an ONNX file, and for the board a compiled, tuned and evaluated bundle."""

import copy
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from torch import nn

from k210_host.base.errors import InputError
from k210_host.base.files import remove_file, write_atomically
from k210_host.bundle.derived import write_derived
from k210_host.bundle.describe import board_summary
from k210_host.bundle.seen import inherited_entries, photo_entries, seen_among
from k210_host.bundle.store import (
    FINDER_NAME,
    KMODEL_NAME,
    LESSONS_NAME,
    MANIFEST_NAME,
    ONNX_NAME,
    load_bundle,
    write_bundle,
)
from k210_tools.compile.compiler import check_fits, compile_bundle
from k210_tools.data.dataset import Dataset
from k210_tools.data.frozen import HELD_OUT_NAME, is_frozen
from k210_tools.data.jsonl import encode_jsonl
from k210_tools.evaluate.evaluate import evaluate
from k210_tools.evaluate.report import write_report
from k210_tools.networks.mobilenet_weights import weights_path
from k210_tools.train.export import checked_difference, export_onnx
from k210_tools.train.record import Record
from k210_tools.train.task import Task

COMPARED_PICTURES = 8
RECORDED_KEYS = (
    "fp32_top1",
    "int8_top1",
    "fp32_map50",
    "int8_map50",
    "agreement",
    "operating_point",
    "unknown",
)


def check_board_fit(task: Task) -> None:
    try:
        check_fits(export_onnx(task, task.outline()))
    except InputError as error:
        raise InputError(f"this network will not run on the board; try another --size or --width: {error}") from error


def deliver(task: Task, network: nn.Module, record: Record, folder: Path, source: Path, force: bool) -> None:
    """Write the model into `folder`, and its figures into `record`."""
    network = task.finished(copy.deepcopy(network).cpu())
    model = export_onnx(task, network)
    pictures = [task.as_input(sample) for sample in task.data.train[:COMPARED_PICTURES]]
    record.onnx_difference = checked_difference(task, network, model, pictures)
    if task.for_board:
        _deliver_bundle(task, model.SerializeToString(), record, folder, source, force)
        return
    for name in (MANIFEST_NAME, KMODEL_NAME) if force else ():
        remove_file(folder / name)
    write_atomically(folder / ONNX_NAME, model.SerializeToString())
    record.results = {f"fp32_{name}": value for name, value in task.measure(network).items()}


def _deliver_bundle(task: Task, model: bytes, record: Record, folder: Path, source: Path, force: bool) -> None:
    data = task.data
    origin = {
        "run": f"{record.experiment_id}, started {record.started}",
        "network": record.recipe.network,
        "weights": Path(record.facts["weights"]).name,
        "train_manifest_sha256": record.train_manifest_sha256,
        "data": str(source.absolute()),
        **({"boxes": "model-labelled"} if data.is_model_labelled else {}),
    }
    # A run that was killed while it evaluated has left its own bundle.
    if not force and (folder / MANIFEST_NAME).exists():
        force = load_bundle(folder).manifest.origin.get("run") == origin["run"]
    # The evaluation below compares FP32 with INT8. A barely trained network may fail that, and is kept all the same.
    unchecked: dict[str, Any] = {"check_range": False, "check_likeness": False}
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        settings: dict[str, Any] = {
            "mean": (task.mean,),
            "std": (task.std,),
            "origin": origin,
            **task.bundle_settings(),
        }
        samples = task.calibration(Path(scratch))
        draft, report = compile_bundle(model, samples, Path(scratch, "draft"), task.labels, **unchecked, **settings)
        draft = task.completed(draft)
        kmodel = draft.kmodel_path.read_bytes()
        onnx, finder, lessons = map(draft.member, (ONNX_NAME, FINDER_NAME, LESSONS_NAME))
    learnt = [*photo_entries(s.image for s in data.train), *inherited_entries(weights_path(record.facts["weights"]))]
    # People choose among runs by their dev figures, so those photos cannot pass a gate either.
    seen = [*learnt, *photo_entries(sample.image for sample in data.dev)]
    write = partial(write_derived, data.parent) if data.parent else write_bundle
    bundle = write(folder, draft.manifest, kmodel, onnx, seen, force, finder=finder, lessons=lessons)
    _list_held_out(Dataset(data.labels, tuple(data.held_out)), folder)

    result, findings = (
        evaluate(bundle, Dataset(data.labels, tuple(data.dev), (*data.notes, *report["notes"]))),
        task.findings(),
    )
    doubts = [*findings.get("doubtful_labels", ()), *result.get("doubtful_labels", ())]
    result |= findings | {"doubtful_labels": doubts}
    if bundle.manifest.task == "classifier":
        result["seen_before"] = len(seen_among(learnt, (sample.image for sample in data.dev)))
    write_report(result, folder)
    record.thresholds = bundle.manifest.thresholds
    record.results = {key: result[key] for key in RECORDED_KEYS if result.get(key) is not None}
    summary = board_summary(bundle)
    record.results |= {"kmodel_bytes": summary.file_bytes, "heap_bytes": summary.heap_bytes}


def _list_held_out(held_out: Dataset, folder: Path) -> None:
    """For `host gate`, which could not otherwise tell which photos the split left out. Frozen data lists its own."""
    if is_frozen(folder):
        return
    if held_out.samples:
        write_atomically(folder / HELD_OUT_NAME, encode_jsonl(held_out.samples, held_out))
    else:
        remove_file(folder / HELD_OUT_NAME)
