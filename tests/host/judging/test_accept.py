"""host accept and host watch, on virtual boards."""

import csv
import shutil
import subprocess
import sys
import time
from pathlib import Path

import junitparser
import pytest

import k210_host
from support.bundles import ANCHORS, make_bundle, picture
from support.virtual import MODEL_ADDRESS, prepare

SAME_IN_REPLAY = ("passed", "reason", "frames", "hits", "accepted", "source")


@pytest.fixture(autouse=True)
def board(flashed_template, private_home):
    shutil.copytree(flashed_template / "board", "board")
    for scene in ("lime", "apple", "empty"):
        picture(Path(f"{scene}.png"), scene)


@pytest.fixture
def accept(host):
    def run(scene, *words, camera="lime.png", port="sim:board", status=0):
        """Every run's log must replay to the same verdict."""
        result = host("accept", "--scene", scene, "-p", port, "--camera", camera, "--json", *words, status=status).json
        replayed = host("replay", result["log"], "--scene", scene, "--json", status=status).json
        assert [replayed[key] for key in SAME_IN_REPLAY] == [result[key] for key in SAME_IN_REPLAY]
        return result

    return run


def test_both_scenes_pass_and_the_wrong_one_fails(accept):
    lime, empty = accept("Lime"), accept("empty", camera="empty.png")
    assert (lime["hits"], lime["source"], empty["frames"], empty["accepted"]) == (30, "virtual", 30, 0)
    assert accept("lime", camera="apple.png", status=1)["confusions"] == {"apple": 30}
    assert len(list(Path("k210-logs").glob("*.log"))) == 3


def test_a_detector_passes_both_scenes(host, accept):
    host("flash", make_bundle(Path("detector"), anchors=((4.0, 4.0),) * len(ANCHORS)), "--port", "sim:board")
    assert accept("lime")["hits"] == 30
    assert accept("empty", camera="empty.png")["accepted"] == 0


@pytest.mark.parametrize(
    ("fault", "reason", "advice"),
    [
        ("dead-camera", "camera_fault", "ribbon"),
        ("dead-camera:26", "camera_fault", "ribbon"),
        ("capped-lens", "camera_dark", "cap off"),
        ("reset:26", "reset_mid_run", "power supply"),
        ("silence:26", "board_silent", "Press reset"),
        ("unplug:26", "board_unplugged", "USB cable"),
        ("small-heap:1", "out_of_memory", "smaller model"),
    ],
)
def test_a_board_fault_exits_3_with_its_remedy(accept, fault, reason, advice):
    result = accept("empty", camera="empty.png", port=f"sim:board?fault={fault}", status=3)
    assert result["reason"] == reason
    assert advice in result["remedy"]


def test_a_model_changed_in_flash_stops_the_run(accept):
    prepare(Path("board"), flash={MODEL_ADDRESS: b"\3" * 4096})
    result = accept("lime", status=3)
    assert (result["reason"], result["frames"]) == ("model_fault", 0)


def test_a_bundle_at_hand_that_differs_stops_the_run(host, accept, flashed_template):
    accept("lime", "--bundle", flashed_template / "bundle")
    make_bundle(Path(), threshold=0.6)
    assert "threshold" in accept("lime", status=3)["explanation"]
    assert "threshold" in host("watch", "--port", "sim:board", "--frames", 5, status=3).stdout


def test_another_model_on_the_board_is_a_mismatch_even_if_it_lacks_the_label(host):
    make_bundle(Path(), labels=("kiwi", "fig", "date"))
    assert host("accept", "--scene", "kiwi", "-p", "sim:board", "--json", status=3).json["reason"] == "bundle_mismatch"


def test_an_earlier_log_is_kept_without_force(host, accept):
    Path("run.log").write_text("earlier")
    host("accept", "--scene", "lime", "--port", "sim:board", "--log", "run.log", status=2)
    host("accept", "--scene", "lime", "--port", "sim:unflashed", "--log", "run.log", "--force", status=3)
    assert Path("run.log").read_text() == "earlier"
    accept("lime", "--log", "run.log", "--force")


def test_a_misspelt_scene_is_bad_usage_and_no_failed_model(host):
    assert "did you mean: lime" in host("accept", "--scene", "limes", "--port", "sim:board", status=2).stderr


def test_each_frame_is_in_the_log_before_it_is_shown():
    logged = []

    def on_records(records):
        logged.append(Path("run.log").read_bytes().count(b"V3_FORWARD"))

    assert k210_host.accept("lime", "sim:board", camera="lime.png", log=Path("run.log"), on_records=on_records).passed
    assert len(set(logged)) > 10


def test_one_bad_board_does_not_stop_the_others(host):
    shutil.copytree("board", "second")
    ports = ["-p", "sim:board", "-p", "sim:second?fault=dead-camera", "-p", "sim:unflashed"]
    words = ["--scene", "lime", "--camera", "lime.png", "--log", "run.log", "--junit", "j.xml", "--json"]
    result = host("accept", *ports, *words, status=3).json
    assert [board["reason"] for board in result["boards"]] == ["enough_hits", "camera_fault", "not_run"]
    assert (result["passed"], len(list(Path().glob("run-*.log")))) == (False, 2)
    report = junitparser.JUnitXml.fromfile("j.xml")
    assert (report.tests, report.errors) == (3, 2)


@pytest.mark.parametrize("fault", ["unplug", "reset"])
def test_watch_reconnects_and_counts_once_an_item_in_view_across_the_reboot(host, monkeypatch, fault):
    monkeypatch.setattr("k210_host.operations.follow.RECONNECT_S", 0)
    words = ["--port", f"sim:board?fault={fault}:10", "--camera", "lime.png", "--log", "run.log", "--ledger", "s.csv"]
    lines = host("watch", *words, "--frames", 18).stdout.splitlines()
    assert sum(line.startswith("frame ") for line in lines) == 18
    assert "0 new events" in host("watch", "run.log", "--ledger", "s.csv").stdout
    rows = list(csv.DictReader(Path("s.csv").read_text("utf-8-sig").splitlines()))
    assert [(row["label"], row["source"], row["in_view_at_start"]) for row in rows] == [("lime", "virtual", "yes")]


def test_watch_stops_at_a_fault_that_will_not_pass(host):
    assert "ribbon" in host("watch", "--port", "sim:board?fault=dead-camera", status=3).stdout


def test_a_full_pipe_costs_no_frame_and_a_kill_loses_no_event(host):
    words = ["watch", "--port", "sim:board", "--camera", "lime.png", "--log", "run.log", "--ledger", "s.csv"]
    log, frames_past_a_full_pipe = Path("run.log"), 1200
    with subprocess.Popen([sys.executable, "-m", "k210_host", *words], stdout=subprocess.PIPE) as watcher:
        deadline_s = time.monotonic() + 120
        while time.monotonic() < deadline_s and watcher.poll() is None:
            if log.exists() and log.read_bytes().count(b"V3_") > frames_past_a_full_pipe:
                break
            time.sleep(0.1)
        watcher.kill()
    result = host("replay", log, "--scene", "lime", "--frames", frames_past_a_full_pipe, "--json").json
    assert result["hits"] == frames_past_a_full_pipe
    assert Path("s.csv").read_text("utf-8-sig").count("lime") == 1
