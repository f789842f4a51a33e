"""A model with a finder, through every command that judges."""

from pathlib import Path

import pytest

import k210_host
from k210_host.bundle.store import load_bundle, update_manifest
from k210_host.demo.scenes import write_scenes
from k210_host.operations.pictures import shows_an_item
from support.float_models import colour_classifier_onnx
from support.item_models import item_bundle
from support.items import lone, saved
from support.photos import photo

BOARD = "sim:board"
CELLS = [(0, 0, 32, 32), (32, 0, 64, 32), (0, 32, 32, 64), (32, 32, 64, 64)]


def item_photo(path, colour, number=0):
    return photo(path, size=(128, 128), patches=[(colour, CELLS[number % 4])])


def other_food(path, number=0):
    """Half red and half green, so that it is an item and neither."""
    left, top, right, bottom = CELLS[number % 4]
    halves = [("red", (left, top, left + 16, bottom)), ("green", (left + 16, top, right, bottom))]
    return photo(path, size=(128, 128), patches=halves)


@pytest.fixture
def bundle():
    for number in range(12):
        item_photo(
            f"d/{('red', 'green', 'blue')[number // 4]}/{number}.png", ("red", "green", "blue")[number // 4], number
        )
        other_food(f"food/{number}.png", number)
        photo(f"rooms/{number}.png", size=(128, 128))
    return item_bundle(Path("b"), onnx=colour_classifier_onnx(Path("m.onnx"), softmax=True))


def test_eval_counts_nothing_there_as_a_miss_and_tries_a_range_on_the_namer(host, bundle):
    photo("d/red/gone.png", size=(128, 128))
    result = host("eval", bundle, "d", "--json").json
    assert (result["int8_top1"], result["diagnosis"], bool(result["layers"])) == (12 / 13, None, True)
    assert result["worst"][0]["fault"] == "red taken for nothing there"
    assert host("eval", bundle, "d", "--std", 40, "--json").json["diagnosis"]["cause"] == "range"


def test_the_gate_takes_no_empty_view_for_other_food(host, bundle):
    host("flash", bundle, "--port", BOARD)
    words = ["gate", bundle, "--data", "d", "--no-seen-record", "--empty-camera", "rooms", "--port", BOARD]
    assert "12 more show no item" in host(*words[:-1], "sim:other", "--other-food", "rooms", status=3).stdout
    assert "bit for bit" in host(*words, "--other-food", "food").stdout


def test_unknown_needs_an_item_and_a_recorded_scene_goes_through_the_finder(host, bundle):
    host("flash", bundle, "--port", BOARD)
    assert k210_host.accept("unknown", BOARD, camera="rooms", frames=4).reason == "no_item"
    verdict = k210_host.accept("unknown", BOARD, camera="food", frames=4, log="scenes/a.log", record=True)
    assert (verdict.passed, verdict.unknown_items) == (True, 4)
    host("regress", "scenes", "--update")
    host("regress", "scenes", "--bundle", item_bundle(Path("renamed"), ("a", "b", "c")), status=1)
    looser = item_bundle(Path("looser"), ("a", "b", "c"), threshold=0.3)
    assert "4 in 4" in host("regress", "scenes", "--bundle", looser, status=1).stdout


def test_a_model_without_a_finder_borrows_the_demos():
    def pictures(scene):
        return sorted(Path(write_scenes(Path(scene), scene, 3)).iterdir())

    assert [shows_an_item(pictures("banana")), shows_an_item(pictures("empty"))] == [True, False]
    assert shows_an_item([photo("tiny.png")]) is None


def test_the_lessons_tell_an_edited_order_from_an_item_that_was_never_taught(host):
    saved("photos/banana", lone("banana", range(6)))
    saved("photos/tomato", lone("tomato", range(6)))
    host("learn", "--photos", "photos", "-o", "taught")
    saved("odd/banana", lone("aubergine", range(10, 14)))
    found = host("eval", "taught", "odd", "--json").json["diagnosis"]
    assert (found["cause"], "taught photos of banana" in found["evidence"]) == ("unfamiliar", True)
    assert found["next"] == "host learn --photos odd --bundle taught"
    bundle = load_bundle(Path("taught"))
    update_manifest(bundle, labels=bundle.manifest.labels[::-1])
    found = host("eval", "taught", "odd", "--json").json["diagnosis"]
    assert (found["cause"], "banana was taught as tomato" in found["evidence"]) == ("label_order", True)
