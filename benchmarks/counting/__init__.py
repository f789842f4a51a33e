"""How rightly items are counted, through `host watch`, on films that the counter was not tuned on.

With K210_MAIXPY set, the real MaixPy runs too. K210_EARLIER_HOST is the command of an earlier release to compare with.
"""

import csv
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.counting.films import NOISE, Film, Score, Sighting, film_for, output_for, score, share_named, sightings
from benchmarks.harness import Row, run_host
from k210_host.inference.loading import load_model
from k210_host.inference.model import Model
from k210_host.telemetry.parser import read_log
from k210_host.telemetry.records import Frame, StockIn

SEED = 100
FPS = 10
PRESENTATIONS = {"detector": 240, "classifier": 160}
RECOGNISED_SHARE = 0.8
"""As for `host accept`, which asks for 24 frames of 30."""
_MOST_SKIPPED_PICTURES = 30


def bundle_words(reference: Path, task: str) -> list[object]:
    fruit, grocery = reference / "models/public/fruit3", reference / "models/grocery_mobilenet"
    if task == "detector":
        return [fruit / "yolov2.kmodel", "--labels", fruit / "classes.txt", "--anchors", fruit / "anchors.txt"]
    return [grocery / "nncase.v3.kmodel", "--labels", grocery / "labels.txt"]


def seen_at(model: Model, film: Film, at_s: float) -> list[Sighting]:
    return sightings(model, output_for(model, film.frame(at_s), round(at_s * 1000)))


def save_frames(film: Film, folder: Path, fps: int) -> Path:
    folder.mkdir()
    for number, picture in enumerate(film.frames(fps)):
        picture.save(folder / f"{number:06d}.jpg", quality=95)
    return folder


def watched(
    host: Sequence[str], bundle: list[object], camera: Path, board: Path, fps: int | None, image: Path | None
) -> Path:
    """Flash a new board, show it the film, and return its log. The first release's camera has no rate."""
    log, ledger, port = board.with_suffix(".log"), board.with_suffix(".csv"), f"sim:{board}"
    frames = len(list(camera.iterdir())) - _MOST_SKIPPED_PICTURES // 2
    options = f"?noise={NOISE}" + (f"&fps={fps}" if fps else "")
    for words in (
        ["bundle", *bundle, "-o", f"{board}-bundle"],
        ["flash", f"{board}-bundle", "--port", port, *(["--firmware", image, "--yes"] if image else [])],
        ["watch", "--port", port + options, "--camera", camera, "--frames", frames, "--log", log, "--ledger", ledger],
    ):
        subprocess.run([*host, *map(str, words)], check=True, stdout=subprocess.DEVNULL)
    return log


def events_in(log: Path, film: Film, fps: int) -> list[tuple[float, str]]:
    """The ledger's events, at the film's times. A board skips some pictures while its camera starts."""
    accepted, events = [], {}
    for record in read_log(log):
        if type(record) is Frame:
            accepted.append(record.decision == "A")
        elif type(record) is StockIn:
            events.setdefault(record.id, len(accepted) - 1)
    times_s = np.arange(len(accepted) + _MOST_SKIPPED_PICTURES) / fps
    resting = np.any([(item.times_s[1] <= times_s) & (times_s <= item.times_s[2]) for item in film.items], axis=0)
    skipped = max(range(_MOST_SKIPPED_PICTURES), key=lambda count: resting[count:][: len(accepted)][accepted].sum())
    with log.with_suffix(".csv").open(encoding="utf-8-sig", newline="") as file:
        return [((events[row["event_id"]] + skipped) / fps, row["label"]) for row in csv.DictReader(file)]


def rows(case: str, ours: Score, earlier: Score | None) -> Iterator[Row]:
    for name, unit in (("percent_right", "%"), ("missed", "items"), ("surplus", "events")):
        figures = getattr(ours, name), unit, earlier and getattr(earlier, name), "earlier release"
        yield Row(f"{case}, {ours.recognised} items: {name.replace('_', ' ')}", *figures)


def measure(reference: Path, scratch: Path) -> Iterator[Row]:
    ours, earlier = [sys.executable, "-m", "k210_host"], shlex.split(os.environ.get("K210_EARLIER_HOST", ""))
    boards: dict[str, Path | None] = {"stand-in": None}
    if folder := os.environ.get("K210_MAIXPY"):
        boards["real MaixPy"] = next(Path(folder).glob("*_minimum_with_ide_support.bin"))
    for task, count in PRESENTATIONS.items():
        bundle = bundle_words(reference, task)
        run_host("bundle", *bundle, "-o", scratch / task)
        model = load_model(scratch / task)
        film = film_for(model, reference, count, SEED)
        camera = save_frames(film, scratch / f"{task}-film", FPS)
        with ThreadPoolExecutor() as pool:
            old = earlier and pool.submit(watched, earlier, bundle, camera, scratch / f"{task}-0", None, None)
            logs = {
                board: pool.submit(watched, ours, bundle, camera, scratch / f"{task}-{at}", FPS, image)
                for at, (board, image) in enumerate(boards.items(), 1)
            }
            shares = [share_named(film, item, partial(seen_at, model, film)) for item in film.items]
            before = events_in(old.result(), film, FPS) if old else None
            for (board, log), least in product(logs.items(), (RECOGNISED_SHARE, 0.5)):
                events, known = events_in(log.result(), film, FPS), [share >= least for share in shares]
                case = f"{task}, {board}, named in {least:.0%} of frames"
                yield from rows(
                    case, score(film, known, events), None if before is None else score(film, known, before)
                )
