"""The firmware's work for a frame on real MicroPython, and the time that its printing takes on the wire."""

import json
import os
import random
import shutil
import subprocess
from array import array
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import k210_firmware
from benchmarks.harness import Row, run_host
from k210_host.link.port import BOOT_BAUD
from k210_host.link.session import attach
from k210_host.operations.run import start_run

FRAMES = 100

# The hardware is faked alike for both. The plain loop stands at module level, as people write it.
_SCRIPT = """
import array, json, sys, time
given = json.load(open(sys.argv[2]))

def each_output():
    with open(sys.argv[3], "rb") as file:
        for _ in range(given["frames"]):
            yield tuple(array.array("f", file.read(4 * len(given["labels"]))))

class Fake:
    def to_bytes(self): return b"\\x84\\x10"
    def snapshot(self): return self
    def forward(task, picture): return output
    def load(address): pass
    def show(self, picture, result, boxes, stock): pass
    Image = utils = None

for name in ("sensor", "image", "lcd", "KPU", "Maix", "machine"):
    sys.modules[name] = Fake
sys.path.insert(0, sys.argv[1])
import k210_app, k210_frames, k210_model, k210_storage
k210_storage.SETTINGS_PATH, k210_storage._RUNS_PATH = sys.argv[2], "runs"
k210_frames.print = len
app, model, picture = k210_app.App(None), k210_model.Model(given), Fake()
app.screen = picture
labels, classes, kpu, task = [{"en": label} for label in given["labels"]], len(given["labels"]), Fake, None

ours, plain = [], []
for _ in range(40):
    ours.append(0)
    for output in each_output():
        started = time.ticks_us()
        app.frame(model, picture, picture)
        ours[-1] += time.ticks_diff(time.ticks_us(), started)
    plain.append(0)
    for output in each_output():
        started = time.ticks_us()
        before = time.ticks_ms()
        values = kpu.forward(task, picture)[:]
        took = time.ticks_ms() - before
        best = sorted(range(classes), key=lambda at: values[at], reverse=True)[:5]
        top5 = [(labels[at]["en"], values[at]) for at in best]
        len("V3_FORWARD n=%d elapsed_ms=%d top5=%s" % (len(values), took, top5))
        plain[-1] += time.ticks_diff(time.ticks_us(), started)
print(min(ours), min(plain))
"""


def measure(reference: Path, scratch: Path) -> Iterator[Row]:
    for classes in (100, 34, 500):
        yield _frame_work(classes, scratch)
    yield from _printing(reference)


def _frame_work(classes: int, scratch: Path) -> Row:
    rng = random.Random(classes)
    frames = [[rng.gauss(0, rng.uniform(1, 4)) for _ in range(classes)] for _ in range(FRAMES)]
    for values in frames[::2]:
        values[rng.randrange(classes)] += 12
    settings = {"threshold": 0.5, "margin": 0, "background": -1, "agree": 4, "window": 6, "release": 10}
    settings |= {"v": 1, "task": "classifier", "decoder": "", "address": 0, "kmodel_version": 3, "research_only": True}
    settings |= {"input": [224, 224], "camera_window": [224, 224]}
    given = {**settings, "values": "logits", "labels": [f"food{n}" for n in range(classes)], "frames": len(frames)}
    (scratch / "given.json").write_text(json.dumps(given), "ascii")
    (scratch / "logits").write_bytes(array("f", chain(*frames)).tobytes())
    (scratch / "loops.py").write_text(_SCRIPT, "ascii")
    micropython = os.environ.get("K210_MICROPYTHON") or shutil.which("micropython") or "micropython"
    command = [
        micropython,
        "-X",
        "heapsize=512k",
        "loops.py",
        str(Path(k210_firmware.__file__).parent),
        "given.json",
        "logits",
    ]
    ours_us, plain_us = (int(total) / len(frames) for total in subprocess.check_output(command, cwd=scratch).split())
    return Row(f"Firmware's work a frame, {classes} classes", ours_us, "µs", plain_us, "plain sort-and-format loop")


def _printing(reference: Path) -> Iterator[Row]:
    model = reference / "models/grocery_mobilenet"
    run_host("bundle", model / "nncase.v3.kmodel", "--labels", model / "labels.txt", "-o", "grocery")
    run_host("flash", "grocery", "--port", "sim")
    forward_ms, frames = 25, 100
    with attach(f"sim?forward_ms={forward_ms}", str(reference / "data/grocery/dev/*/*_001.jpg")) as board:
        arrivals = [(board.port.now_s(), lines) for lines in start_run(board, frames) if b"V3_FORWARD" in lines]
    lines = b"".join(lines for _, lines in arrivals).splitlines(keepends=True)
    forward_bytes = sum(len(line) for line in lines if line.startswith(b"V3_FORWARD")) / frames
    period_ms = 1000 * (arrivals[-1][0] - arrivals[0][0]) / (len(arrivals) - 1)
    peer = "the V3_FORWARD line alone at 115200 baud"
    yield Row("Printing a frame, modelled", period_ms - forward_ms, "ms", forward_bytes * 10_000 / BOOT_BAUD, peer)
    yield Row("Telemetry a frame", sum(len(line) for line in lines if line[:2] != b"@S") / frames, "bytes")
