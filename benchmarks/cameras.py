"""Every job with every sensor on every firmware, on the emulated chip.

It needs the images in K210_MAIXPY. The table uses a small model that tells colours apart, and the rest the demo.
A job that fails is named in its row. Times are on the chip's clock.
"""

import json
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np
from click.testing import CliRunner
from PIL import Image

from benchmarks.flashing import host_s
from benchmarks.harness import Row
from k210_host.commands.main import cli
from k210_host.demo.scenes import EMPTY, write_scenes
from k210_host.link.port import Port
from k210_host.virtual.sensors import SENSORS

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.bundles import make_bundle, picture
from support.models import colour_classifier
from support.virtual import maixpy_image

FIRMWARES = ("standard", "minimum", "0.6.3", "canmv", "yahboom")
OTHER_BOARDS = {"m5stickv": "sensor=ov7740", "amigo": "sensor=ov7740&sensor_power=pmu"}
FRAMES = 2


def measure(reference: Path, scratch: Path) -> Iterator[Row]:
    yield from table()
    yield from waits()


def table() -> Iterator[Row]:
    bundle = make_bundle(Path("colours"), colour_classifier(224))
    scenes = {name: picture(Path(f"{name}.png"), name) for name in ("lime", EMPTY)}
    for firmware in (*FIRMWARES, *OTHER_BOARDS):
        first_flash = ["--firmware", maixpy_image(firmware), *(["--board", firmware] * (firmware in OTHER_BOARDS))]
        cameras = [OTHER_BOARDS[firmware]] if firmware in OTHER_BOARDS else [f"sensor={name}" for name in SENSORS]
        for options in cameras:
            yield _cell(firmware, options, [bundle, *first_flash * (options == cameras[0])], scenes)


def waits() -> Iterator[Row]:
    scenes = {name: write_scenes(Path(name), name, 1) for name in ("banana", EMPTY)}
    host_s("flash", "--firmware", maixpy_image(), "--port", "sim:demo")
    for seconds in (1, 3, 5):
        yield from _exposure(f"sim:demo?settle={seconds}", f"Exposure of {seconds} s", scenes)
    yield from _running_board("sim:demo?sensor=ov5642", scenes["banana"])


def _cell(firmware: str, options: str, flashed: list[object], scenes: dict[str, Path]) -> Row:
    jobs: dict[str, list[object]] = {
        "flash": ["flash", *flashed],
        "doctor": ["doctor"],
        "capture": ["capture", "lime", "-n", 1, "--camera", scenes["lime"]],
        **{name: ["accept", "--scene", name, "--camera", path, "--frames", FRAMES] for name, path in scenes.items()},
    }
    failed, took_s = [], 0.0
    for name, words in jobs.items():
        try:
            took_s = host_s(*words, "--port", f"sim:{firmware}?{options}&settle=1")
        except RuntimeError as error:
            print(error, file=sys.stderr)
            failed.append(name)
    outcome = f"FAILED: {', '.join(failed)}" if failed else "all five jobs pass"
    return Row(f"{firmware}, {options}: {outcome}. `accept` of {FRAMES} frames", took_s, "s")


def _exposure(port: str, case: str, scenes: dict[str, Path]) -> Iterator[Row]:
    for name, path in scenes.items():
        verdict = _json("accept", "--scene", name, "--camera", path, "--port", port)
        yield Row(f"{case}: `accept` of {name} {'passes' if verdict['passed'] else 'FAILS'}", verdict["hits"], "hits")
    files = _json("capture", "banana", "-n", 2, "--interval", 5, "--camera", scenes["banana"], "--port", port)["files"]
    first, last = (float(np.mean(Image.open(file))) for file in files)
    yield Row(f"{case}: the first photo's brightness, of the last's", 100 * first / last, "%")


def _running_board(port_name: str, scene: Path) -> Iterator[Row]:
    for words in (["accept", "--scene", "banana"], ["capture", "banana", "-n", "1"]):
        cold_s = host_s(*words, "--port", port_name, "--camera", scene)
        with Port(port_name, str(scene)) as port, patch("k210_host.link.session.Port", lambda *_: nullcontext(port)):
            port.read_until(b"V3_FORWARD", 30)
            started_s = port.now_s()
            host_s(*words, "--port", port_name)
            yield Row(f"`{words[0]}` on a running board with an OV5642", port.now_s() - started_s, "s", cold_s, "cold")


def _json(*words: object) -> dict:
    return json.loads(CliRunner().invoke(cli, [*map(str, words), "--json"], catch_exceptions=False).stdout)
