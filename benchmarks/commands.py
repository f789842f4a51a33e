"""Whole commands on the virtual board, small and large. No other K210 tool does these, so there is no peer."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

from benchmarks.harness import Row, run_host, timed
from k210_host.demo import BUNDLE_FOLDER
from k210_host.demo.scenes import write_scenes


def measure(reference: Path, scratch: Path) -> Iterator[Row]:
    yield from _demo_bundle(scratch)
    yield from _detector(reference)
    yield from _training(reference)


def _demo_bundle(scratch: Path) -> Iterator[Row]:
    with patch.dict(os.environ, NUMBA_CACHE_DIR=str(scratch / "numba")):
        yield from timed({"demo, first run (numba compiles)": ["demo"]}, repeats=1)
    bananas, empty = (write_scenes(scratch / scene, scene, 30) for scene in ("banana", "empty"))
    run_host("flash", BUNDLE_FOLDER, "--port", "sim")
    yield from timed({"--help": ["--help"]}, repeats=10)
    yield from timed({"demo": ["demo"], "inspect": ["inspect", BUNDLE_FOLDER]})
    for frames in (30, 1000):
        banana_log, empty_log = f"banana{frames}.log", f"empty{frames}.log"
        accept = ["accept", "--port", "sim", "--frames", frames, "--force"]
        run_host(*accept, "--scene", "empty", "--camera", empty, "--log", empty_log)
        cases = {
            "accept, demo bundle": [*accept, "--scene", "banana", "--camera", bananas, "--log", banana_log],
            "replay": ["replay", banana_log, "--scene", "banana"],
            "watch, a log": ["watch", banana_log, "--speed", 0],
            "regress": ["regress", banana_log, banana_log],
            "tune": ["tune", banana_log, empty_log],
            "report": ["report", banana_log, "-o", "report.html"],
        }
        yield from timed(
            {f"{case}, {frames:,} frames": words for case, words in cases.items()}, 5 if frames == 30 else 1
        )
    yield from timed({"selftest": ["selftest", "--port", "sim:selftest", "--force"]}, repeats=1)


def _detector(reference: Path) -> Iterator[Row]:
    model = reference / "models/public/fruit3"
    described = ["--labels", model / "classes.txt", "--anchors", model / "anchors.txt", "--threshold", 0.35]
    board = ["--port", "sim", "--camera", reference / "data/fruit_voc/train/banana*"]
    yield from timed({"bundle, 1.9 MB": ["bundle", model / "yolov2.kmodel", *described, "-o", "fruit", "--force"]})
    yield from timed({"flash, 1.9 MB": ["flash", "fruit", "--port", "sim"]}, repeats=1)
    yield from timed(
        {
            "accept, 1.9 MB detector, 30 frames": ["accept", "--scene", "banana", *board],
            "crosscheck, 30 frames": ["crosscheck", *board, "--log", "boxes.log", "--force"],
            "crosscheck of that log": ["crosscheck", "boxes.log"],
            "doctor": ["doctor", *board],
            "capture, 20 pictures": ["capture", "banana", *board],
        },
        repeats=2,
    )
    yield from timed({"crosscheck, 300 frames": ["crosscheck", *board, "--frames", 300]}, repeats=1)
    flash = ["flash", "--port", "sim:theirs"]
    run_host(*flash, "fruit")
    # Without its journal, the board's model and scripts count as somebody else's.
    Path("theirs/flash/k210_journal.json").unlink()
    cases = {"flash, saving 1.9 MB first": [*flash, BUNDLE_FOLDER], "restore": ["restore", "--port", "sim:theirs"]}
    yield from timed(cases, repeats=1)


def _training(reference: Path) -> Iterator[Row]:
    """Three classes, for the fixed costs. The training topic has the full runs."""
    for name in ("banana", "garlic", "leek"):
        shutil.copytree(reference / "data/grocery/train" / name, Path("few", name), copy_function=shutil.copyfile)
    weights = reference / "models/imagenet_mobilenet_v1/mobilenet_v1_0.25_128_quant.npz"
    cases = {
        "train, 103 photos, 2 epochs": ["train", "few", "--weights", weights, "--epochs", 2, "-o", "runs/few"],
        "teach, 103 photos": ["teach", "few", "-o", "teacher"],
        "runs": ["runs", "runs"],
    }
    yield from timed(cases, repeats=1)
