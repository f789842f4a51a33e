"""Whole commands, small and large, in CPU seconds. No other K210 tool does these, so there is no peer."""

import os
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from unittest.mock import patch

from PIL import Image

from benchmarks.harness import Row, run_host
from k210_host.demo import BUNDLE_FOLDER
from k210_host.demo.scenes import write_scenes


def measure(reference: Path, scratch: Path) -> Iterator[Row]:
    yield from _demo_bundle(scratch)
    yield from _photos(reference)
    yield from _detector(reference)
    yield from _training(reference)


def timed(cases: Mapping[str, Sequence[object]], repeats: int = 3) -> Iterator[Row]:
    """The least of several runs, with imports. Windows does not count a child's time, so there it is elapsed time."""

    def clock_s() -> float:
        return time.perf_counter() if os.name == "nt" else sum(os.times()[2:4])

    def cost_s(words: Sequence[object]) -> float:
        started_s = clock_s()
        run_host(*words)
        return clock_s() - started_s

    for case, words in cases.items():
        yield Row(case, min(cost_s(words) for _ in range(repeats)), "s")


def _photos(reference: Path) -> Iterator[Row]:
    photos, model = reference / "data/grocery", reference / "models/grocery_mobilenet"
    bananas = photos / "dev/banana"
    Path("phone/banana").mkdir(parents=True)
    for path in sorted(bananas.glob("*.jpg")):
        with Image.open(path) as photo:
            photo.resize((4000, 3000)).save(Path("phone/banana", path.name), quality=90)
    described = ["--labels", model / "labels.txt", "--mean", 0.5, "--std", 0.5, "--force"]
    run_host("bundle", model / "nncase.v3.kmodel", *described, "-o", "int8")
    run_host("bundle", model / "nncase.v3.kmodel", *described, "--onnx", model / "model.onnx", "-o", "both")
    cases: dict[str, Sequence[object]] = {
        "data, 22 photos": ["data", bananas],
        "data, 3,088 photos": ["data", photos],
        "infer, one photo": ["infer", "int8", min(bananas.glob("*.jpg"))],
        "infer, 22 photos of 12 megapixels": ["infer", "int8", "phone"],
        "eval, kmodel only, 22 photos": ["eval", "int8", bananas],
        "eval, 22 photos": ["eval", "both", bananas],
        "eval, 22 photos of 12 megapixels": ["eval", "both", "phone"],
        "inspect, an ONNX file": ["inspect", model / "model.onnx"],
    }
    yield from timed(cases)
    yield from timed({"eval, 852 photos": ["eval", "both", photos / "dev"]}, repeats=1)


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
