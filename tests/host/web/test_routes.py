from datetime import datetime, timedelta
from pathlib import Path

import pytest

from k210_host.operations.follow import CameraView
from k210_host.telemetry.records import Box
from support.pantry import book, page_without_board


@pytest.fixture
def page():
    with page_without_board() as visitor:
        yield visitor


def test_the_stock_has_counts_and_the_oldest_ones_age(page):
    book(page.store, "milk", time=datetime.now() - timedelta(days=9))
    book(page.store, "milk", time=datetime.now() - timedelta(days=3))
    book(page.store, "milk", direction="out")
    assert page.call("stock") == {"items": [{"label": "milk", "label_zh": "", "count": 1}]}
    pantry = page.call("pantry")
    assert round((pantry["now"] - pantry["stock"][0]["since"]) / 86400) == 3


def test_a_name_in_any_spelling_or_language_is_the_known_food(page):
    page.call("count", {"label": "green pepper", "zh": "青椒", "count": 1})
    for key, name in zip(book(page.store, "", "", "pear"), (" Green_Pepper ", "青椒", "GREEN-pepper"), strict=True):
        page.call("name", {"keys": [key], "label": name})
    assert page.counts() == {"green pepper": 4}
    assert [row["was"] for row in page.call("pantry")["events"] if row.get("was")] == ["pear"]
    assert "green pepper" in page.call("count", {"label": "chili", "zh": "青椒", "count": 1}, 400)["error"]


def test_undo_and_restore_may_be_sent_twice(page):
    keys = book(page.store, "egg", "egg")[:1]
    for call, left in (("undo", 1), ("undo", 1), ("restore", 2), ("restore", 2)):
        page.call(call, {"keys": keys})
        assert page.counts() == {"egg": left}


def test_adding_by_hand_adds_and_setting_sets(page):
    book(page.store, "egg", "egg")
    page.call("count", {"label": "Egg", "count": 6, "add": True})
    assert page.counts() == {"egg": 8}
    page.call("count", {"label": "egg", "count": 3})
    assert page.counts() == {"egg": 3}
    assert sorted(row["count"] for row in page.call("pantry")["events"] if row["kind"] == "set") == [3, 8]


def test_what_is_no_food_leaves_the_page_and_the_stock(page):
    page.call("not-food", {"keys": book(page.store, "", "lemon")})
    assert (page.counts(), page.call("pantry")["unknown"]) == ({}, [])


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("name", {"keys": [1, 99], "label": "pear"}),
        ("name", {"keys": [], "label": "pear"}),
        ("name", {"keys": [10**30], "label": "pear"}),
        *(("name", {"keys": [1], "label": label}) for label in ("", " - ", "a\0", "x" * 201, "Unknown", "背景", 5)),
        ("name", b'{"keys": [1], "label": "\\ud800"}'),
        ("name", b'{"keys": [1], "label": "\xff"}'),
        ("undo", {"keys": [1, 99]}),
        ("undo", b'{"x":' + b"[" * 60_000),
        ("undo", b""),
        *(("count", {"label": "egg", "count": count}) for count in (-1, 10_000, 1.5, "3", None)),
        ("count", {"label": "egg", "count": 9999, "add": True}),
        ("mode", {"mode": "OUT\nPAUSE"}),
        ("teach", {"label": "kiwi"}),
        ("lessons/1", {"answer": "undo"}),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_a_bad_request_names_its_fault_and_changes_nothing(page, path, body):
    book(page.store, "egg")
    assert page.call(path, body, 400)["error"]
    assert page.counts() == {"egg": 1}


def test_boxes_are_shares_of_a_picture_that_need_not_be_square(page, monkeypatch):
    items = [Box(-1, 0.1, 80, 60, 160, 24)]
    view = CameraView(number=1, jpeg=b"jpeg", width=320, height=240, items=items, top=[("egg", 0.1)], decision="S")
    monkeypatch.setattr(page.watcher.boards[0], "camera", lambda: view)
    (board,) = page.call("live")["boards"]
    assert [(item["label"], item["box"]) for item in board["items"]] == [(None, [0.25, 0.25, 0.5, 0.1])]
    assert (board["top"][0]["accepted"], page.ask("/api/camera/0").data) == (False, b"jpeg")


def test_what_is_not_there_is_not_found(page):
    for path in ("pictures/1", f"pictures/{10**30}", "camera/0", "camera/7", "nothing"):
        assert page.call(path, status=404)["error"]
    assert len(page.call("pantry?events=-5&board=x")["events"]) == 0


def test_a_row_from_before_1970_is_shown_on_windows_too():
    Path("stock.csv").write_text("time,label,direction,event_id\n1905-07-19,rice,in,\n", "utf-8")
    with page_without_board() as page:
        pantry = page.call("pantry")
    assert [row["label"] for row in pantry["stock"] + pantry["events"]] == ["rice", "rice"]
