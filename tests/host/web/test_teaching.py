import shutil
from pathlib import Path

import numpy as np
import pytest

from k210_host.bundle.manifest import Label
from k210_host.bundle.store import load_bundle
from k210_host.demo import BUNDLE_FOLDER
from k210_host.demo.kitchen import STRANGER, on_counter
from k210_host.operations.learn import propose, propose_renaming
from k210_host.web.alike import leaders_of
from support.kitchen import Kitchen, photographed
from support.mosquitto import until
from support.pantry import book, page_without_board

MINE = Path("mine")


def settled(page):
    """The latest lesson, once it waits for the owner."""
    busy = ("photographing", "learning", "updating")
    return until(lambda: [one for one in page.call("pantry")["lessons"][-1:] if one["state"] not in busy], 180)[0]


def answer(page, lesson, reply):
    page.call(f"lessons/{lesson['id']}", {"answer": reply})


@pytest.fixture
def page():
    """With a bundle of the user's own, which knows one banana, and no board to update."""
    propose(load_bundle(BUNDLE_FOLDER), [("banana", on_counter("banana", 0), None)]).save(MINE)
    with page_without_board(bundle=load_bundle(MINE)) as visitor:
        yield visitor


def test_alike_unknown_items_wait_together(page):
    keys = [photographed(page, drawn, 1) for drawn in (STRANGER, "orange", STRANGER)] + book(page.store, "")
    wanted = [[keys[2], keys[0]], [keys[1]], [keys[3]]]
    until(lambda: [[event["key"] for event in group] for group in page.call("pantry")["unknown"]] == wanted)


def test_a_chain_of_likenesses_does_not_join_its_ends():
    vectors = {key: np.array([np.cos(0.5 * key), np.sin(0.5 * key)]) for key in range(3)}
    assert leaders_of(vectors, np.cos(0.6)) == {0: 0, 1: 0, 2: 2}


def test_a_harmful_lesson_is_booked_at_once_but_learnt_only_on_the_owners_word(page):
    keys = [photographed(page, "orange", 0)]
    page.call("name", {"keys": keys, "label": "orange"})
    settled(page)
    before = load_bundle(MINE)
    page.call("name", {"keys": keys, "label": "tangerine"})
    lesson = settled(page)
    assert (lesson["state"], [harm["label"] for harm in lesson["harms"]]) == ("asking", ["orange"])
    assert (page.counts(), load_bundle(MINE)) == ({"tangerine": 1}, before)
    propose_renaming(before, "orange", Label("mandarin")).save(MINE)
    answer(page, lesson, "teach")
    assert (settled(page)["state"], settled(page)["harms"][0]["label"]) == ("asking", "mandarin")
    answer(page, lesson, "teach")
    lesson = settled(page)
    assert (lesson["state"], load_bundle(MINE).manifest.names[-1]) == ("unsent", "tangerine")
    assert "no board" in lesson["error"]


def test_a_lesson_that_fails_says_why_and_the_next_one_is_learnt_on_top_of_the_terminals(page):
    (MINE / "bundle.toml").rename("aside")
    page.call("name", {"keys": [photographed(page, "orange", 0)], "label": "orange"})
    assert (settled(page)["state"], "bundle.toml" in settled(page)["error"]) == ("failed", True)
    Path("aside").rename(MINE / "bundle.toml")
    propose(load_bundle(MINE), [("cucumber", on_counter("cucumber", 0), None)]).save(MINE)
    page.call("name", {"keys": [photographed(page, "orange", 1)], "label": "orange", "zh": "橙子"})
    assert settled(page)["state"] == "unsent"
    assert [label.zh or label.en for label in load_bundle(MINE).manifest.labels] == ["香蕉", "黄瓜", "橙子"]


def test_undo_does_not_take_back_what_the_terminal_taught_since(page, monkeypatch):
    monkeypatch.setattr(page.watcher, "update", lambda bundle: None)
    page.call("name", {"keys": [photographed(page, "orange", 0)], "label": "orange"})
    lesson = settled(page)
    propose(load_bundle(MINE), [("cucumber", on_counter("cucumber", 0), None)]).save(MINE)
    answer(page, lesson, "undo")
    assert (settled(page)["state"], load_bundle(MINE).manifest.names) == ("failed", ["banana", "orange", "cucumber"])


def test_a_food_is_taught_from_the_live_camera_uncounted_then_undone_and_a_missed_update_is_made_up():
    kitchen = Kitchen()
    with kitchen.watched(keep_demo=False) as page:
        (board,) = page.watcher.boards
        demo = board.settings.labels
        page.call("mode", {"mode": "out"})
        until(lambda: board.mode == "out")
        page.call("teach", {"label": "eggplant"})
        kitchen.wait_frames(15)
        with kitchen.showing(STRANGER):
            lesson = settled(page)
            assert (lesson["state"], tuple(food["label"] for food in lesson["dropped"])) == ("asking", demo)
            answer(page, lesson, "teach")
            assert (settled(page)["state"], board.settings.labels) == ("taught", ("eggplant",))
        assert (board.mode, page.store.events()) == ("out", [])
        assert kitchen.show(STRANGER).label == "eggplant"
        shutil.copytree("stock.bundle", "taught")
        answer(page, lesson, "undo")
        assert (settled(page)["state"], board.settings.labels) == ("undone", demo)
    shutil.copytree("taught", "stock.bundle", dirs_exist_ok=True)
    with kitchen.watched() as page:
        assert "another model" in page.call("teach", {"label": "kiwi"}, 400)["error"]
        answer(page, settled(page), "update")
        until(lambda: not page.call("pantry")["lessons"])
        assert page.watcher.boards[0].settings.labels == ("eggplant",)


def test_photographing_that_fails_leaves_the_direction_alone(page, monkeypatch):
    monkeypatch.setattr("k210_host.web.teaching._WAIT_FOR_ITEM_S", 0)
    monkeypatch.setattr("k210_host.web.teaching._PHOTO_INTERVAL_S", 0.001)
    page.call("mode", {"mode": "out"})
    page.call("teach", {"label": "kiwi"})
    assert settled(page)["state"] == "failed"
    assert page.watcher.boards[0].state.commands_due() == ["OUT", "RESUME"]
