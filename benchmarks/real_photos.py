"""What the benchmarks on real photos share. They use only commands, so K210_HOST can name another program."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.harness import Row
from k210_host.vision.augment import spread
from k210_host.vision.images import find_images
from k210_tools.pretrain.sources import is_held_out

FRUITS = ("banana", "apple", "orange")


def host(*words: object) -> tuple[dict[str, Any], float]:
    """The result and its CPU seconds. Windows does not count those of child processes, so there they are 0."""
    program = [os.environ["K210_HOST"]] if "K210_HOST" in os.environ else [sys.executable, "-m", "k210_host"]
    before = sum(os.times()[2:4])
    done = subprocess.run([*program, *map(str, words), "--json"], capture_output=True, encoding="utf-8", check=False)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return json.loads(done.stdout), sum(os.times()[2:4]) - before


def copied(sources: Sequence[Path], folder: Path, most: int = 10_000) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for at in spread(len(sources), most):
        shutil.copyfile(sources[at], folder / sources[at].name)
    return folder


def answers(bundle: Path, *groups: Sequence[Path]) -> list[list[str | None]]:
    """What is accepted in each photo of each group. A name that ends in @X,Y asks about the item at that point."""
    said = {Path(one["image"]): _answer(one) for one in inferred(bundle, [one for group in groups for one in group])}
    return [[said[photo] for photo in group] for group in groups]


def inferred(bundle: Path, photos: Sequence[Path]) -> list[dict[str, Any]]:
    batches = (host("infer", bundle, *photos[at : at + 200])[0]["images"] for at in range(0, len(photos), 200))
    return [one for batch in batches for one in batch]


def _answer(result: dict[str, Any]) -> str | None:
    """A model that gives no items has only one answer."""
    _, marked, point = Path(result["image"]).stem.rpartition("@")
    if not (marked and "items" in result):
        return result["accepted"]
    x, y = map(int, point.split(","))
    there = (
        item
        for item in result["items"]
        if item["box"][0] <= x <= item["box"][2] and item["box"][1] <= y <= item["box"][3]
    )
    return next((item["label"] for item in there), None)


def percent(case: str, outcomes: Iterable[object]) -> Row:
    values = list(map(bool, outcomes))
    return Row(f"{case}: {sum(values)} of {len(values)}", 100 * sum(values) / len(values), "%")


def loose(data: Path, split: str, fruit: str) -> list[Path]:
    return sorted((data / "counter" / split / fruit).glob("*_loose_*"))


def no_food(data: Path) -> list[Path]:
    return [photo for name in ("rubbish", "hands") for photo in find_images(data / name) if is_held_out(photo)]
