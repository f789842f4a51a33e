"""Trains the shipped demo: python -m k210_tools.commands.make_demo PHOTOS START TEACHER WORK"""

import shutil
from pathlib import Path

import click
import numpy as np
import torch
from msgspec.structs import replace

from k210_host.base.files import replacing
from k210_host.bundle.labels import read_labels
from k210_host.bundle.seen import inherited_entries
from k210_host.bundle.store import load_bundle, write_bundle
from k210_host.commands.main import cli
from k210_host.commands.options import EXISTING, PATH
from k210_host.commands.output import note
from k210_host.demo.produce import KINDS
from k210_host.demo.scenes import EMPTY, STREAMS, draw_scene, write_scenes
from k210_host.kmodel.simulator import Simulator
from k210_host.learning.adding import with_class
from k210_host.learning.prototype_files import embedding_model, head_of, kmodel_with, onnx_with, with_room_to_learn
from k210_host.learning.prototypes import Head
from k210_host.vision.images import find_images, open_rgb
from k210_tools.data.dataset import Dataset
from k210_tools.data.prepare import prepare
from k210_tools.networks.mobilenet_weights import load_pretrained, weights_path
from k210_tools.train.data import training_data
from k210_tools.train.engine import Engine
from k210_tools.train.processes import Team
from k210_tools.train.pupil import PupilTask
from k210_tools.train.recipe import Recipe
from k210_tools.train.record import RECORD_NAME, read_record

CHINESE = {
    "apple": "苹果",
    "banana": "香蕉",
    "carrot": "胡萝卜",
    "cucumber": "黄瓜",
    "lemon": "柠檬",
    "orange": "橙子",
    "pear": "梨",
    "pepper": "甜椒",
    "potato": "土豆",
    "tomato": "番茄",
}
NAME_OF_FOLDER = {"carrots": "carrot"}
DRAWN_ITEMS = {"train": 60, "dev": 10}
DRAWN_EMPTY = {"train": 200, "dev": 40}
BANANA_SCENES, CLUTTERED_SCENES, CLUTTER_ROUNDS, CLUTTER_SCORE = 100, 1000, 2, 0.1
PUPIL_EPOCHS, PUPIL_RATE, LAST_EPOCHS = 22, 0.005, 4


@click.command()
@click.argument("photos", type=EXISTING)
@click.argument("start")
@click.argument("teacher")
@click.argument("work", type=PATH)
def command(photos: Path, start: str, teacher: str, work: Path) -> None:
    """PHOTOS holds grocery/ and empty_scenes/. The bundle to ship is left in WORK/bundle.

    START and TEACHER are given as --weights is: the demo's backbone begins as the first, and imitates the second.
    The run learns every kind of produce, so that its embedding suits `host learn`. Ten of them are kept.
    """
    data, labels, weights, run = (work / name for name in ("data", "labels.txt", "pupil.pt", "demo"))
    others = _gather(photos, data)
    lines = [*(f"{name}\t{CHINESE[name]}" for name in KINDS), "background\t背景", *others]
    labels.write_text("\n".join(lines), encoding="utf-8")
    if not weights.exists():
        _train_pupil(prepare([data], labels=read_labels(labels)), start, teacher, weights)
    words = ("train", data, "--labels", labels, "--weights", weights, "--epochs", LAST_EPOCHS, "-o", run)
    is_trained = (run / RECORD_NAME).exists() and read_record(run).finished
    if not is_trained and (status := cli.main(list(map(str, words)), standalone_mode=False)):
        raise SystemExit(status)
    _keep_first_classes(run, len(KINDS) + 1, work / "bundle", inherited_entries(weights_path(start)))


def _train_pupil(dataset: Dataset, start: str, teacher: str, weights: Path) -> None:
    recipe = Recipe(network="classifier", weights=start, epochs=PUPIL_EPOCHS, learning_rate=PUPIL_RATE)
    torch.manual_seed(recipe.seed)
    task = PupilTask(recipe, training_data(dataset, recipe, None, False, keep_order=True), load_pretrained(teacher))
    task.initialise()
    engine = Engine(task, Team(torch.device("cpu")))
    for figures in filter(None, engine.run()):
        note(", ".join(f"{name} {value:.3g}" for name, value in figures.items()))
    with replacing(weights) as scratch:
        torch.save(engine.average.state_dict(), scratch)


def _gather(photos: Path, data: Path) -> list[str]:
    """Return the kinds that are not kept. No real dev photo is taken, so all of them can measure the result."""
    rooms = [open_rgb(path) for path in find_images(photos / "empty_scenes/train")]
    for split in ("train", "dev"):
        write_scenes(data / split / "background", EMPTY, DRAWN_EMPTY[split], split, rooms)
        for name in KINDS:
            write_scenes(data / split / name, name, DRAWN_ITEMS[split], split, rooms)
    kinds = {folder: NAME_OF_FOLDER.get(folder.name, folder.name) for folder in (photos / "grocery/train").iterdir()}
    negatives = dict.fromkeys((photos / "grocery/unknown/train", photos / "empty_scenes/train"), "background")
    for folder, name in (kinds | negatives).items():
        (data / "train" / name).mkdir(exist_ok=True)
        for photo in find_images(folder):
            shutil.copyfile(photo, data / "train" / name / photo.name)
    return sorted(set(kinds.values()) - set(KINDS))


def _keep_first_classes(run: Path, count: int, folder: Path, seen_earlier: set[str]) -> None:
    """Without the run's other files, or the place where its photos were kept."""
    bundle = load_bundle(run)
    kmodel, manifest = bundle.kmodel_path.read_bytes(), bundle.manifest
    whole = head_of(kmodel)
    assert whole and bundle.onnx_path
    kept = whole.keeping(whole.owners < count)
    head = _fitted_to_drawings(Head(kept.prototypes, kept.owners, count, kept.offsets), kmodel)
    manifest = replace(
        manifest,
        labels=manifest.labels[:count],
        output=replace(manifest.output, shape=(count, 1, 1)),
        origin={key: value for key, value in manifest.origin.items() if key not in ("data", "weights")},
    )
    kmodel = with_room_to_learn(kmodel_with(kmodel, head))
    # Hashes alone, since a thumbnail is a small copy of somebody's photo.
    seen = bundle.known_images() | {entry.partition(" ")[0] for entry in seen_earlier}
    write_bundle(folder, manifest, kmodel, onnx_with(bundle.onnx_path, head), seen, force=True)


def _fitted_to_drawings(head: Head, kmodel: bytes) -> Head:
    """Drawn boxes and lids come in the colours of drawn food, so those that score as food become more background."""
    simulator, background_id = Simulator(embedding_model(kmodel)), head.classes - 1

    def embeddings(label: str, count: int) -> np.ndarray:
        streams = (np.random.default_rng([STREAMS.index("train"), number, *label.encode()]) for number in range(count))
        return np.stack([simulator.run(np.asarray(draw_scene(label, rng)).transpose(2, 0, 1)) for rng in streams])

    head = with_class(head, list(KINDS).index("banana"), embeddings("banana", BANANA_SCENES))
    scenes = embeddings(EMPTY, CLUTTERED_SCENES)
    for _ in range(CLUTTER_ROUNDS):
        mistaken = head.scores(scenes[:, 0])[:, :background_id].max(1) > CLUTTER_SCORE
        head = with_class(head, head.classes, scenes[mistaken])
    return Head(head.prototypes, head.owners.clip(max=background_id), background_id + 1, head.offsets)


if __name__ == "__main__":
    command()
