"""The pictures that accept keeps, report shows and regress runs again."""

import base64
import io
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import k210_host
from k210_firmware.k210_telemetry import sealed
from k210_host.bundle.seen import seen_among
from k210_host.bundle.store import load_bundle
from k210_host.judging.scene import Scene
from k210_host.operations.pictures import Album
from k210_host.telemetry.parser import read_log
from support.bundles import ANCHORS, make_bundle, padded, picture
from support.models import colour_classifier, colour_detector
from support.virtual import flashed_copy, real_board

FORMATS = Path(__file__).parents[2] / "formats"
SHOWN = ["lime", "lime", "apple", "lime", "empty", "lime"]


@pytest.fixture
def board(flashed_template):
    return flashed_copy(flashed_template / "board")


@pytest.fixture(autouse=True)
def camera(private_home):
    for index, scene in enumerate(SHOWN):
        picture(Path(f"camera/{index}.png"), scene)


def colour_of(file):
    red, green, _ = np.asarray(Image.open(file).convert("RGB")).mean(axis=(0, 1))
    return "apple" if red > green + 100 else "lime" if green > red + 100 else "empty"


def kept(verdict):
    return {Path(path).name: colour_of(path) for path in verdict.pictures}


def worse(host, *words, status=1):
    (comparison,) = host("regress", *words, "--json", status=status).json["comparisons"]
    return {check["name"] for check in comparison["checks"] if check["worse"]} or comparison["obstacle"]


def test_each_miss_and_false_accept_is_kept_and_shown(host, board):
    verdict = k210_host.accept("LIME", board, camera="camera", frames=6, log="run.log")
    assert kept(verdict) == {"frame-0002.jpg": "apple", "frame-0004.jpg": "empty"}
    assert (b"@I" in Path("run.log").read_bytes(), verdict.damaged_lines) == (False, 0)
    host("report", Path("run.log").rename("renamed.log"))
    shown = re.findall(r'base64,([^"]+)".*?<b>(frame \d: \w+)', Path("renamed.html").read_text("utf-8"), re.S)
    assert [(colour_of(io.BytesIO(base64.b64decode(data))), caption) for data, caption in shown] == [
        ("apple", "frame 2: apple"),
        ("empty", "frame 4: UNKNOWN"),
    ]


def test_force_replaces_the_pictures_of_its_log_and_a_copy_never_shows_another_runs(board):
    first = k210_host.accept("empty", board, camera="camera", frames=6, log="run.log")
    assert list(kept(first).values()) == [scene for scene in SHOWN if scene != "empty"]
    assert k210_host.replay("run.log").pictures == first.pictures
    shutil.copy("run.log", "copy.log")
    second = k210_host.accept("apple", board, camera="camera", frames=1, log="run.log", force=True)
    assert [str(path) for path in Path().glob("*.pictures/*")] == second.pictures != []
    assert k210_host.replay("copy.log").pictures == []


def test_a_picture_with_a_damaged_or_missing_piece_is_not_kept():
    def piece(frame, offset):
        return sealed(f"@I {frame} E 2 2 8 {offset} {base64.b64encode(bytes(4)).decode()}").encode() + b"\r\n"

    album, damaged = Album(Path("run.log"), Scene("lime"), every_frame=True), piece(0, 4).replace(b"AAA", b"AAB", 1)
    assert b"".join(album.sifted([piece(0, 0), damaged, piece(1, 4), piece(2, 0) + piece(2, 4)])) == damaged
    assert [path.name for path in album.saved] == ["frame-0002.png"]


def test_a_new_model_runs_on_a_recorded_scene(host, board):
    words = ["--scene", "lime", "--frames", 12, "--camera", "camera/0.png", "--log", "scenes/a.log", "--record"]
    pictures = host("accept", "-p", board, *words, "--json").json["pictures"]
    host("regress", "scenes", "--update")
    other = padded(colour_classifier(), 50_000)
    host("regress", "scenes", "--bundle", make_bundle(Path("same"), other))
    swapped = make_bundle(Path("swapped"), other, ("lime", "apple", "plum"))
    assert {"verdict", "hit rate", "confusions"} <= worse(host, "scenes", "--bundle", swapped)
    detector = make_bundle(Path("detector"), colour_detector(), ("lime", "apple", "plum"), anchors=ANCHORS)
    assert "confusions" in worse(host, "scenes/a.log", "scenes/a.log", "--bundle", detector)
    Path(pictures[3]).unlink()
    assert "picture of frame 3 is missing" in worse(host, "scenes", "--bundle", "same", status=3)


def test_the_stored_recording_baseline_and_bundle_open(host):
    scenes, bundle = FORMATS / "recording-v1", load_bundle(FORMATS / "bundle-v2")
    assert k210_host.replay(scenes / "lime.log").hits == 5
    host("regress", scenes)
    assert "virtual" in host("regress", scenes, "--bundle", bundle.folder).stdout
    manifest = bundle.manifest
    assert (manifest.gate.counts["photos"], manifest.gate.limits["tolerance"]) == (6, 0.1)
    assert seen_among(bundle.seen_entries(), [FORMATS / "bundle-v2/seen-again.jpg", Path("camera/0.png")]) == [
        FORMATS / "bundle-v2/seen-again.jpg"
    ]


@pytest.mark.maixpy
@pytest.mark.parametrize("build", ["standard", "minimum"])
def test_on_the_real_maixpy(host, build):
    port = real_board("real", build)
    host("flash", make_bundle(Path("b")), "--port", port)
    verdict = k210_host.accept("lime", port, camera="camera/2.png", frames=2, log="wrong.log")
    assert kept(verdict) == {"frame-0000.jpg": "apple", "frame-0001.jpg": "apple"}
    replayed = k210_host.replay("wrong.log")
    assert (replayed.source, replayed.maixpy) == ("virtual", "v0.6.2-84-g8fcd84a58")
    k210_host.accept("lime", port, camera="camera/0.png", frames=3, log="lime.log", record=True)
    other = make_bundle(Path("other"), padded(colour_classifier(), 50_000))
    (comparison,) = host("regress", "lime.log", "lime.log", "--bundle", other, "--json").json["comparisons"]
    assert all(check["old"] == check["new"] for check in comparison["checks"])


def test_a_virtual_run_has_the_same_tag_each_time_and_keeps_an_earlier_runs_pictures(board):
    def run(log):
        return k210_host.accept("lime", board, camera="camera", frames=3, log=log)

    first, _ = run("a.log"), run("b.log")
    assert next(read_log(Path("a.log"))) == next(read_log(Path("b.log")))
    Path("a.log").rename("old.log")
    assert set(run("a.log").pictures).isdisjoint(k210_host.replay("old.log").pictures)
    assert k210_host.replay("old.log").pictures == first.pictures != []
