import csv
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
import numpy as np
import pytest
import torch

from k210_host.base.files import sha256_of
from k210_host.bundle.counting import Controller
from k210_host.bundle.manifest import Thresholds
from k210_host.bundle.release import gate_pass
from k210_host.bundle.store import load_bundle, update_manifest
from k210_host.demo.scenes import draw_items
from k210_tools.networks.mobilenet import Backbone, mobilenet_units, separable
from k210_tools.networks.mobilenet_weights import load_pretrained
from k210_tools.train.engine import Engine
from k210_tools.train.folder import locked, read_checkpoint
from support.items import answers, items_in, lone, saved
from support.photos import class_folders, photo
from support.training import SMALL, colour_photos

RECIPE = (*SMALL, "--epochs", "16", "--batch-size", "8")
FORMATS = Path(__file__).parents[2] / "formats"


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return colour_photos(tmp_path_factory.mktemp("照片 photos"))


@pytest.fixture(scope="module")
def stopped(host, photos, tmp_path_factory):
    """The folder of a run that was interrupted in its last epoch but one."""
    folder, learn = tmp_path_factory.mktemp("stopped"), Engine._learn

    def learn_until_interrupted(engine, *arguments):
        if engine.step == 58:
            raise KeyboardInterrupt
        learn(engine, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Engine, "_learn", learn_until_interrupted)
        host("train", photos, "-o", folder, *RECIPE, status=130)
    return folder


@pytest.fixture(scope="module")
def finished(host, photos, stopped, tmp_path_factory):
    folder = shutil.copytree(stopped, tmp_path_factory.mktemp("runs") / "finished 运行")
    return folder, host("train", photos, "-o", folder, *RECIPE, "--json")


def test_a_stopped_run_resumes_and_ends_in_a_tuned_bundle(finished, photos):
    folder, result = finished
    bundle = load_bundle(folder)
    assert re.search("Resuming at step 5[678] of 64", result.stderr)
    assert bundle.manifest.names == ["blue", "green", "red", "background"]
    assert bundle.manifest.background == "background"
    assert bundle.manifest.thresholds.tuned
    assert result.json["fp32_top1"] == result.json["int8_top1"] == 1
    assert result.json["operating_point"]["unknown_accepted"] == 0
    assert result.json["onnx_difference"] < 1e-4
    assert bundle.known_images() == {sha256_of(path) for path in photos.rglob("*.png")}


def test_the_record_and_curves_describe_the_run(finished, host, photos):
    folder, _ = finished
    record = json.loads((folder / "experiment.json").read_text("utf-8"))
    splits = host("data", photos, "--json").json["splits"]
    assert record["train_manifest_sha256"] == splits["train"]["sha256"]
    assert record["dev_manifest_sha256"] == splits["dev"]["sha256"]
    assert record["input_contract"] == "RGB NCHW centre-crop 128x128, (pixel/255 - 0.5)/0.5"
    assert (record["finished"], record["research_only"], record["loss"]) == (True, True, "cross-entropy")
    assert record["thresholds"]["score"] == load_bundle(folder).manifest.thresholds.score
    rows = list(csv.DictReader((folder / "curves.csv").read_text().splitlines()))
    assert [int(row["epoch"]) for row in rows] == list(range(1, 17))
    assert float(rows[-1]["loss"]) < float(rows[0]["loss"])
    assert (folder / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_a_finished_run_is_not_replaced_without_force(finished, host, photos):
    folder, _ = finished
    before = sha256_of(folder / "checkpoint.pt")
    assert "--force" in host("train", photos, "-o", folder, *RECIPE, status=2).stderr
    assert sha256_of(folder / "checkpoint.pt") == before


def test_someone_elses_bundle_is_refused_before_training(finished, host, photos):
    shutil.copytree(finished[0], "bundle", ignore=shutil.ignore_patterns("checkpoint.pt", "experiment.json"))
    assert "already holds a bundle" in host("train", photos, "-o", "bundle", *RECIPE, status=2).stderr


@pytest.mark.parametrize("name", ["curves.png", "curves.csv", "eval.html", "confusion.png", "model.onnx"])
def test_a_file_that_a_run_would_write_is_not_replaced_without_force(host, photos, tmp_path, name):
    (tmp_path / name).write_text("mine")
    assert f"{name} already exists" in host("train", photos, "-o", tmp_path, *RECIPE, status=2).stderr
    assert (tmp_path / name).read_text() == "mine"


def test_runs_shows_the_threshold_that_the_bundle_has_now(finished, host):
    update_manifest(load_bundle(shutil.copytree(finished[0], Path("run"))), thresholds=Thresholds(0.87, tuned=True))
    assert host("runs", "--json").json["runs"][0]["thresholds"]["score"] == 0.87
    assert "0.87" in host("runs").stdout


def test_a_run_from_a_bundle_keeps_its_class_ids_and_its_settings_and_finds_wrong_labels(finished, host):
    parent = update_manifest(load_bundle(shutil.copytree(finished[0], Path("parent"))), controller=Controller(10, 11))
    Path("parent/app.py").write_text("# mine")
    for split, count in (("train", 8), ("dev", 1), ("test", 1)):
        class_folders(Path("more", split), count)
        for number in range(count):
            photo(f"more/{split}/checks/{number}.png", patches=[("red", (0, 0, 24, 24)), ("blue", (24, 24, 48, 48))])
    planted = photo("more/train/red/planted.png", "green")
    words = ("--weights", "parent", "--size", 128, "--epochs", 2)
    host("train", "more", "-o", "run", *words)
    bundle = load_bundle(Path("run"))
    assert bundle.manifest.names == ["blue", "green", "red", "background", "checks"]
    assert (bundle.manifest.controller, Path("run/app.py").read_text()) == (Controller(10, 11), "# mine")
    assert bundle.seen_entries() > parent.seen_entries()
    held_out = [json.loads(line)["sha256"] for line in Path("run/board_acceptance.jsonl").read_text().splitlines()]
    assert held_out and not bundle.known_images() & set(held_out)
    doubts = json.loads(Path("run/eval.json").read_text())["doubtful_labels"]
    assert [(Path(entry["image"]).name, entry["looks_like"]) for entry in doubts] == [(planted.name, "green")]
    assert "looks like green" in Path("run/eval.html").read_text("utf-8")


@pytest.mark.parametrize("run", ["run-v1", "run-v2"])
def test_a_run_that_an_earlier_release_began_is_offered_as_weights(host, photos, run):
    Path("run").mkdir()
    shutil.copy(FORMATS / run / "checkpoint.pt", "run")
    assert f"--weights {Path('run/checkpoint.pt')}" in host("train", photos, "-o", "run", *RECIPE, status=2).stderr


@pytest.mark.parametrize("extra_blocks", [0, 1])
def test_the_checkpoints_of_earlier_releases_open_as_weights(extra_blocks):
    """Their networks are built here, since a sample takes megabytes. The first release had one more block."""
    backbone = Backbone([*mobilenet_units(0.25), *separable(256, 256) * extra_blocks])
    state = {f"backbone.{name}": value for name, value in backbone.state_dict().items()}
    torch.save({"format": 2 - extra_blocks, "model_state": state | {"head.bias": torch.zeros(3)}}, "checkpoint.pt")
    torch.testing.assert_close(load_pretrained("checkpoint.pt").layers[24], backbone.units[24].folded())


def test_by_default_items_are_found_then_named_and_the_result_can_learn(host):
    for label in ("banana", "aubergine"):
        # In the last photo the food has left the view.
        saved(f"items/train/{label}", [*lone(label, range(6)), draw_items([], len(label))])
        saved(f"items/dev/{label}", lone(label, range(50, 53)))
    result = host("train", "items", "-o", "run", "--epochs", 2, "--json").json
    assert (result["facts"]["weights"], result["int8_top1"], result["thresholds"]["score"]) == ("demo", 1, 0.5)
    shown = [draw_items([], 1), *lone("orange", [60]), *lone("banana", [60])]
    assert [len(items) for items in items_in("run", shown)] == [0, 1, 1]
    assert answers("run", shown) == [None, None, "banana"]
    others = host("learn", "orange", "--photos", saved("p", lone("orange", range(4))), "-o", "run", "--json").json[
        "others"
    ]
    assert [(one["label"], one["photos"], one["harmed"]) for one in others] == [
        ("aubergine", 6, False),
        ("banana", 6, False),
    ]
    assert answers("run", shown) == [None, "orange", "banana"]


def test_a_changed_photo_or_option_stops_a_resume(stopped, host, photos):
    shutil.copytree(photos, "changed")
    photo("changed/train/red/0.png", "red", size=(50, 50))
    assert "a change in the train manifest;" in host("train", "changed", "-o", stopped, *RECIPE, status=2).stderr
    assert "a change in --seed;" in host("train", photos, "-o", stopped, *RECIPE, "--seed", 1, status=2).stderr


def test_a_second_run_in_the_folder_is_refused(stopped, host, photos):
    with locked(stopped):
        assert "another run" in host("train", photos, "-o", stopped, *RECIPE, "--force", status=2).stderr


@pytest.mark.parametrize(
    ("content", "message"), [({"format": 4, "identity": {}}, "newer"), ({"epoch": 1}, "--weights"), (Path(), "damaged")]
)
def test_a_checkpoint_that_is_not_ours_is_refused(host, photos, tmp_path, content, message):
    torch.save(content, tmp_path / "checkpoint.pt")
    assert message in host("train", photos, "-o", tmp_path, *RECIPE, status=2).stderr


def test_a_network_that_does_not_fit_is_refused_before_the_first_epoch(host, photos):
    result = host("train", photos, "-o", "run", "--weights", "random", "--width", 0.75, "--size", 480, status=2)
    assert "will not run on the board" in result.stderr
    assert not Path("run/checkpoint.pt").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("--size", "big"), "320x224"),
        (("--width", "0.6"), "0.25, 0.5 or 0.75"),
        (("--lr", "nan"), "above 0"),
        (("--loss", "hinge"), "choose from cross-entropy"),
    ],
)
def test_bad_options_are_explained(host, photos, words, message):
    assert message in host("train", photos, "-o", "run", *SMALL, *words, status=2).stderr


def test_a_bundle_and_its_checkpoint_serve_as_weights(finished, host, photos):
    folder, _ = finished
    torch.save(read_checkpoint(folder / "checkpoint.pt")["average_state"], "average.pt")
    for from_onnx, from_torch in zip(*(load_pretrained(str(p)).layers for p in (folder, "average.pt")), strict=True):
        torch.testing.assert_close(from_onnx, from_torch)
    assert load_pretrained(str(folder / "checkpoint.pt")).width == 0.25
    refusal = host("train", photos, "-o", "run", "--weights", folder, "--width", 0.5, status=2)
    assert "has width 0.25, not 0.5" in refusal.stderr


def test_a_bundles_own_normalisation_is_folded_into_the_stem(finished):
    bundle = load_bundle(shutil.copytree(finished[0], Path("other")))
    update_manifest(bundle, input=msgspec.structs.replace(bundle.manifest.input, mean=(0.4, 0.3, 0.2), std=(0.25,)))
    stored, converted = (load_pretrained(source).layers[0] for source in ("other/model.onnx", "other"))
    pixels, mean = torch.rand(1, 3, 3, 3), torch.tensor([0.4, 0.3, 0.2]).view(3, 1, 1)
    torch.testing.assert_close(
        torch.conv2d((pixels - 0.5) / 0.5, *converted), torch.conv2d((pixels - mean) / 0.25, *stored)
    )


def test_runs_are_listed_and_those_of_another_test_are_flagged(finished, stopped, host):
    words = ("runs", finished[0], stopped, FORMATS / "run-v1")
    runs = host(*words, "--json").json["runs"]
    assert [(run["finished"], run["comparable"]) for run in runs] == [(True, True), (False, True), (True, False)]
    assert "dev photos" in runs[2]["differs_in"]
    assert "run-v1 is not comparable" in host(*words).stdout


def test_a_run_is_research_only_until_it_passes_the_gate_on_hardware(finished, host):
    bundle = load_bundle(shutil.copytree(finished[0], Path("run")))
    for source, state in (("virtual", "research only"), ("hardware", "released")):
        update_manifest(bundle, gate=gate_pass(bundle, source, "ab"))
        assert state in host("runs").stdout


def test_runs_refuses_a_newer_record_and_an_empty_folder(host, tmp_path):
    assert "there is no run" in host("runs", status=2).stderr
    (tmp_path / "experiment.json").write_text('{"format": 2}')
    assert "newer" in host("runs", status=2).stderr


def test_a_hundred_classes_train_compile_flash_and_run(host, finished):
    for number in range(100):
        photo(f"many/train/food{number:02}/0.png", ("red", "green", "blue")[number % 3])
    photo("many/dev/food00/0.png", "red")
    words = ("--weights", finished[0], "--size", 128, "--epochs", 1, "--json")
    assert host("train", "many", "-o", "run", *words).json["finished"]
    assert host("flash", "run", "--port", "sim:board", "--json").json["verified"]
    words = ("--port", "sim:board", "--camera", "many/dev", "--frames", 2, "--log", "run.log", "--json")
    assert host("accept", "--scene", "food00", *words, status=None).json["frames"] == 2
    assert b"V3_FORWARD n=100 " in Path("run.log").read_bytes()


def test_two_processes_under_torchrun_share_a_resumed_run(stopped, finished, photos):
    folder = shutil.copytree(stopped, Path("shared run"))
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    words = ["--nproc-per-node", "2", "-m", "k210_host", "train", photos, "-o", folder, *RECIPE, "--json"]
    done = subprocess.run([*launcher, *words], capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert (result["processes"], result["epochs_done"], result["int8_top1"]) == (2, 16, 1)
    together, alone = (
        read_checkpoint(run / "checkpoint.pt")["model_state"]["projection.bias"] for run in (folder, finished[0])
    )
    assert 0 < np.abs((together - alone).numpy()).max() < 0.05
