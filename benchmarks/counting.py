"""How many showings end in the right rows of the ledger, on a board that runs alone. Every showing is scored.

A showing is a real photo whose items slide in, rest and slide out, under sensor noise. Half of them come in a hand.
K210_SHOWINGS limits their number, K210_CASES names the cases to run, and K210_SPLIT=train gives other photos to tune
on. The board is the stand-in, or with K210_FIRMWARE set to a MaixPy image, that on the emulated chip.
"""

import csv
import math
import os
import random
import shutil
import statistics
from bisect import bisect
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageOps

from benchmarks.harness import Row, run_host
from k210_host.link.port import Port
from k210_host.telemetry.parser import Parser
from k210_host.telemetry.records import StockIn
from k210_host.virtual.camera import pointed_at
from k210_host.vision.images import open_rgb

SIDE_PX = 224
BOARD = "fps=10&noise=6"
START_S = 15
TAUGHT_PHOTOS = 20
_STEP_S = 0.05
_HAND_LEAVES_S = 0.3
_SKIN = (196, 160, 140)


class Showing(NamedTuple):
    rows: Counter[str]
    """What the ledger should gain."""
    photo: Image.Image
    mask: Image.Image
    times_s: tuple[float, ...]
    """It enters, comes to rest, starts to leave, and has gone."""
    ways: tuple[float, float]
    """The angles at which it comes and goes."""
    in_hand: bool

    def picture(self, empty: Image.Image, at_s: float) -> Image.Image:
        enters_s, rests_s, leaves_s, gone_s = self.times_s
        if not enters_s < at_s < gone_s:
            return empty
        way = self.ways[at_s > (rests_s + leaves_s) / 2]
        step = np.array([math.cos(way), math.sin(way)]) * SIDE_PX
        x, y = (step * np.interp(at_s, self.times_s, (1, 0, 0, 1))).round().astype(int).tolist()
        picture = self.photo.copy() if (x, y) == (0, 0) else empty.copy()
        picture.paste(self.photo, (x, y), self.mask)
        hand_times_s = (enters_s, rests_s, rests_s + _HAND_LEAVES_S, leaves_s - _HAND_LEAVES_S, leaves_s, gone_s)
        if self.in_hand and (away := np.interp(at_s, hand_times_s, (1, 0, 1, 1, 0, 1))) < 1:
            rows, columns = np.nonzero(np.asarray(self.mask) > 127)
            palm = np.array([columns.mean(), rows.mean()]) + step * (away + 0.12)
            pen = ImageDraw.Draw(picture)
            pen.line([*palm, *(palm + 2 * step)], _SKIN, 50)
            pen.ellipse([*(palm - 32), *(palm + 32)], _SKIN)
        return picture


def _fitted(path: Path) -> Image.Image:
    return ImageOps.fit(open_rgb(path), (SIDE_PX, SIDE_PX))


def _foreground(photo: Image.Image, empty: Image.Image) -> Image.Image:
    difference = np.asarray(ImageChops.difference(photo, empty).filter(ImageFilter.GaussianBlur(2))).max(axis=2)
    mask = Image.fromarray(np.where(difference > min(35, difference.max() - 1), 255, 0).astype(np.uint8))
    return mask.filter(ImageFilter.MaxFilter(5)).filter(ImageFilter.GaussianBlur(1))


def film(photos: Sequence[Path], empty: Image.Image, foods: Sequence[str]) -> list[Showing]:
    """A photo's folder names its food, and a number that starts its name says how many it shows."""
    chance, showings, at_s = random.Random(0), [], float(START_S)
    for path in chance.sample(photos, len(photos))[: int(os.environ.get("K210_SHOWINGS", "120"))]:
        count, photo = int(path.name[0]) if path.name[0].isdigit() else 1, _fitted(path)
        lengths_s = (at_s, chance.uniform(0.3, 0.7), chance.uniform(1.5, 2.2), chance.uniform(0.3, 0.7))
        times_s, ways = tuple(np.cumsum(lengths_s).tolist()), (chance.uniform(0, math.tau), chance.uniform(0, math.tau))
        rows = Counter({path.parent.name: count} if path.parent.name in foods else {})
        showings.append(Showing(rows, photo, _foreground(photo, empty), times_s, ways, chance.random() < 0.5))
        at_s = times_s[3] + chance.uniform(1.1, 1.5)
    return showings


def booked(bundle: Path, showings: Sequence[Showing], empty: Image.Image) -> list[list[tuple[float, str]]]:
    """For each showing, its rows in the ledger, each with the time at which the board had printed it."""
    board, log, ledger = (bundle.with_name(f"{bundle.name}-{name}") for name in ("board", "run.log", "stock.csv"))
    firmware = ["--firmware", image, "--yes"] if (image := os.environ.get("K210_FIRMWARE")) else []
    run_host("flash", bundle, "--port", f"sim:{board}", *firmware)
    starts_s, parser, printed_s = [showing.times_s[0] for showing in showings], Parser(), {}

    def number_at(at_s: float) -> int:
        return max(0, bisect(starts_s, at_s) - 1)

    def in_view() -> Image.Image:
        return showings[number_at(now_s)].picture(empty, now_s)

    now_s = 0.0
    with pointed_at(in_view) as camera, Port(f"sim:{board}?{BOARD}", camera) as port, log.open("wb") as file:
        while (now_s := port.now_s()) < showings[-1].times_s[3] + 2:
            port.sleep(_STEP_S)
            file.write(data := port.read())
            printed_s |= {event.id: port.now_s() for event in parser.feed(data) if type(event) is StockIn}
    run_host("watch", log, "--ledger", ledger, "--json")
    rows: list[list[tuple[float, str]]] = [[] for _ in showings]
    with ledger.open(encoding="utf-8-sig", newline="") as text:
        for row in csv.DictReader(text):
            rows[number_at(printed_s[row["event_id"]])].append((printed_s[row["event_id"]], row["label"]))
    return rows


def outcome(wanted: Counter[str], got: Counter[str]) -> str:
    if got == wanted:
        return "exactly the right rows"
    return "no row" if not got else "a wrong or surplus row" if got - wanted else "too few rows"


def scored(case: str, showings: Sequence[Showing], rows: Sequence[list[tuple[float, str]]]) -> Iterator[Row]:
    got = [Counter(label for _, label in its_rows) for its_rows in rows]
    outcomes = Counter(outcome(showing.rows, labels) for showing, labels in zip(showings, got, strict=True))
    for name in ("exactly the right rows", "too few rows", "no row", "a wrong or surplus row"):
        yield Row(f"{case}, {len(showings)} showings: {name}", 100 * outcomes[name] / len(showings), "%")
    delays_s = [at_s - one.times_s[1] for one, its_rows in zip(showings, rows, strict=True) for at_s, _ in its_rows]
    if delays_s:
        yield Row(f"{case}, {len(delays_s)} rows: median time from rest", statistics.median(delays_s), "s")
        yield Row(f"{case}: rows within a second of rest", 100 * np.mean(np.array(delays_s) <= 1), "%")


def _taught(counter: Path, scratch: Path) -> Path:
    for food in ("apple", "orange"):
        (folder := scratch / "photos" / food).mkdir(parents=True)
        for path in random.Random(0).sample(sorted(counter.glob(f"train/{food}/*loose*")), TAUGHT_PHOTOS):
            shutil.copyfile(path, folder / path.name)
    run_host("learn", "--photos", scratch / "photos", "-o", scratch / "taught")
    return scratch / "taught"


def measure(reference: Path, scratch: Path) -> Iterator[Row]:
    data, split = reference / "data", os.environ.get("K210_SPLIT", "dev")
    cases = os.environ.get("K210_CASES", "taught untaught detector classifier").split()
    empty = _fitted(min(data.glob("counter_empty/**/*.[jp][pn]g")))

    def loose(*foods: str) -> list[Path]:
        return [path for food in foods for path in sorted(data.glob(f"counter/{split}/{food}/*loose*"))]

    def run(case: str, bundle: Path, photos: Sequence[Path], foods: Sequence[str]) -> Iterator[Row]:
        showings = film(photos, empty, foods)
        yield from scored(case, showings, booked(Path(shutil.copytree(bundle, scratch / case)), showings, empty))

    if {"taught", "untaught"} & set(cases):
        bundle = _taught(data / "counter", scratch)
    if "taught" in cases:
        yield from run("taught apples and oranges", bundle, loose("apple", "orange"), ("apple", "orange"))
    if "untaught" in cases:
        yield from run("untaught bananas", bundle, loose("banana"), ())
    if "detector" in cases:
        model, foods = reference / "models/public/fruit3", ("apple", "banana", "orange")
        words = ("--labels", model / "classes.txt", "--anchors", model / "anchors.txt", "-o", scratch / "fruit3")
        run_host("bundle", model / "yolov2.kmodel", *words)
        yield from run("a public detector", scratch / "fruit3", loose(*foods), foods)
    if "classifier" in cases:
        model, photos = reference / "models/grocery_mobilenet", sorted(data.glob(f"grocery/{split}/*/*.jpg"))
        run_host("bundle", model / "nncase.v3.kmodel", "--labels", model / "labels.txt", "-o", scratch / "grocery")
        yield from run("a whole-picture classifier", scratch / "grocery", photos, [one.parent.name for one in photos])
