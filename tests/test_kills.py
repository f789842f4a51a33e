"""A command that is killed at any point leaves no false pass, no damaged bundle and no lost log."""

import os
import random
import subprocess
import sys
import time
from pathlib import Path

import pytest

from k210_host.bundle.store import load_bundle
from support.bundles import make_bundle, picture
from support.float_models import colour_classifier_onnx
from support.training import SMALL, colour_photos

KILLS = range(int(os.environ.get("K210_KILLS", "1")))


def kill_after(words, began, delay_s):
    """Kill a command `delay_s` after `began()` first holds. It may finish before that."""
    command = [sys.executable, "-m", "k210_host", *map(str, words)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        while not began() and process.poll() is None:
            time.sleep(0.002)
        time.sleep(delay_s)
        process.kill()
        assert b"Traceback" not in process.stderr.read()


@pytest.mark.parametrize("seed", KILLS)
def test_accept_keeps_its_log_which_does_not_pass(host, seed):
    host("flash", make_bundle(Path("b")), "--port", "sim:board")
    run = ["--scene", "lime", "--frames", 5000]
    live = ["accept", *run, "--port", "sim:board", "--camera", picture(Path("lime.png"), "lime")]
    log = Path("run.log")
    kill_after(
        [*live, "--log", log], lambda: log.exists() and log.stat().st_size > 2000, random.Random(seed).random() / 4
    )
    result = host("replay", log, *run, "--json", status=3).json
    assert (result["passed"], result["reason"]) == (False, "too_few_frames")
    assert 0 < result["hits"] == result["frames_parsed"]
    assert host(*live, "--frames", 30, "--json").json["passed"]


@pytest.mark.parametrize("seed", KILLS)
def test_compile_leaves_the_old_bundle_or_the_new(host, seed):
    old = load_bundle(make_bundle(Path("out")))
    Path("labels.txt").write_text("red,green,blue", "utf-8")
    words = ["compile", colour_classifier_onnx(Path("m.onnx")), "--labels", "labels.txt", "-o", "out", "--force"]
    words += ["--calibration", colour_photos("photos")]
    kill_after(words, lambda: len(list(Path("out").iterdir())) > 2, random.Random(seed).random() / 50)
    assert load_bundle(Path("out")).manifest.names in (old.manifest.names, ["red", "green", "blue"])
    host(*words)
    assert load_bundle(Path("out")).manifest.names == ["red", "green", "blue"]


@pytest.mark.parametrize("seed", KILLS)
def test_train_goes_on_to_a_whole_bundle(host, seed):
    words = ["train", colour_photos("photos"), "-o", "run", *SMALL, "--epochs", 2, "--batch-size", 8]
    kill_after(words, Path("run").exists, 4 * random.Random(seed).random())
    again = host(*words, status=None)
    assert again.exit_code == 0 or "--force" in again.stderr
    assert load_bundle(Path("run")).manifest.names[:3] == ["blue", "green", "red"]
    assert Path("run/experiment.json").exists()
