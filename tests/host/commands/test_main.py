"""What the shell does, or on Windows does not do, around every command."""

import os
import subprocess
import sys
from pathlib import Path

from support.photos import class_folders

LOG = Path(__file__).parents[2] / "logs/clean.log"


def test_patterns_are_expanded_for_arguments_and_repeatable_options(host):
    class_folders("set [1]/a", colours=["red"])
    class_folders("set [1]/b", colours=["green", "blue"])
    for name in ("room1", "room2"):
        class_folders(name, 3, ["grey"])
    found = host("data", Path("set [1]", "*"), "--negatives", "room?", "--json").json
    assert found["labels"] == ["red", "blue", "green"]
    assert sum(split["negatives"] for split in found["splits"].values()) == 6
    assert "does not exist" in host("data", "nothing*", status=2).stderr


def test_a_tilde_is_the_home_folder(host, monkeypatch):
    class_folders("home/photos")
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(Path("home").absolute()))
    host("data", "~/photos", "-o", "~/frozen")
    assert Path("home/frozen/dataset.json").exists()


def test_a_reader_that_has_gone_gets_no_complaint():
    reading, writing = os.pipe()
    os.close(reading)
    words = [sys.executable, "-m", "k210_host", "replay", LOG, "--scene", "banana"]
    done = subprocess.run(words, stdout=writing, stderr=subprocess.PIPE, check=False)
    os.close(writing)
    assert (done.returncode, done.stderr) == (1, b"")


def test_the_null_device_is_no_terminal():
    code = "import sys; from k210_host.base.terminal import is_terminal; print(is_terminal(sys.stdin))"
    assert subprocess.check_output([sys.executable, "-c", code], stdin=subprocess.DEVNULL).strip() == b"False"


def test_nan_is_outside_every_range(host):
    class_folders("photos")
    assert "nan is not a number" in host("data", "photos", "--dev-share", "nan", status=2).stderr
    assert "nan is not a number" in host("tune", LOG, "--recall", "nan", status=2).stderr
