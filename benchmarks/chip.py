"""The emulated chip's CPU time and memory. It needs MaixPy's standard build in K210_MAIXPY's folder, and Linux."""

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import Row, run_host
from k210_host.demo.scenes import write_scenes
from k210_host.virtual.fitting import firmware_regions, fit

ROOT = Path(__file__).resolve().parent.parent
YOLO_SECONDS = 30


class Cost(NamedTuple):
    cpu_s: float
    peak_mb: float


def _cost(words: Sequence[object]) -> Cost:
    with Path("output.txt").open("w+", encoding="utf-8") as output:
        command = [sys.executable, "-m", "k210_host", *map(str, words)]
        child = subprocess.Popen(command, stdout=output, stderr=output)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    said = Path("output.txt").read_text("utf-8")
    if child.returncode or "Traceback" in said:
        raise RuntimeError(f"{words} ended with status {child.returncode}: {said}")
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def measure(reference: Path, scratch: Path) -> Iterator[Row]:
    images = sorted(Path(os.environ.get("K210_MAIXPY", scratch)).glob("maixpy_v0.6.2_*[0-9].bin"))
    if not images:
        print("Left out: K210_MAIXPY names no folder with MaixPy's standard build.", file=sys.stderr)
        return
    image = images[-1]
    # The first run after an installation compiles the chip's inner loops.
    run_host("sim", "--firmware", image, "--seconds", 0.1)
    fit(scratch / "ours", 16 << 20, firmware_regions(image), {})
    write_scenes(scratch / "scenes/banana", "banana", 30)
    Path("hello.py").write_text("print('hello')\n", "utf-8")
    costs = []
    for case, words in {
        "`sim` of a one-line script": ["sim", "hello.py", "--firmware", image],
        "`flash` of the demo to a board that holds MaixPy": ["flash", "--port", "sim:ours"],
        "`accept` of 30 frames": ["accept", "--scene", "banana", "--camera", "scenes/banana", "--port", "sim:ours"],
        "`flash --firmware` with the demo, through kflash's stub": ["flash", "--firmware", image, "--port", "sim:new"],
    }.items():
        costs.append(_cost(words))
        yield Row(case, costs[-1].cpu_s, "CPU s")

    page, voc = (ROOT / "docs/virtual-board.md").read_text("utf-8"), reference / "models/public/voc20"
    Path("detect.py").write_text(page.partition("```python\n")[2].partition("```")[0], "utf-8")
    inputs = ["--firmware", image, "--model", voc / "yolo.kmodel", "--camera", voc / "dog.bmp"]
    costs.append(_cost(["sim", "detect.py", *inputs, "--seconds", YOLO_SECONDS]))
    yield Row(f"{YOLO_SECONDS} s of the manual's YOLOv2 loop", costs[-1].cpu_s, "CPU s", YOLO_SECONDS, "real time")
    yield Row("Peak memory of all of these", max(cost.peak_mb for cost in costs), "MB")
