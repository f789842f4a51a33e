"""experiment.json: what a run was, so that nobody compares figures that do not compare."""

from pathlib import Path
from typing import Any

from msgspec import Struct, field

from k210_host.base.errors import InputError
from k210_host.base.versioned import read_versioned
from k210_host.bundle.manifest import Thresholds
from k210_host.bundle.release import why_research_only
from k210_host.bundle.store import MANIFEST_NAME, load_bundle
from k210_tools.train.recipe import Recipe

FORMAT_VERSION = 1
RECORD_NAME = "experiment.json"

# Runs that differ in any of these were not given the same test.
COMPARED = {
    "taxonomy_id": "classes",
    "dev_manifest_sha256": "dev photos",
    "metric": "metric",
    "input_contract": "input contract",
    "decoder": "decoder",
    "nms_iou": "NMS",
    "match_iou": "matching IoU",
}


class Record(Struct, kw_only=True):
    format: int = FORMAT_VERSION
    experiment_id: str
    started: str
    finished: bool = False
    research_only: bool = True
    """Until the run's bundle has passed `host gate` on hardware, which `find_runs` looks up."""
    recipe: Recipe
    taxonomy_id: str
    labels: list[str]
    train_manifest_sha256: str
    dev_manifest_sha256: str
    teacher_sha256: str | None = None
    train_photos: int
    dev_photos: int
    input_contract: str
    decoder: str
    nms_iou: float | None = None
    match_iou: float | None = None
    loss: str
    schedule: dict[str, float] = field(default_factory=dict)
    facts: dict[str, Any]
    epochs_done: int = 0
    training_s: float = 0.0
    device: str
    processes: int
    software: dict[str, str]
    onnx_difference: float | None = None
    thresholds: Thresholds | None = None
    """As training chose them. `find_runs` gives the bundle's own, which `host tune` may have changed."""
    metric: str
    results: dict[str, Any] = field(default_factory=dict)


def read_record(folder: Path) -> Record:
    return read_versioned(folder / RECORD_NAME, Record, FORMAT_VERSION)


def find_runs(paths: list[Path]) -> dict[Path, Record]:
    """Each path is a run's folder, or has runs one or two levels down."""
    folders: list[Path] = []
    for path in paths:
        found = sorted(file.parent for depth in ("", "*/", "*/*/") for file in path.glob(depth + RECORD_NAME))
        if not found:
            raise InputError(f"there is no run in or under {path}: `host train -o DIR` writes DIR/{RECORD_NAME}")
        folders += found
    runs = {folder: read_record(folder) for folder in folders}
    for folder, record in runs.items():
        if record.finished and (folder / MANIFEST_NAME).exists():
            bundle = load_bundle(folder)
            record.research_only = why_research_only(bundle) is not None
            record.thresholds = bundle.manifest.thresholds
    return runs


def differences(record: Record, reference: Record) -> list[str]:
    """Why `record`'s figures cannot be set against those of `reference`."""
    return [name for key, name in COMPARED.items() if getattr(record, key) != getattr(reference, key)]
