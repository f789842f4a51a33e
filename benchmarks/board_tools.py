"""`host crosscheck`, `doctor` and `capture` on the virtual board. No other K210 tool does these."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import Row, best_time_s, run_host


def measure(reference: Path, scratch: Path) -> Iterator[Row]:
    model, bundle, log = reference / "models/public/fruit3", scratch / "fruit", scratch / "crosscheck.log"
    described = ["--labels", model / "classes.txt", "--anchors", model / "anchors.txt", "--threshold", 0.35]
    run_host("bundle", model / "yolov2.kmodel", *described, "-o", bundle)
    run_host("flash", bundle, "--port", "sim")
    board = ["--port", "sim", "--camera", reference / "data/fruit_voc/train/banana*"]
    cases = {
        "crosscheck of fruit3, 30 frames": ["crosscheck", *board, "--log", log, "--force"],
        "crosscheck of that log": ["crosscheck", log],
        "crosscheck of fruit3, 300 frames": ["crosscheck", *board, "--frames", 300, "--log", log, "--force"],
        "doctor, with fruit3 flashed": ["doctor", *board],
        "capture of 20 pictures": ["capture", "banana", *board],
    }
    for case, words in cases.items():
        yield Row(case, best_time_s(partial(run_host, *words), repeats=2), "s")
