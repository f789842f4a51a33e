"""Trains the shipped demo from random weights: python -m k210_tools.commands.make_demo PHOTOS WORK"""

import shutil
from pathlib import Path

import click
from msgspec.structs import replace

from k210_host.bundle.store import load_bundle, write_bundle
from k210_host.commands.main import cli
from k210_host.commands.options import EXISTING, PATH
from k210_host.demo.produce import KINDS
from k210_host.demo.scenes import EMPTY, write_scenes
from k210_host.vision.images import find_images, open_rgb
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
GROCERY_FOLDER = {"carrot": "carrots"}
DRAWN_ITEMS = {"train": 140, "dev": 15}
DRAWN_EMPTY = {"train": 450, "dev": 60}
FIRST_ROUND = ("--weights", "random", "--width", "0.25")
# Starting from a bundle freezes the early layers, so these epochs are cheaper than more of the first kind.
SECOND_ROUND = ("--epochs", "45", "--learning-rate", "0.003", "--seed", "1")


@click.command()
@click.argument("photos", type=EXISTING)
@click.argument("work", type=PATH)
def command(photos: Path, work: Path) -> None:
    """PHOTOS holds grocery/ and empty_scenes/. The bundle to ship is left in WORK/bundle. It resumes if stopped."""
    data, labels, first, second = (work / name for name in ("data", "labels.txt", "first", "demo"))
    _gather(photos, data)
    labels.write_text("".join(f"{name}\t{CHINESE[name]}\n" for name in KINDS), encoding="utf-8")
    negatives = ("--negatives", photos / "grocery" / "unknown", "--negatives", photos / "empty_scenes")
    _train(first, data, *negatives, "--labels", labels, *FIRST_ROUND)
    _train(second, data, *negatives, "--labels", labels, "--weights", first, *SECOND_ROUND)
    _copy_bundle(second, work / "bundle")


def _train(run: Path, *words: object) -> None:
    if (run / RECORD_NAME).exists() and read_record(run).finished:
        return
    if status := cli.main(["train", *map(str, words), "-o", str(run)], standalone_mode=False):
        raise SystemExit(status)


def _gather(photos: Path, data: Path) -> None:
    for split in ("train", "dev"):
        rooms = [open_rgb(path) for path in find_images(photos / "empty_scenes" / split)]
        write_scenes(data / split / EMPTY, EMPTY, DRAWN_EMPTY[split], split, rooms)
        for name in KINDS:
            folder = write_scenes(data / split / name, name, DRAWN_ITEMS[split], split, rooms)
            for photo in find_images(photos / "grocery" / split / GROCERY_FOLDER.get(name, name)):
                shutil.copyfile(photo, folder / photo.name)


def _copy_bundle(run: Path, folder: Path) -> None:
    """Without the run's other files, or the places where its photos and its first round were kept."""
    bundle = load_bundle(run)
    origin = {key: value for key, value in bundle.manifest.origin.items() if key != "data"}
    onnx = bundle.onnx_path.read_bytes() if bundle.onnx_path else None
    manifest = replace(bundle.manifest, origin=origin | {"weights": "random"})
    write_bundle(folder, manifest, bundle.kmodel_path.read_bytes(), onnx, bundle.known_images())


if __name__ == "__main__":
    command()
