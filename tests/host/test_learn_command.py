"""`host learn` on the shipped demo, which knows no blue or purple food."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace
from PIL import Image, ImageDraw

from k210_host.base.files import sha256_of
from k210_host.base.flash_map import BLOCK_BYTES
from k210_host.bundle.counting import Confirmation, Controller, Counting
from k210_host.bundle.release import gate_pass
from k210_host.bundle.store import load_bundle, update_manifest
from k210_host.bundle.wiring import CameraView, Pins
from k210_host.demo import BUNDLE_FOLDER
from k210_host.demo.scenes import EMPTY, draw_scene
from k210_host.inference.decision import decide
from k210_host.inference.loading import bundle_model
from k210_host.learning.prototype_files import head_of
from support.virtual import real_board

DEMO = load_bundle(BUNDLE_FOLDER)
OLD_NAMES = DEMO.manifest.names
FORMATS = Path(__file__).parents[1] / "formats"


def berries(seed, colour=(50, 60, 170)):
    rng, scene = np.random.default_rng(seed), Image.new("RGB", (224, 224), (205, 195, 180))
    for centre in rng.uniform(35, 190, (45, 2)):
        shade = tuple((np.array(colour) * rng.uniform(0.6, 1.2)).astype(int).tolist())
        ImageDraw.Draw(scene).ellipse([*(centre - 13), *(centre + 13)], shade, (20, 20, 40), 2)
    return scene


def saved(folder, pictures):
    Path(folder).mkdir(parents=True)
    for number, picture in enumerate(pictures):
        picture.save(Path(folder, f"{number}.png"))
    return Path(folder)


def answers(folder, pictures):
    model = bundle_model(load_bundle(Path(folder)), ["int8"])
    made = (decide(model.networks["int8"].run(model.pixels(picture)), model.manifest) for picture in pictures)
    return [model.manifest.names[one.class_id] if one.accepted else None for one in made]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("照片") / "蓝莓", map(berries, range(6))).parent


@pytest.fixture(scope="module")
def learnt(host, photos, tmp_path_factory):
    root = tmp_path_factory.mktemp("learnt")
    parent = load_bundle(shutil.copytree(BUNDLE_FOLDER, root / "parent"))
    tables = {"confirmation": Confirmation(2, 3), "counting": Counting("out"), "controller": Controller(10, 11)}
    parent = update_manifest(parent, **tables, pins=Pins(led=True), camera=CameraView(centred=True))
    parent = update_manifest(parent, gate=gate_pass(parent, "hardware", "ab"))
    (parent.folder / "app.py").write_bytes(b"# mine\r\n")
    result = host("learn", "--photos", photos, "--bundle", parent.folder, "-o", root / "new", "--json").json
    return parent, load_bundle(root / "new"), result


def test_the_new_food_is_named_and_the_old_ones_keep_their_ids_and_answers(learnt):
    parent, bundle, result = learnt
    assert bundle.manifest.names == result["labels"] == [*OLD_NAMES, "蓝莓"]
    fresh = [berries(seed) for seed in range(100, 105)]
    assert (answers(parent.folder, fresh), answers(bundle.folder, fresh)) == ([None] * 5, ["蓝莓"] * 5)
    old = [draw_scene(name, np.random.default_rng(0)) for name in (*OLD_NAMES[:-1], EMPTY)]
    assert answers(bundle.folder, old) == answers(parent.folder, old)
    (food,) = result["foods"]
    assert (food["change"], food["class_id"], food["right_before"], food["right_held_out"]) == ("added", 11, 0, 6)


def test_two_flash_blocks_change(learnt):
    old, new = (bundle.kmodel_path.read_bytes() for bundle in learnt[:2])
    changed = [at for at in range(0, len(new), BLOCK_BYTES) if old[at:][:BLOCK_BYTES] != new[at:][:BLOCK_BYTES]]
    assert len(changed) == learnt[2]["blocks_changed"] == 2


def test_the_onnx_file_learns_too(learnt):
    model = bundle_model(learnt[1])
    fp32, int8 = (net.probabilities(net.run(model.pixels(berries(9)))) for net in model.networks.values())
    assert fp32[-1] > 0.5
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
    words = [sys.executable, "-c", code, "learn", "--photos", photos, "--json"]
    result = json.loads(subprocess.run(words, capture_output=True, check=True).stdout)
    assert "no model.onnx" in result["notes"][0]
    assert answers("learned", [berries(100)]) == ["蓝莓"]


def test_a_second_call_adds_to_the_first_and_any_spelling_refreshes(host, photos):
    host("learn", "--photos", photos)
    pink = [berries(seed, (200, 60, 170)) for seed in range(4)]
    saved("more/Banana", pink[:3])
    saved("more/empty", [Image.new("RGB", (64, 64), (0, 200, shade)) for shade in (180, 200, 220)])
    Path("more/Banana/broken.jpg").write_bytes(b"no photo")
    result = host("learn", "--photos", "more", "--json").json
    assert [(food["label"], food["change"]) for food in result["foods"]] == [
        ("banana", "refreshed"),
        ("background", "refreshed"),
    ]
    assert "broken.jpg" in result["notes"][0]
    shown = [berries(100), pink[3], draw_scene("banana", np.random.default_rng(0))]
    assert answers("learned", shown) == ["蓝莓", "banana", "banana"]
    host("learn", "香蕉", "--photos", "more/Banana", "--forget")
    assert answers("learned", shown) == ["蓝莓", "banana", None]
    assert (head_of(Path("learned/model.kmodel").read_bytes()).owners == 1).sum() == 1


def test_the_table_that_all_the_photos_share_is_not_learnt_as_the_food(host):
    def table(seed=None):
        scene = Image.new("RGB", (224, 224), (40, 150, 150))
        for place in range(0, 224, 16):
            ImageDraw.Draw(scene).line((place, 0, 224 - place, 224), "white", 3)
        if seed is not None:
            scene.paste(
                berries(seed).crop((65, 65, 160, 160)), np.random.default_rng(seed).integers(45, 85, 2).tolist()
            )
        return scene

    saved("on table/blueberry", map(table, range(8)))
    host("learn", "--photos", "on table")
    assert answers("learned", [table(), table(100), table(101)]) == [None, "blueberry", "blueberry"]


def test_bad_input_is_refused_and_nothing_is_written(host, photos, learnt):
    saved("few/kiwi", [berries(0)])
    saved("loose", [berries(0)])
    for words, message in [
        ((), "name the food"),
        (("--photos", "missing"), "not a folder"),
        (("--photos", "few"), "at least 3"),
        (("--photos", "loose"), "in no food's folder"),
        (("lime", "--photos", "few"), "only of kiwi"),
        (("x" * 300, "--photos", "loose"), "characters"),
        (("--photos", photos, "--bundle", FORMATS / "bundle-v1"), "host train PHOTOS --weights"),
        (("--photos", photos, "--bundle", learnt[0].folder, "-o", learnt[1].folder), "--force"),
        (("--photos", photos, "-o", learnt[0].folder), "--force"),
    ]:
        assert message in host("learn", *words, status=2).stderr
    assert not Path("learned").exists()


def learn_on(host, port, photos):
    host("flash", "--port", port)
    words = ("--port", port, "--camera", photos / "蓝莓", "--json")
    result = host("learn", "blueberry", "--frames", 4, "--interval", 0, *words).json
    assert (result["verified"], result["blocks_written"], result["source"]) == (True, 2, "virtual")
    assert len(list(Path("photos/blueberry").glob("*.png"))) == 4
    fresh = saved("fresh", map(berries, range(100, 103)))
    assert host("accept", "--scene", "blueberry", "--port", port, "--camera", fresh, "--json").json["passed"]


def test_a_board_takes_the_photos_and_gets_the_result(host, photos):
    learn_on(host, "sim:board", photos)
    shutil.rmtree("learned")
    refusal = host("learn", "kiwi", "--port", "sim:board", "--camera", photos, status=2)
    assert "holds another model" in refusal.stderr
    assert not Path("photos/kiwi").exists()


@pytest.mark.maixpy
def test_the_real_maixpy_takes_the_photos_and_runs_the_result(host, photos, tmp_path):
    learn_on(host, real_board(tmp_path / "board"), photos)
