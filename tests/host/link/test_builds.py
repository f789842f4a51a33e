"""CanMV, older MaixPy, and what a board or a package brings with it."""

import json
from pathlib import Path

import pytest
from PIL import Image

from k210_host.base.flash_map import FILE_SYSTEM_START
from k210_host.base.kfpkg import Entry, write_kfpkg
from k210_host.bundle.store import load_bundle
from support.bundles import ANCHORS, make_bundle, padded, picture
from support.kmodels import colour_heads
from support.models import colour_classifier
from support.virtual import Terminal, maixpy_image, open_port, prepare, real_board

CANMV = b"MicroPython v1.0.5; CanMV_Board load_kmodel\0".ljust(70_000, b"\0")
REAL_CANMV = [pytest.param(name, marks=pytest.mark.maixpy) for name in ("canmv", "yahboom")]


@pytest.mark.parametrize("build", ["stand-in", *REAL_CANMV])
def test_every_job_on_canmv(host, build):
    port = "sim:board?build=canmv" if build == "stand-in" else "sim:board"
    firmware = [] if build == "stand-in" else ["--firmware", maixpy_image(build)]
    words = ["--port", port, "--camera", picture(Path("lime.png"), "lime"), "--json"]
    assert not host("flash", make_bundle(Path("b")), *words[:2], *firmware, "--json").json["fallback"]
    findings = host("doctor", *words).json["findings"]
    assert ({one["level"] for one in findings}, "CanMV" in str(findings)) == ({"ok"}, True)
    assert host("accept", "--scene", "lime", "--frames", 5, *words).json["hits"] == 5
    assert host("capture", "lime", "-n", 1, *words).json["files"]
    host("watch", "--frames", 20, "--ledger", "stock.csv", *words[:-1])
    assert "lime" in Path("stock.csv").read_text("utf-8")

    host("flash", make_bundle(Path("detector"), anchors=ANCHORS), *words[:2])
    patch = Image.new("RGB", (64, 64), "grey")
    patch.paste("lime", (16, 16, 32, 32))
    patch.save("lime.png")
    assert host("crosscheck", "--frames", 3, *words).json["passed"]
    if firmware:
        assert host("selftest", "--force", *words).json["passed"]


@pytest.mark.parametrize("words", [["sim:board?build=canmv"], ["sim:board", "--firmware", "canmv.bin"]])
def test_a_model_with_several_outputs_is_refused_on_canmv_before_anything_is_written(host, words):
    Path("canmv.bin").write_bytes(CANMV)
    make_bundle(Path("b"), colour_heads("yolox"), decoder="yolox")
    prepare(Path("board"))
    before = Path("board/flash.bin").read_bytes()
    assert "only the first of a model's outputs" in host("flash", "b", "--port", *words, status=2).stderr
    assert (Path("board/flash.bin").read_bytes(), list(Path("board/flash").glob("k210_*"))) == (before, [])


def test_an_enlarged_gc_heap_is_named_and_put_back(host):
    with open_port("sim:board") as port:
        Terminal(port).run("import Maix; Maix.utils.gc_heap_size(1500000)")
    words = ["flash", make_bundle(Path("b"), padded(colour_classifier(), 1_100_000)), "--port", "sim:board"]
    for said in (host(*words, status=2).stderr, host("doctor", "--port", "sim:board").stdout):
        assert ("GC heap has been set to 1,464 KB" in said, "--reset-gc-heap" in said) == (True, True)
        assert "minimum build" not in said
    host(*words, "--reset-gc-heap")


def test_a_package_gives_its_maixpy_and_its_board_but_not_its_files(host):
    program = b"MaixPy, MicroPython 9720594 on 2020-11-27, M5StickV by M5Stack".ljust(70_000, b"\0")
    write_kfpkg(
        Path("m5.kfpkg"), [Entry(0, program, "a.bin", True), Entry(FILE_SYSTEM_START, bytes(4096), "files.img")]
    )
    prepare(Path("board"), files={"flash/mine.txt": "mine"})
    host("flash", make_bundle(Path("b")), "--port", "sim:board", "--firmware", "m5.kfpkg")
    stored = Path("board/flash.bin").read_bytes()
    assert (program in stored, stored.startswith(bytes(4096), FILE_SYSTEM_START)) == (True, False)
    assert {"boot.py", "mine.txt"} <= {path.name for path in Path("board/flash").iterdir()}


def test_a_maixpy_that_is_too_old_is_not_installed(host):
    Path("old.bin").write_bytes(b"MaixPy, MicroPython v0.4.0-52 on 2019-10-21")
    assert "MaixPy v0.4.0-52" in host("flash", "--port", "sim:board", "--firmware", "old.bin", status=2).stderr


@pytest.mark.maixpy
def test_maixpy_0_5_0_is_named_and_upgraded(host):
    words = ["flash", make_bundle(Path("b")), "--port", real_board("board", "0.5.0")]
    assert "MaixPy 0.5.0 is too old" in host(*words, status=3).stderr
    host(*words, "--firmware", maixpy_image("0.6.0"))


def test_an_earlier_releases_scripts_are_not_driven(host):
    port = prepare(Path("board"), files={"flash/k210_app.py": "def run(): print('old')\n"})
    assert "run `host flash`" in host("accept", "--scene", "empty", "--port", port, status=3).output


def test_a_bundle_that_names_the_quick_start_still_opens(host):
    manifest = make_bundle(Path("b")) / "bundle.toml"
    manifest.write_text(manifest.read_text("utf-8").replace("[camera]", "[camera]\nquick_start = false"), "utf-8")
    assert "quick_start" in manifest.read_text("utf-8")
    assert not load_bundle(Path("b")).manifest.camera.centred
    host("flash", "b", "--port", "sim:board")
    assert "quick_start" not in json.loads(Path("board/flash/k210_settings.json").read_bytes())


@pytest.mark.parametrize("is_real", [False, pytest.param(True, marks=pytest.mark.maixpy)])
def test_a_wrong_frames_picture_is_kept_whole_where_the_jpeg_encoder_has_no_room(host, is_real):
    port = real_board("board") if is_real else "sim:board"
    host("flash", make_bundle(Path("b"), padded(colour_classifier(224), 1_400_000)), "--port", port)
    words = ["--camera", picture(Path("plum.png"), "plum"), "--frames", 2, "--log", "run.log", "--json"]
    pictures = host("accept", "--scene", "lime", "--port", port, *words, status=1).json["pictures"]
    assert [Image.open(path).size for path in pictures] == [(224, 224)] * 2
    assert b"ut of memory" not in Path("run.log").read_bytes()
