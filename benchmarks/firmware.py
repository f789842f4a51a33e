"""Frames a second on the emulated chip's clock, beside a plain MaixPy loop at its best.

That loop has two camera buffers too, prints one line a frame, and draws three frames a second, as we do at the least.
It needs the standard build in the folder that K210_MAIXPY names.
"""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from benchmarks.harness import Row, run_host
from benchmarks.learning import hundred_foods
from benchmarks.real_photos import loose
from k210_host.demo import BUNDLE_FOLDER
from k210_host.kmodel.memory import STANDARD
from k210_host.link import repl
from k210_host.link.port import Port
from k210_host.link.session import attach
from k210_host.link.transfer import write_file
from k210_host.operations.run import board_run

FRAMES = 70
CAMERA_FPS = 30
_UNTIMED_FRAMES = 10
_FRAME_LINES = (b"V3_FORWARD", b"@B", b"BOXES")

_PLAIN_START = """import json, lcd, sensor, time, KPU as kpu
given = json.load(open("/flash/k210_settings.json"))
labels = given["labels"]
lcd.init()
sensor.reset(dual_buff=True)
sensor.set_pixformat(sensor.RGB565)
sensor.set_framesize(sensor.QVGA)
sensor.set_windowing(tuple(given["camera_window"]))
sensor.run(1)
task = kpu.load(given["address"])
shown = 0
"""
_PLAIN_CLASSIFIER = """while True:
    img = sensor.snapshot()
    started = time.ticks_ms()
    values = kpu.forward(task, img)[:]
    took = time.ticks_ms() - started
    best = sorted(range(len(values)), key=lambda at: values[at], reverse=True)[:5]
    print("V3_FORWARD n=%d elapsed_ms=%d top5=%s" % (len(values), took, [(labels[at], values[at]) for at in best]))
    if time.ticks_ms() - shown >= 333:
        shown = time.ticks_ms()
        img.draw_string(2, 2, labels[best[0]], scale=2)
        lcd.display(img)
"""
# It prints a third of what Sipeed's own example does, which makes it the harder peer.
_PLAIN_DETECTOR = """kpu.init_yolo2(task, given["threshold"], given["nms"], 5, tuple(given["anchors"]))
while True:
    img = sensor.snapshot()
    boxes = kpu.run_yolo2(task, img) or ()
    print("BOXES", *["%d,%.2f,%d,%d,%d,%d" % ((box.classid(), box.value()) + box.rect()) for box in boxes])
    if time.ticks_ms() - shown >= 333:
        shown = time.ticks_ms()
        for box in boxes:
            img.draw_rectangle(box.rect())
            img.draw_string(box.x(), box.y(), labels[box.classid()])
        lcd.display(img)
"""


class Case(NamedTuple):
    name: str
    bundle: str
    camera: str
    plain_loop: str
    kpu_mhz: int = 0
    """Lowered from 400 until the model takes 25 ms."""


def measure(reference: Path, scratch: Path) -> Iterator[Row]:
    image = Path(os.environ.get("K210_MAIXPY", "")) / STANDARD.image
    run_host("flash", "--firmware", image, "--port", "sim:blank")
    for case in _cases(reference):
        ours = _flashed(case)
        rate = _rate(_alone(ours, case.camera))
        if case.plain_loop:
            plain = _with_main(ours, _PLAIN_START + case.plain_loop)
            yield Row(f"{case.name}: no host", rate, "frames/s", _rate(_alone(plain, case.camera)), "plain loop")
        else:
            yield Row(f"{case.name}: no host", rate, "frames/s", CAMERA_FPS, "the camera's limit")
        with board_run(f"sim:{ours}", case.camera, FRAMES) as run:
            rate = _rate(_frame_times_s(run, run.board.port))
        yield Row(f"{case.name}: with a host", rate, "frames/s", CAMERA_FPS, "the camera's limit")


def _cases(reference: Path) -> Iterator[Case]:
    grocery, voc = reference / "models/grocery_mobilenet", reference / "models/public/voc20"
    photos = str(reference / "data/grocery/dev/*/*_001.jpg")
    run_host("bundle", grocery / "nncase.v3.kmodel", "--labels", grocery / "labels.txt", "-o", "grocery")
    yield Case("Classifier, 25 ms", "grocery", photos, _PLAIN_CLASSIFIER, 240)
    about = json.loads((voc / "model.json").read_text("utf-8"))
    Path("labels.txt").write_text("\n".join(about["labels"]), "utf-8")
    Path("anchors.txt").write_text(",".join(map(str, about["anchors"])), "utf-8")
    described = "--labels", "labels.txt", "--anchors", "anchors.txt", "--threshold", 0.3
    run_host("bundle", voc / "yolo.kmodel", *described, "-o", "voc")
    scene = _five_items(voc / "dog.bmp")
    yield Case("Detector with five items, 25 ms with its decoding", "voc", scene, _PLAIN_DETECTOR, 276)
    yield Case("Detector with five items, 25 ms before its decoding", "voc", scene, _PLAIN_DETECTOR, 190)
    one, three = (str(loose(reference / "data", "train", "orange")[at]) for at in (0, -1))
    yield Case("The demo, one item", str(BUNDLE_FOLDER), one, "")
    yield Case("The demo, three items", str(BUNDLE_FOLDER), three, "")
    hundred = str(hundred_foods(reference / "data", Path("hundred"))[0])
    yield Case("100 foods, one item", hundred, one, "")
    yield Case("100 foods, three items", hundred, three, "")


def _five_items(photo: Path) -> str:
    with Image.open(photo) as whole:
        dog = whole.convert("RGB").crop((40, 70, 150, 235)).resize((100, 118))
    scene = Image.new("RGB", (320, 240), "grey")
    for corner in ((0, 0), (107, 0), (214, 0), (40, 120), (180, 120)):
        scene.paste(dog, corner)
    scene.save("five.png")
    return "five.png"


def _copy(board: str, name: str) -> str:
    shutil.rmtree(name, ignore_errors=True)
    return shutil.copytree(board, name)


def _flashed(case: Case) -> str:
    board = _copy("blank", "ours")
    run_host("flash", case.bundle, "--port", f"sim:{board}")
    if case.kpu_mhz:
        with attach(f"sim:{board}") as session:
            repl.start(session.port, b"from Maix import freq; freq.set(pll1=%d)" % case.kpu_mhz)
            session.port.sleep(1)
    return board


def _with_main(board: str, source: str) -> str:
    with attach(f"sim:{_copy(board, 'plain')}") as session:
        write_file(session, "/flash/main.py", source.encode())
    return "plain"


def _alone(board: str, camera: str) -> list[float]:
    with Port(f"sim:{board}", camera) as port:
        return _frame_times_s(iter(lambda: port.read_until(b"\n", 20), None), port)


def _frame_times_s(lines: Iterable[bytes], port: Port) -> list[float]:
    """When each frame's line had arrived, counted from now."""
    started_s, times_s = port.now_s(), []
    for chunk in lines:
        times_s += [port.now_s() - started_s for line in chunk.splitlines() if line.startswith(_FRAME_LINES)]
        if len(times_s) >= FRAMES:
            return times_s
    raise RuntimeError(f"the board gave only {len(times_s)} frames")


def _rate(times_s: list[float]) -> float:
    return (len(times_s) - 1 - _UNTIMED_FRAMES) / (times_s[-1] - times_s[_UNTIMED_FRAMES])
