"""Every job on a board, on Sipeed's own builds of MaixPy."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from k210_host.demo.scenes import EMPTY, write_scenes
from k210_host.kmodel.memory import needed_bytes
from k210_host.kmodel.summary import summarise
from k210_host.link.port import Port
from k210_host.link.session import Session, attach
from k210_host.operations.run import start_run
from k210_host.telemetry.parser import parse
from k210_host.telemetry.records import QueueStatus, Start
from support.bundles import ANCHORS, make_bundle, padded, picture
from support.models import colour_classifier
from support.virtual import BUILDS, MODEL_ADDRESS, Terminal, drain, maixpy_image, open_port, real_board

pytestmark = pytest.mark.maixpy

THEIR_MODEL = colour_classifier(classes=12_000)
THEIR_MAIN = "print('their main')"
CONFIG = {"type": "dock", "lcd": {"height": 240, "width": 320, "invert": 1, "dir": 96}, "board_info": {"BOOT_KEY": 16}}
BOARDS = {
    **{build: {"build": build, "files": {"/flash/main.py": THEIR_MAIN}} for build in BUILDS},
    "card": {"options": "fault=sd-card", "files": {"/sd/main.py": THEIR_MAIN}},
    "config": {"files": {"/flash/main.py": THEIR_MAIN, "/flash/config.json": json.dumps(CONFIG)}},
}


def stored():
    return Path("board/flash.bin").read_bytes()


def at_power_up(port, camera=None, seconds=8):
    with open_port(port, camera) as board:
        return drain(board, seconds)


@pytest.mark.parametrize("kind", BOARDS)
def test_every_job(host, kind):
    port = real_board("board", flash={MODEL_ADDRESS: THEIR_MODEL}, **BOARDS[kind])
    before = stored()

    def run(*words):
        result = host(*words, "--port", port, "--json").json
        assert result.get("source", "virtual") == "virtual"
        return result

    assert run("flash", "--force")["verified"]
    flashed = stored()
    assert b"V3_FORWARD" in at_power_up(port)
    assert [one for one in run("doctor")["findings"] if one["level"] != "ok"] == []
    for scene in ("banana", EMPTY):
        assert run("accept", "--scene", scene, "--camera", write_scenes(Path(scene), scene, 30))["passed"]
    (photo,) = run("capture", "lime", "-n", 1, "--camera", picture(Path("lime.png"), "lime"))["files"]
    assert np.unique(np.asarray(Image.open(photo)).reshape(-1, 3), axis=0).tolist() == [[0, 255, 0]]
    assert stored() == flashed, "a start, or a job that only looks, wrote to the flash"

    run("flash", make_bundle(Path("detector"), anchors=ANCHORS))
    patch = Image.new("RGB", (64, 64), "grey")
    patch.paste("lime", (16, 16, 32, 32))
    patch.save("patch.png")
    assert run("crosscheck", "--camera", "patch.png", "--frames", 5)["passed"]
    run("restore")
    assert stored()[:0xD00000] == before[:0xD00000]
    assert b"their main" in at_power_up(port, seconds=1)
    assert run("selftest", "--force")["passed"]


@pytest.mark.parametrize("firmware", [None, "lvgl"])
def test_a_model_that_is_too_large_is_refused_before_anything_is_written(host, firmware):
    port = real_board("board", "minimum" if firmware else "standard")
    before = stored()
    bundle = make_bundle(Path("b"), padded(colour_classifier(), 2_100_000))
    words = ["--firmware", maixpy_image(firmware)] if firmware else []
    error = host("flash", bundle, "--port", port, *words, status=2).stderr
    assert ("KB short" in error, maixpy_image("minimum").name in error, stored() == before) == (True, True, True)


def test_the_largest_model_that_is_not_refused_runs(host):
    port, length = real_board("board"), 1_500_000
    with attach(port) as board:
        length += board.facts["heap_free"] - needed_bytes(summarise(padded(colour_classifier(), length)))
    host("flash", make_bundle(Path("b"), padded(colour_classifier(), length + 16_384)), "--port", port, status=2)
    host("flash", make_bundle(Path("b"), padded(colour_classifier(), length)), "--port", port)
    assert host("doctor", "--port", port, "--json").json["healthy"]


def test_a_chip_of_8_mib_keeps_its_file_system(host):
    port = real_board("board", options="flash_mib=8")
    bundle = make_bundle(Path("b"), padded(colour_classifier(), 1_100_000))
    assert "file system starts at 0x500000" in host("flash", bundle, "--port", port, status=2).stderr
    host("flash", make_bundle(Path("b")), "--port", port)


def test_a_new_virtual_board_takes_a_real_maixpy_and_keeps_it(host):
    words = ["--port", "sim:board", "--json"]
    assert host("flash", make_bundle(Path("b")), "--firmware", maixpy_image("minimum"), *words).json["verified"]
    host("restore", *words)
    with open_port("sim:board") as port:
        assert Terminal(port).run("import os; print(os.uname().version)").startswith("v0.6.2-84")


@pytest.mark.parametrize("fault", ["flip-bytes:60000", "drop-bytes:60000", "baud-ceiling:120000", "power-cut:200000"])
def test_a_bad_link_never_leaves_a_wrong_model(host, fault):
    model, port = padded(colour_classifier(), 200_000), real_board("board", flash={MODEL_ADDRESS: b"theirs"})
    words = ["flash", make_bundle(Path("b"), model), "--port"]
    if fault.startswith("power-cut"):
        host(*words, f"{port}?fault={fault}", status=3)
    host(*words, port if fault.startswith("power-cut") else f"{port}?fault={fault}")
    assert stored().startswith(model, MODEL_ADDRESS)
    host("restore", "--port", port)
    assert stored().startswith(b"theirs", MODEL_ADDRESS)


def test_a_running_recogniser_keeps_its_events_and_goes_on(host):
    port = real_board("board")
    host("flash", make_bundle(Path("b")), "--port", port)
    with Port(port, str(picture(Path("lime.png"), "lime"))) as link:
        link.sleep(8)
        (first,) = [one for one in parse([link.read()]) if isinstance(one, Start)]
        board = Session(link, resume=True)
        second = next(one for one in list(parse(start_run(board, 3, is_test=False))) if isinstance(one, QueueStatus))
        board.may_go_on_alone = True
        board.let_go()
        alone = link.read_until(b"V3_FORWARD", 1)
    assert (second.first, second.last) == (1, 1)
    assert (second.run, b"init end" in alone) == (first.run, False)
