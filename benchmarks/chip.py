"""The emulated chip's CPU time and memory, beside the probe: a first sketch of it, which runs on the first release.

It needs Sipeed's standard build in the folder that K210_MAIXPY names, a git clone, and Linux.
"""

import io
import os
import subprocess
import sys
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import Row, run_host
from k210_host.virtual.fitting import firmware_regions, fit

ROOT = Path(__file__).resolve().parent.parent
FIRST_RELEASE = "b09afaa"
PACKAGES = {"k210_host": "host/k210_host", "k210_firmware": "firmware", "k210_boards": "boards"}
YOLO_SECONDS = 30


class Cost(NamedTuple):
    cpu_s: float
    peak_mb: float


def _cost(words: Sequence[object], environment: Mapping[str, str]) -> Cost:
    with Path("output.txt").open("w+", encoding="utf-8") as output:
        command = [sys.executable, *map(str, words)]
        child = subprocess.Popen(command, env=os.environ | environment, stdout=output, stderr=output)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    said = Path("output.txt").read_text("utf-8")
    if child.returncode not in (0, 1) or "Traceback" in said:
        raise RuntimeError(f"{words} ended with status {child.returncode}: {said}")
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def _first_release(scratch: Path) -> Path:
    archive = subprocess.run(["git", "-C", ROOT, "archive", FIRST_RELEASE], capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(scratch / "release", filter="data")
    for package, folder in PACKAGES.items():
        (scratch / "release" / folder).rename(scratch / "release" / package)
    return scratch / "release"


def measure(reference: Path, scratch: Path) -> Iterator[Row]:
    images = sorted(Path(os.environ.get("K210_MAIXPY", scratch)).glob("maixpy_v*[0-9].bin"))
    if not images:
        print("Left out: K210_MAIXPY names no folder with MaixPy's standard build.", file=sys.stderr)
        return
    image, host, probe = images[-1], ["-m", "k210_host"], [reference / "probe/real_host.py"]
    for_probe = {"MAIXPY": str(image), "PYTHONPATH": str(_first_release(scratch)), "PYTHONDONTWRITEBYTECODE": "1"}
    # The first run after an installation compiles the chip's inner loops.
    run_host("sim", "--firmware", image, "--seconds", 0.1)
    fit(scratch / "ours", 16 << 20, firmware_regions(image), {})
    bananas = next((reference / "data/grocery/dev").glob("[Bb]anana"))
    costs = []
    for case, words in {
        "`flash` of the demo to a board that holds MaixPy": ["flash"],
        "`accept` of 30 frames": ["accept", "--scene", "banana", "--camera", bananas],
    }.items():
        costs.append(_cost([*host, *words, "--port", "sim:ours"], {}))
        yield Row(
            case, costs[-1].cpu_s, "CPU s", _cost([*probe, *words, "--port", "sim:probe"], for_probe).cpu_s, "probe"
        )
    costs.append(_cost([*host, "flash", "--firmware", image, "--port", "sim:new"], {}))
    yield Row("`flash --firmware` with the demo, through kflash's stub", costs[-1].cpu_s, "CPU s")

    page, voc = (ROOT / "docs/virtual-board.md").read_text("utf-8"), reference / "models/public/voc20"
    Path("detect.py").write_text(page.partition("```python\n")[2].partition("```")[0], "utf-8")
    inputs = ["--firmware", image, "--model", voc / "yolo.kmodel", "--camera", voc / "dog.bmp"]
    costs.append(_cost([*host, "sim", "detect.py", *inputs, "--seconds", YOLO_SECONDS], {}))
    yield Row(f"{YOLO_SECONDS} s of the manual's YOLOv2 loop", costs[-1].cpu_s, "CPU s", YOLO_SECONDS, "real time")
    yield Row("Peak memory of all of these", max(cost.peak_mb for cost in costs), "MB")
