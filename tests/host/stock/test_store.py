"""The store: events, corrections, pictures and the outbox, and what each does to the ledger."""

import csv
import io
import sqlite3
from collections import Counter
from datetime import datetime
from itertools import count
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from k210_host.base.errors import InputError
from k210_host.stock.records import Counted, Picture
from k210_host.stock.store import Store, store_path
from k210_host.telemetry.records import StockIn
from support.stock import ledger

LEDGER = Path("stock.csv")
_numbers = count(1)


def counted(label, direction="in", day=1, zh="", **more):
    number = next(_numbers)
    event = StockIn(
        **{"id": f"r1-{number}", "board": "b1", "sequence": 0, "class_id": 1 if label else -1, "label": label},
        **{"score": 0.9, "uptime_ms": number, "direction": direction, **more},
    )
    return Counted(event=event, time=datetime(2027, 1, day), source="hardware", label_zh=zh)


def counts(store):
    return {stock.label: stock.count for stock in store.stock()}


def rows():
    with LEDGER.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def store():
    with Store(LEDGER) as opened:
        yield opened


def test_the_oldest_one_is_that_which_first_in_first_out_leaves(store):
    ids = store.book([counted("milk", day=day) for day in (3, 1, 2, 4)] + [counted("milk", "out", 5)])
    assert [(stock.count, stock.oldest.day) for stock in store.stock()] == [(3, 2)]
    store.undo(ids[3])
    assert [(stock.count, stock.oldest.day) for stock in store.stock()] == [(2, 2)]
    store.undo(ids[4])
    assert [(stock.count, stock.oldest.day) for stock in store.stock()] == [(3, 1)]


def test_a_correction_adds_rows_and_a_record_and_changes_none(store):
    apple, pear = store.book([counted("apple"), counted("pear", zh="梨")])
    before = rows()
    assert store.undo(apple).undone and store.undo(apple).undone
    event = store.name(pear, "quince")
    store.set_count("梨", 2)
    assert (event.label, event.seen_as, event.undone) == ("quince", "pear", False)
    assert counts(store) == {"apple": 0, "pear": 2, "quince": 1}
    assert rows()[:2] == before
    assert [(row["label"], row["direction"], row["source"]) for row in rows()[2:5]] == [
        ("apple", "out", "correction"),
        ("pear", "out", "correction"),
        ("quince", "in", "correction"),
    ]
    assert [(one.kind, one.before, one.after) for one in store.corrections()] == [
        ("count", "0", "2"),
        ("name", "pear", "quince"),
        ("undo", "apple", ""),
    ]
    assert [event.id for event in store.events()] == [pear, apple]


def test_an_unknown_item_gets_its_row_when_it_is_named(store):
    item = counted("", "out", day=2)
    kept, dismissed = store.book([item, counted("")])
    assert (rows(), [event.id for event in store.unknown()]) == ([], [dismissed, kept])
    store.undo(dismissed)
    store.name(kept, "kiwi", "猕猴桃")
    assert store.book([item]) == [None]
    ((row),) = rows()
    assert (row["event_id"], row["time"][:10], row["direction"]) == (item.event.id, "2027-01-02", "out")
    assert (store.unknown(), counts(store)) == ([], {"kiwi": -1})


@pytest.mark.parametrize("named_first", [False, True])
def test_an_unknown_item_that_the_board_comes_to_know_is_booked_once(store, named_first):
    item = counted("")
    (number,) = store.book([item])
    if named_first:
        store.name(number, "kiwi")
    store.book([counted("kiwi", replaces=item.event.number)])
    assert (counts(store), store.unknown(), [event.label for event in store.events()]) == ({"kiwi": 1}, [], ["kiwi"])


@given(st.lists(st.tuples(st.sampled_from(["in", "out", "undo", "name", "count"]), st.integers(0, 5)), max_size=15))
def test_the_ledgers_rows_always_add_up_to_the_stock(steps):
    with Store(None) as store:
        outbox, events, truth, set_by_hand = store.outbox("test"), {}, Counter(), Counter()
        for action, number in steps:
            label, event = "abc"[number % 3], [*events][number % len(events)] if events else None
            if action in ("in", "out"):
                events[store.book([counted(label * (number < 5), action)])[0]] = [label * (number < 5), action]
            elif action == "count":
                store.set_count(label, number)
                set_by_hand[label] += number - truth[label]
            elif event:
                events[event][0] = "" if action == "undo" else label
                store.undo(event) if action == "undo" else store.name(event, label)
            truth = Counter(set_by_hand)
            for name, direction in events.values():
                truth[name] += bool(name) * (1 if direction == "in" else -1)
        summed = Counter()
        for _, row in outbox.unsent(1000):
            summed[row["label"]] += 1 if row["direction"] == "in" else -1
        assert summed == Counter(counts(store)) == truth


def test_the_outbox_starts_at_its_first_use_and_lasts():
    with Store(LEDGER) as store:
        store.book([counted("old")])
        outbox = store.outbox("broker")
        store.book([counted("a"), counted(""), counted("b")])
        outbox.mark_sent(outbox.unsent()[0][0])
    with Store(LEDGER) as store:
        assert [row for _, row in store.outbox("broker").unsent()] == rows()[-1:]


def test_pictures_are_capped_and_those_that_are_needed_go_last(store, monkeypatch):
    monkeypatch.setattr("k210_host.stock.store.MAX_PICTURE_BYTES", 400)
    ids = store.book([counted(label) for label in ("", "fig", "egg", "egg", "egg", "egg")])
    for number in ids:
        store.add_picture(number, Picture(bytes(100), (1, 2, 3, 4)))
    assert [store.event(number).has_picture for number in ids] == [True, True, False, False, True, True]
    store.name(ids[5], "fig")
    assert [stock.picture for stock in store.stock()] == [ids[4], ids[5]]
    assert store.picture(ids[0]).box == (1, 2, 3, 4)


def test_a_thumbnail_shows_the_item_alone():
    scene, file = Image.new("RGB", (224, 224), "blue"), io.BytesIO()
    scene.paste("red", (160, 0, 224, 70))
    scene.save(file, "JPEG")
    thumbnail = Image.open(io.BytesIO(Picture(file.getvalue(), (175, 5, 49, 45)).thumbnail(32)))
    assert all(red > 200 for red, _, _ in (thumbnail.getpixel(place) for place in ((2, 2), (29, 29))))


def test_bad_input_is_refused_and_changes_nothing(store):
    (number,) = store.book([counted("egg")])
    for call in (lambda: store.undo(10**30), lambda: store.name(number, " "), lambda: store.set_count("egg", 10**9)):
        with pytest.raises(InputError):
            call()
    assert (counts(store), store.corrections()) == ({"egg": 1}, [])


def test_a_second_process_sees_each_change(store):
    with Store(LEDGER) as other:
        revision = other.revision()
        store.book([counted("egg")])
        assert (other.revision() > revision, counts(other)) == (True, {"egg": 1})


def test_a_newer_foreign_or_damaged_store_is_refused_and_left_alone():
    Store(LEDGER).close()
    for statement, complaint in (("PRAGMA user_version = 2", "format 2"), ("PRAGMA application_id = 1", "another")):
        with sqlite3.connect(store_path(LEDGER)) as connection:
            connection.execute(statement)
        connection.close()
        with pytest.raises(InputError, match=complaint):
            Store(LEDGER)
    store_path(LEDGER).write_bytes(b"x" * 4096)
    with pytest.raises(InputError, match="damaged"):
        Store(LEDGER)


def test_counting_goes_on_while_a_person_has_spoilt_the_ledger():
    with Store(LEDGER) as store:
        store.book([counted("egg")])
        whole = LEDGER.read_bytes()
        LEDGER.write_bytes(whole.replace(b"label,", b"food,"))
        store.book([counted("milk")])
        assert "names the columns label and event_id" in store.notes[0]
        LEDGER.write_bytes(whole)
        store.sync()
        assert (ledger("label"), store.notes) == (["egg", "milk"], [])
