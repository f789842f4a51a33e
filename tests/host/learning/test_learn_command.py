"""`host learn`, on drawn items."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace
from PIL import ImageEnhance

from k210_host.base.files import sha256_of
from k210_host.bundle.counting import Confirmation, Controller, Counting
from k210_host.bundle.manifest import Label
from k210_host.bundle.release import gate_pass
from k210_host.bundle.store import load_bundle, update_manifest
from k210_host.bundle.wiring import CameraView, Pins
from k210_host.demo import BUNDLE_FOLDER
from k210_host.demo.produce import KINDS
from k210_host.demo.scenes import draw_items
from k210_host.inference.loading import bundle_model
from support.items import answers, items_in, lone, saved
from support.virtual import real_board

FORMATS = Path(__file__).parents[2] / "formats"
FRESH = range(100, 103)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root = tmp_path_factory.mktemp("照片")
    for folder, label in (("aubergine 茄子", "aubergine"), ("香蕉", "banana")):
        saved(root / folder, lone(label, range(6)))
    return root


@pytest.fixture(scope="module")
def learnt(host, photos, tmp_path_factory):
    root = tmp_path_factory.mktemp("learnt")
    parent = load_bundle(shutil.copytree(BUNDLE_FOLDER, root / "parent"))
    tables = {"confirmation": Confirmation(2, 3), "counting": Counting("out", 0.5), "controller": Controller(10, 11)}
    parent = update_manifest(parent, **tables, pins=Pins(led=True), camera=CameraView(centred=True))
    parent = update_manifest(parent, gate=gate_pass(parent, "hardware", "ab"))
    (parent.folder / "app.py").write_bytes(b"# mine\r\n")
    result = host("learn", "--photos", photos, "--bundle", parent.folder, "-o", root / "new", "--json").json
    return parent, load_bundle(root / "new"), result


@pytest.fixture
def mine(learnt):
    """It knows aubergine and banana."""
    return shutil.copytree(learnt[1].folder, Path("learned"))


def names(folder="learned"):
    return load_bundle(Path(folder)).manifest.names


def model_of(folder="learned"):
    return Path(folder, "model.kmodel").read_bytes()


def test_only_what_was_taught_is_named(learnt):
    _, bundle, result = learnt
    assert bundle.manifest.labels == (Label("aubergine", "茄子"), Label("banana", "香蕉"))
    shown = [picture for label in ("aubergine", "banana", "orange", "lemon") for picture in lone(label, FRESH)]
    assert answers(bundle.folder, shown) == ["aubergine"] * 3 + ["banana"] * 3 + [None] * 6
    assert set(result["dropped"]) == set(KINDS) - {"banana"}
    food = result["foods"][0]
    assert (food["change"], food["class_id"], food["right_before"], food["right_held_out"]) == ("added", 0, 0, 6)


def test_the_demos_foods_can_be_kept(host, photos):
    result = host("learn", "aubergine", "--photos", photos, "--keep-demo", "--json").json
    assert names() == [*KINDS, "aubergine"]
    assert [(one["label"], one["harmed"]) for one in result["others"]] == [(name, False) for name in KINDS]
    assert answers("learned", lone("banana", [100]) + lone("aubergine", [100])) == ["banana", "aubergine"]


def test_a_lesson_names_the_demos_foods_that_it_may_take(host):
    saved("alike/plantain", lone("banana", range(8)))
    saved("alike/aubergine", lone("aubergine", range(8)))
    notes = host("learn", "--photos", "alike", "--json").json["notes"]
    assert notes == ["These may be taken for plantain, unless you teach them too: banana."]
    assert answers("learned", lone("banana", [100])) == ["plantain"]


def test_the_onnx_file_learns_too(learnt):
    model = bundle_model(learnt[1])
    fp32, int8 = (net.run(model.pixels(lone("aubergine", [9])[0])) for net in model.networks.values())
    assert fp32[0] > 0.5
    np.testing.assert_allclose(fp32, int8, atol=0.15)


def test_what_was_set_up_for_the_board_is_kept_but_not_the_gate_pass(learnt, photos):
    parent, bundle, _ = learnt
    changed = {name: getattr(bundle.manifest, name) for name in ("labels", "output", "origin", "sha256")}
    assert bundle.manifest == replace(parent.manifest, gate=None, **changed)
    assert (bundle.folder / "app.py").read_bytes() == b"# mine\r\n"
    assert bundle.known_images() == parent.known_images() | set(map(sha256_of, photos.rglob("*.png")))


def test_it_needs_neither_torch_nor_onnx(photos):
    code = "import sys; sys.modules.update(torch=None, onnx=None, onnxruntime=None, k210_tools=None)\n"
    code += "from k210_host.commands.main import main; main()"
    words = [sys.executable, "-c", code, "learn", "aubergine", "--photos", photos, "--json"]
    result = json.loads(subprocess.run(words, capture_output=True, check=True).stdout)
    assert "no model.onnx" in result["notes"][0]
    assert answers("learned", lone("aubergine", [100])) == ["aubergine"]


def test_order_does_not_matter_and_a_repeat_changes_nothing(host, photos):
    for label in ("banana", "aubergine"):
        host("learn", label, "--photos", photos, "-o", "one")
    for label in ("aubergine", "banana"):
        host("learn", label, "--photos", photos, "-o", "other")
    shown = lone("banana", FRESH) + lone("pear", FRESH)
    one, other = ([items[0].values for items in items_in(folder, shown)] for folder in ("one", "other"))
    np.testing.assert_allclose(one, np.fliplr(other), atol=1e-6)
    before = model_of("one")
    assert host("learn", "--photos", photos, "-o", "one", "--json").json["blocks_changed"] == 0
    assert model_of("one") == before
    host("learn", "--undo", "-o", "one")
    assert names("one") == ["banana"]


@pytest.mark.parametrize("more", [(), ("--force",)])
def test_a_second_food_is_added_whatever_the_options(host, learnt, mine, more):
    host(
        "learn",
        "pear",
        "--zh",
        "鸭梨",
        "--photos",
        saved("p", lone("pear", range(4))),
        "--bundle",
        learnt[0].folder,
        *more,
    )
    assert load_bundle(mine).manifest.labels == (*learnt[1].manifest.labels, Label("pear", "鸭梨"))


def test_undo_takes_back_each_kind_of_change_down_to_the_demo(host, mine):
    start, shown = model_of(), lone("aubergine", [100]) + lone("banana", [100])
    host("learn", "--rename", "茄子", "eggplant")
    assert answers(mine, shown) == ["eggplant", "banana"]
    host("learn", "--rename", "eggplant", "Banana")
    assert (names(), answers(mine, shown)) == (["banana"], ["banana", "banana"])
    assert "only food" in host("learn", "--remove", "banana", status=2).stderr
    host("learn", "--undo")
    host("learn", "--remove", "eggplant")
    assert answers(mine, shown) == [None, "banana"]
    for _ in range(2):
        host("learn", "--undo")
    assert (names(), model_of()) == (["aubergine", "banana"], start)
    host("learn", "--undo")
    assert names() == list(KINDS)
    assert "no lesson left" in host("learn", "--undo", status=2).stderr


def test_a_mistyped_name_is_asked_about(host, mine):
    pictures = saved("more", lone("banana", range(10, 14)))
    for words in (("bananna", "--photos", pictures), ("--remove", "banan"), ("--rename", "banaan", "x")):
        assert "did you mean banana" in host("learn", *words, status=2).stderr
    assert names() == ["aubergine", "banana"]


@pytest.mark.parametrize("name", ["carrots", "06 Carrots", "tomatoes"])
def test_the_plural_of_a_demo_food_is_no_typing_mistake(host, name):
    host("learn", name, "--photos", saved("p", lone("tomato", range(4))))
    assert names() == [name]


def test_a_lesson_that_harms_another_food_says_so_and_is_not_flashed(host, mine):
    pictures = saved("more", lone("banana", range(10, 18)))
    host("flash", mine, "--port", "sim:board")
    shutil.copytree(pictures, "camera")
    words = ("plantain", "--frames", 8, "--interval", 0, "--camera", "camera", "--port", "sim:board", "--json")
    result = host("learn", *words, status=1).json
    others = {one["label"]: one for one in result["others"]}
    assert (others["banana"]["harmed"], others["aubergine"]["harmed"]) == (True, False)
    assert result["foods"][0]["taken_for"] == "banana"
    assert "verified" not in result


def test_every_correction_lasts(host):
    wrong = {label: lone(label, range(3)) for label in ("lemon", "orange", "tomato")}
    assert all(answers(BUNDLE_FOLDER, pictures).count(label) for label, pictures in wrong.items())
    for label, pictures in wrong.items():
        host("learn", "unknown", "--photos", saved(label, pictures))
    shown = [picture for pictures in wrong.values() for picture in pictures]
    assert answers("learned", shown) == [None] * 9
    assert all(items_in("learned", shown))
    assert answers("learned", lone("banana", FRESH)) == ["banana"] * 3


def test_a_thing_that_is_always_in_view_can_be_taught_as_background(host, mine):
    fixture = ("dragon fruit", 170, 170, 1)
    host("learn", "empty", "--photos", saved("empty", [draw_items([fixture], 1)]))
    found = items_in(mine, [draw_items([fixture], 1), draw_items([fixture, ("banana", 70, 70, 7)], 1)])
    assert [[item.sighting()[0] for item in items] for items in found] == [[], [1]]


@pytest.mark.parametrize(
    ("pictures", "cause"),
    [
        (lambda: [draw_items([], seed) for seed in range(5)], "no item in view (5)"),
        (lambda: [ImageEnhance.Brightness(one).enhance(0.1) for one in lone("pear", range(5))], "too dark (5)"),
        (lambda: lone("pear", [1] * 5), "a copy of another (4)"),
        (lambda: [lone("pear", [1])[0].resize((side, side)) for side in range(300, 305)], "a copy of another (4)"),
    ],
)
def test_photos_that_teach_nothing_are_refused_with_the_cause(host, pictures, cause):
    assert cause in host("learn", "pear", "--photos", saved("p", pictures()), status=2).stderr
    assert not Path("learned").exists()


def test_bad_input_is_refused_and_nothing_is_written(host, photos, learnt):
    saved("few/kiwi", lone("pear", [0]))
    saved("loose", lone("pear", [0]))
    for name in ("a", "b"):
        saved(f"twice/{name}", lone("pear", range(3)))
    Path("notes.txt").write_text("no log", "utf-8")
    for words, message in [
        ((), "name the food"),
        (("--undo", "--remove", "kiwi"), "give one of"),
        (("--photos", "missing"), "not a folder"),
        (("kiwi", "--photos", "notes.txt"), "neither a folder"),
        (("--photos", "few"), "at least 3"),
        (("--photos", "twice"), "both a and b"),
        (("--photos", "loose"), "in no food's folder"),
        (("lime", "--photos", "few"), "only of kiwi"),
        (("x" * 300, "--photos", "loose"), "characters"),
        (("--photos", photos, "--bundle", FORMATS / "bundle-v1"), "host train PHOTOS --weights"),
        (("--photos", photos, "--bundle", FORMATS / "learnt-v2", "-o", learnt[1].folder), "--force"),
    ]:
        assert message in host("learn", *words, status=2).stderr
    assert not Path("learned").exists()


@pytest.mark.parametrize("sample", ["learnt-v2", "bundle-v3"])
def test_a_stored_bundle_still_learns_and_flashes(host, sample):
    old = load_bundle(FORMATS / sample).manifest.names
    close_up = [draw_items([("dragon fruit", 112, 112, seed)], seed, 260) for seed in range(9)]
    host("learn", "dragon fruit", "--photos", saved("p", close_up[:6]), "--bundle", FORMATS / sample)
    assert names() == [*old, "dragon fruit"]
    assert answers("learned", close_up[6:]) == ["dragon fruit"] * 3
    assert host("flash", "learned", "--port", "sim:board", "--json").json["verified"]
    host("learn", "--undo")
    before, after = (bundle_model(load_bundle(folder), ["int8"]) for folder in (FORMATS / sample, Path("learned")))
    scores = [model.networks["int8"].run(model.pixels(close_up[0])) for model in (before, after)]
    np.testing.assert_allclose(*scores, atol=1e-5)


def learn_on(host, port, photos):
    host("flash", "--port", port)
    words = ("--port", port, "--camera", photos / "aubergine 茄子", "--json")
    result = host("learn", "aubergine", "--frames", 6, "--interval", 0, *words).json
    assert (result["verified"], result["source"]) == (True, "virtual")
    assert result["blocks_written"] <= 6
    for scene, label in (("aubergine", "aubergine"), ("unknown", "orange")):
        camera = saved(label, lone(label, FRESH))
        assert host("accept", "--scene", scene, "--port", port, "--camera", camera, "--json").json["passed"]


def test_a_board_takes_the_photos_and_gets_the_result(host, photos):
    learn_on(host, "sim:board", photos)
    shutil.rmtree("learned")
    refusal = host("learn", "kiwi", "--port", "sim:board", "--camera", photos, status=2)
    assert "holds another model" in refusal.stderr
    assert not Path("photos/kiwi").exists()


def test_the_pictures_of_a_failed_accept_teach_the_food(host, mine):
    camera = saved("camera", lone("pear", [5]))
    host("learn", "pear", "--photos", saved("wrong", lone("carrot", range(5))))
    host("flash", mine, "--port", "sim:board")
    accept = ("accept", "--scene", "pear", "--port", "sim:board", "--camera", camera, "--frames", 5)
    host(*accept, "--log", "failed.log", status=1)
    host("learn", "pear", "--photos", "failed.log")
    host("flash", mine, "--port", "sim:board")
    host(*accept)


@pytest.mark.maixpy
def test_the_real_maixpy_takes_the_photos_and_runs_the_result(host, photos, tmp_path):
    learn_on(host, real_board(tmp_path / "board"), photos)
