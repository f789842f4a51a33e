"""What a trained network becomes: an ONNX file, and for the board a compiled, tuned and evaluated bundle."""

import copy
from pathlib import Path

from torch import nn

from k210_host.base.errors import InputError
from k210_host.base.files import write_atomically
from k210_host.base.versioned import write_json
from k210_host.bundle.store import KMODEL_NAME, MANIFEST_NAME, ONNX_NAME, load_bundle, update_manifest
from k210_host.vision.preprocess import preprocess
from k210_tools.compile.build import check_fits, compile_bundle
from k210_tools.data.dataset import Dataset
from k210_tools.evaluate.evaluate import RESULT_NAME, evaluate
from k210_tools.train.export import checked_difference, export_onnx
from k210_tools.train.record import Record
from k210_tools.train.task import Task

COMPARED_PICTURES = 8
RECORDED_KEYS = ("fp32_top1", "int8_top1", "fp32_map50", "int8_map50", "agreement", "operating_point", "unknown")


def check_board_fit(task: Task) -> None:
    try:
        check_fits(export_onnx(task, task.network))
    except InputError as error:
        raise InputError(f"this network will not run on the board; try another --size or --width: {error}") from error


def deliver(task: Task, network: nn.Module, record: Record, folder: Path, source: Path, force: bool) -> None:
    """Write the model into `folder`, and its figures into `record`."""
    network = copy.deepcopy(network).cpu()
    model = export_onnx(task, network)
    pictures = [preprocess(sample.image, *task.size) for sample in task.data.train[:COMPARED_PICTURES]]
    record.onnx_difference = checked_difference(task, network, model, pictures)
    if task.for_board:
        _deliver_bundle(task, model.SerializeToString(), record, folder, source, force)
        return
    for name in (MANIFEST_NAME, KMODEL_NAME) if force else ():
        (folder / name).unlink(missing_ok=True)
    write_atomically(folder / ONNX_NAME, model.SerializeToString())
    record.results = {f"fp32_{name}": value for name, value in task.measure(network).items()}


def _deliver_bundle(task: Task, model: bytes, record: Record, folder: Path, source: Path, force: bool) -> None:
    origin = {
        "run": f"{record.experiment_id}, started {record.started}",
        "network": record.recipe.network,
        "weights": Path(record.facts["weights"]).name,
        "train_manifest_sha256": record.train_manifest_sha256,
        "data": str(source.absolute()),
    }
    # A run that was killed while it tuned or evaluated has left its own bundle.
    if not force and (folder / MANIFEST_NAME).exists():
        force = load_bundle(folder).manifest.origin.get("run") == origin["run"]
    bundle, report = compile_bundle(
        model,
        task.data.train,
        folder,
        task.labels,
        mean=(task.mean,),
        std=(task.std,),
        check_range=False,
        known_images=(sample.digest() for sample in (*task.data.train, *task.data.dev)),
        origin=origin,
        force=force,
        **task.bundle_settings(),
    )
    bundle = update_manifest(bundle, thresholds=task.tune(bundle))
    result = evaluate(bundle, Dataset(task.data.labels, tuple(task.data.dev), tuple(report["notes"])))
    write_json(folder / RESULT_NAME, result)
    record.thresholds = bundle.manifest.thresholds
    record.results = {key: result[key] for key in RECORDED_KEYS if result.get(key) is not None}
    record.results |= {key: report[key] for key in ("kmodel_bytes", "heap_bytes")}
