from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from k210_host.base.files import sha256_of
from k210_host.bundle.describe import board_summary
from k210_host.bundle.store import load_bundle
from k210_host.demo import BUNDLE_FOLDER
from k210_host.demo.produce import KINDS, OTHER_KINDS
from k210_host.demo.scenes import EMPTY, draw_items, draw_scene, write_scenes
from k210_host.kmodel.memory import BUILDS, fitting_builds
from support.items import answers, items_in


def test_scenes_repeat():
    first, second = ({sha256_of(path) for path in write_scenes(Path(name), "banana", 3).iterdir()} for name in "ab")
    assert len(first) == 3
    assert first == second


def test_the_bundle_fits_every_build_with_two_camera_buffers_and_has_its_card():
    demo = load_bundle(BUNDLE_FOLDER)
    assert fitting_builds(board_summary(demo), second_buffer=True) == list(BUILDS)
    assert demo.manifest.names == list(KINDS)
    assert ", ".join(KINDS) in (BUNDLE_FOLDER / "README.md").read_text("utf-8")


@pytest.mark.parametrize("label", KINDS)
def test_the_model_names_fresh_scenes_of_each_kind(label):
    assert answers(BUNDLE_FOLDER, [draw_scene(label, np.random.default_rng(n)) for n in range(5)]).count(label) >= 3


def test_a_bare_surface_of_any_colour_holds_no_item():
    plain = [Image.new("RGB", (224, 224), colour) for colour in ("white", "grey", "yellow", "orange", "green")]
    tables = [draw_scene(EMPTY, np.random.default_rng(seed)) for seed in range(10)]
    assert items_in(BUNDLE_FOLDER, plain + tables) == [[]] * 15


@pytest.mark.parametrize("other", OTHER_KINDS)
def test_each_item_is_boxed_where_it_lies_and_a_strange_one_is_unknown(host, other):
    places = {"banana": (60, 62), "orange": (170, 80), None: (100, 170)}
    draw_items([(label or other, *place, 3) for label, place in places.items()], 1).resize((448, 448)).save("a.png")
    (result,) = host("infer", BUNDLE_FOLDER, "a.png", "-o", "drawn", "--json").json["images"]
    assert len(result["items"]) == 3
    assert result["accepted"] == result["items"][0]["label"] == "banana"
    for item in result["items"]:
        centre = np.reshape(item["box"], (2, 2)).mean(0)
        assert np.abs(centre / 2 - places[item["label"]]).max() < 12
    assert Path("drawn/a.boxes.jpg").is_file()


def test_nothing_there_and_an_unknown_item_are_different_answers(host):
    draw_items([], 1).save("bare.png")
    draw_items([("aubergine", 110, 110, 0)], 1).save("strange.png")
    results = host("infer", BUNDLE_FOLDER, "bare.png", "strange.png", "--json").json["images"]
    found = [(result["accepted"], result["reason"], len(result["items"])) for result in results]
    assert found == [(None, "nothing there", 0), (None, "unknown item", 1)]
