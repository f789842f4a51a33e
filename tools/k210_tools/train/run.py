"""One run of `host train`, from the lock on its folder to its finished record."""

import hashlib
import json
import time
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Protocol

import torch

from k210_host.base.errors import InputError
from k210_host.base.versioned import write_json
from k210_host.bundle.derived import refuse_other_app
from k210_tools.data.dataset import Dataset
from k210_tools.train.curves import write_curves_csv, write_curves_png
from k210_tools.train.engine import Engine
from k210_tools.train.folder import checkpoint_to_resume, identity_of, locked, save_progress
from k210_tools.train.outcome import check_board_fit, deliver
from k210_tools.train.processes import Team, joined_team
from k210_tools.train.recipe import TASK_OF_NETWORK, Recipe
from k210_tools.train.record import RECORD_NAME, Record
from k210_tools.train.task import Task, TrainingData

SAVE_INTERVAL_S = 20


class Listener(Protocol):
    """Only the leading process is told."""

    def starting(self, record: Record, step: int, steps: int) -> None: ...

    def stepped(self, step: int, epoch_figures: dict[str, float] | None) -> None: ...

    def finishing(self) -> None: ...


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    data: TrainingData
    source: Path
    """Where the data came from, for `host gate` to find its board-acceptance photos."""
    folder: Path
    force: bool = False


def train(job: Job, listener: Listener) -> Record | None:
    """Start or resume the run. Under torchrun, only the leading process gets the record."""
    with ExitStack() as held:
        with joined_team() as team:
            team.from_leader(lambda: held.enter_context(locked(job.folder)))
            engine, record = _start(job, team)
            if not team.leads:
                for _ in engine.run():
                    pass
                return None
            _lead(job.folder, engine, record, listener)
        listener.finishing()
        write_curves_csv(job.folder, engine.history)
        write_curves_png(job.folder, engine.history)
        deliver(engine.task, engine.average, record, job.folder, job.source, job.force)
        record.finished = True
        write_json(job.folder / RECORD_NAME, record)
        return record


def task_class(network: str) -> type[Task]:
    module, name = TASK_OF_NETWORK[network].split(":")
    found: type[Task] = getattr(import_module(f"k210_tools.train.{module}"), name)
    return found


def _start(job: Job, team: Team) -> tuple[Engine, Record]:
    torch.manual_seed(job.recipe.seed)
    task = task_class(job.recipe.network)(job.recipe, job.data)
    record = _new_record(job.folder, task, team)
    if not team.agree_on(identity_of(record)):
        raise InputError("the processes of this run were given different data or options")
    checkpoint = team.from_leader(lambda: checkpoint_to_resume(job.folder, record, job.force))
    if checkpoint is None:
        if parent := job.data.parent:
            team.from_leader(lambda: refuse_other_app(parent, job.folder, job.force))
        task.initialise()
        if task.for_board:
            team.from_leader(lambda: check_board_fit(task))
    engine = Engine(task, team)
    record.schedule = engine.schedule._asdict()
    if checkpoint:
        engine.restore(checkpoint)
        record.started, record.training_s = checkpoint["started"], checkpoint["training_s"]
    return engine, record


def _lead(folder: Path, engine: Engine, record: Record, listener: Listener) -> None:
    saved_at = time.monotonic()

    def save() -> None:
        nonlocal saved_at
        now = time.monotonic()
        record.training_s, saved_at = round(record.training_s + now - saved_at, 1), now
        record.epochs_done = len(engine.history)
        save_progress(folder, record, engine.state())

    save()
    listener.starting(record, engine.step, engine.steps)
    for figures in engine.run():
        if time.monotonic() - saved_at > SAVE_INTERVAL_S or (figures and record.metric in figures):
            save()
        listener.stepped(engine.step, figures)


def _new_record(folder: Path, task: Task, team: Team) -> Record:
    data, (width, height) = task.data, task.size
    train, dev = (Dataset(data.labels, tuple(samples)) for samples in (data.train, data.dev))
    names, settings = [label.en for label in task.labels], task.bundle_settings()
    detects = train.task == "detector"
    fit = ("stretch" if task.for_board else "letterbox") if detects else "centre-crop"
    return Record(
        experiment_id=folder.resolve().name,
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        recipe=task.recipe,
        taxonomy_id=hashlib.sha256(json.dumps(names).encode()).hexdigest(),
        labels=names,
        train_manifest_sha256=train.sha256,
        dev_manifest_sha256=dev.sha256,
        teacher_sha256=data.teacher.sha256 if data.teacher else None,
        train_photos=len(data.train),
        dev_photos=len(data.dev),
        input_contract=f"RGB NCHW {fit} {width}x{height}, (pixel/255 - {task.mean:g})/{task.std:g}",
        decoder=settings.get("decoder", "ultralytics" if detects else "top-1"),
        nms_iou=settings.get("nms"),
        match_iou=0.5 if detects else None,
        loss=task.loss_name,
        facts=task.facts() | ({"boxes": "model-labelled"} if data.is_model_labelled else {}),
        device=torch.cuda.get_device_name(team.device) if team.device.type == "cuda" else "cpu",
        processes=team.size,
        software={name: version(name) for name in ("k210-host", "torch")},
        metric=task.metric,
    )
