"""The counter alone. In a classifier's film, each letter is a frame: a capital is accepted, and a small one is weak."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from k210_firmware.k210_stock import counter
from k210_firmware.k210_tracks import CONFIRMING, HOLDING, IDLE, MAX_TRACKS, NOTHING, UNKNOWN, Sampler

SETTINGS = {"agree": 4, "window": 6, "release": 10, "threshold": 0.5, "margin": 0.0, "background": -1}
SETTINGS |= {"labels": list("ABCDEFGHIJKLMNOPQRSTUVWXYZ"), "input": (200, 100, 3)}
EMPTY = "." * 12


def classifier(**changes):
    return counter(SETTINGS | {"task": "classifier"} | changes)


def detector(**changes):
    return counter(SETTINGS | {"task": "detector"} | changes)


def fields(counts):
    return [(count.class_id, count.score, count.direction, count.at_start) for count in counts]


def sighted(letter):
    if letter == ".":
        return [(25, 0.05), (24, 0.04)], False
    return [(ord(letter.upper()) - ord("A"), 0.9 if letter.isupper() else 0.25), (25, 0.04)], letter.isupper()


def counted(film, stock=None, fps=10):
    """The events' labels, with a star for an item that was in view at the start."""
    stock, sampler, text = stock or classifier(), Sampler(), ""
    for number in range(len(film) * fps // 10):
        for count in stock.step(*sighted(film[number * 10 // fps]), sampler.is_due(number * 1000 // fps)):
            text += chr(ord("A") + count.class_id) + "*" * count.at_start
    return text


@pytest.mark.parametrize("fps", [10, 20, 30, 60])
@pytest.mark.parametrize(
    ("film", "events"),
    [
        ("AAA", ""),
        ("AAAA", "A"),
        ("A.A.AA", "A"),
        ("A.A.A.A.A.A.", ""),
        ("a" * 30, ""),
        ("A" * 300, "A"),
        ("AAAA" + "." * 9 + "AAAA", "A"),
        ("AAAA" + "." * 10 + "AAAA", "AA"),
        ("AAAA" + "a" * 100 + "AAAA", "A"),
        ("AAAABBBB", "AB"),
        ("AAAABBBBBAAAA", "AB"),
        ("AAAABBBBBBAAAA", "ABA"),
        ("AAAABBB" * 5, "A"),
    ],
)
def test_a_classifier_counts_the_same_at_any_frame_rate(film, events, fps):
    assert counted(EMPTY + film + EMPTY, fps=fps) == events


@pytest.mark.parametrize("fps", [8, 10, 11, 12, 15, 24, 30, 37])
def test_there_are_ten_samples_a_second_or_one_for_each_frame(fps):
    sampler = Sampler()
    assert abs(sum(sampler.is_due(number * 1000 // fps) for number in range(60 * fps)) - 60 * min(10, fps)) <= 1


def test_a_stall_is_not_made_up_for_and_a_frame_may_be_a_little_early():
    sampler = Sampler()
    times_ms = (0, 83, 84, 5000, 5033, 5066, 5100)
    assert [sampler.is_due(now_ms) for now_ms in times_ms] == [True, False, True, True, False, False, True]


@pytest.mark.parametrize(
    ("film", "events"),
    [("AAAABBBB", "A*B"), ("." * 9 + "AAAA", "A*"), ("." * 10 + "AAAA", "A"), ("A" + EMPTY + "AAAA", "A")],
)
def test_only_what_was_in_view_at_the_start_is_marked(film, events):
    assert counted(film) == events


def test_the_state_shows_an_item_on_its_way_and_then_held():
    stock, states = classifier(), []
    assert (stock.state, stock.item, stock.votes, stock.settled, stock.changes) == (IDLE, NOTHING, 0, False, 0)
    for letter in "BBBB" + "CC" + "." * 9:
        stock.step(*sighted(letter))
        states.append((stock.state, stock.item, stock.votes, stock.held(), stock.settled, stock.changes))
    assert states[0] == (CONFIRMING, 1, 1, [], False, 0)
    assert states[3] == states[4] == (HOLDING, 1, 4, [1], True, 2)
    assert states[5] == (CONFIRMING, 2, 2, [1], True, 2)
    assert states[-1] == (IDLE, NOTHING, 0, [], True, 3)


def test_the_start_is_not_settled_while_an_item_from_it_may_yet_be_counted():
    stock = classifier()
    counted("." * 9 + "AA", stock)
    assert not stock.settled
    counted(EMPTY, stock)
    assert stock.settled


def test_an_event_has_the_score_of_its_frame():
    stock = classifier(agree=2)
    assert [fields(stock.step([(3, score)], True)) for score in (0.6, 0.7)] == [[], [(3, 0.7, "", True)]]
    assert fields(classifier(agree=1).step([(3, 0.6)], True)) == [(3, 0.6, "", True)]


def test_a_second_opinion_on_a_counted_item_is_no_second_item():
    stock = classifier()
    counted("AAAA", stock)
    assert not any(stock.step([(1, 0.6), (0, 0.3)], True) for _ in range(50))
    assert counted("BBBB", stock) == "B"


@pytest.mark.parametrize(("labels", "empty_score"), [("ABC", 0.34), ("ABCDEFGHIJ", 0.33)])
def test_an_item_has_gone_when_its_score_is_back_to_that_of_the_empty_view(labels, empty_score):
    stock, events = classifier(labels=labels), 0
    for score, count in ((empty_score, 20), (0.9, 5), (0.45, 30), (0.9, 5), (empty_score, 11), (0.9, 5)):
        events += sum(len(stock.step([(0, score), (1, 0.1)], score > 0.5)) for _ in range(count))
    assert events == 2


@given(st.integers(1, 8), st.integers(0, 4), st.integers(1, 12), st.text("AAB.a", max_size=80))
def test_every_event_has_its_votes_and_follows_an_absence(agree, spare, release, film):
    window, since = agree + spare, {}
    stock = classifier(agree=agree, window=window, release=release)
    for at, letter in enumerate(film):
        for item, *_ in fields(stock.step(*sighted(letter))):
            assert film[max(0, at + 1 - window) : at + 1].count("AB"[item]) >= agree
            if item in since:
                between = "".join("x" if one.upper() == "AB"[item] else "." for one in film[since[item] : at])
                assert "." * min(release, window) in between
            since[item] = at


def box(x, y=30, item=0, score=0.9, w=40, h=40):
    return item, score, x, y, w, h


def tracked(frames, repeat=1, stock=None, **changes):
    """Each frame lasts a sample, and is seen `repeat` times. Returns each event's class, or its direction."""
    stock = stock or detector(**changes)
    steps = [stock.step(boxes, bool(boxes), not at) for boxes in frames for at in range(repeat)]
    return [count.direction or count.class_id for counts in steps for count in counts]


def held(boxes, samples=5):
    return [boxes] * samples


def gap(samples):
    return [[]] * samples


WEAK = box(50, score=0.55)
FLICKERING = [[WEAK], [WEAK], []] * 3
DETECTOR_FILMS = {
    "two kinds at once": (held([box(0), box(100, item=1)]), [0, 1]),
    "two of a kind that overlap": (held([box(50), box(78)]), [0, 0]),
    "two of a kind, one above the other": (held([box(50, 0), box(50, 28)]), [0, 0]),
    "two kinds that overlap": (held([box(50), box(65, item=1)]), [0, 1]),
    "a small item before a large one": (held([box(50, w=80), box(60, item=1, w=20)]), [0, 1]),
    "two boxes on one item": (held([box(50), box(60, 35, w=20, h=20), box(70, score=0.8)]), [0]),
    "two classes for one item": (held([box(50, score=0.8), box(52, item=1)]), [1]),
    "a glimpse": (held([box(50)], 3) + gap(3) + held([box(50)], 3), []),
    "a box under the threshold": (held([box(50, score=0.49)]), []),
    "a box at the threshold": (held([box(50, score=0.5)]), [0]),
    "boxes that change order": ([[box(0), box(60), box(120)], [box(120), box(0), box(60)]] * 9, [0, 0, 0]),
    "a hand passes": (held([box(50)]) + gap(9) + held([box(55)]), [0]),
    "the item leaves and another comes": (held([box(50)]) + gap(10) + held([box(50)]), [0, 0]),
    "another comes elsewhere at once": (held([box(50)]) + gap(3) + held([box(75)]), [0, 0]),
    "a fast item": ([[box(x)] for x in range(0, 900, 35)], [0]),
    "a fast item downwards": ([[box(0, y)] for y in range(0, 900, 35)], [0]),
    "a fast item from rest": (held([box(0)]) + [[box(x)] for x in range(0, 900, 35)], [0]),
    "a moving item dips": ([[box(x)] if not 200 < x < 300 else [] for x in range(0, 600, 20)], [0]),
    "a falling item dips": ([[box(0, y)] if not 200 < y < 300 else [] for y in range(0, 600, 20)], [0]),
    "a slow item dips": ([[box(x)] if not 200 < x < 280 else [] for x in range(0, 400, 10)], [0]),
    "a slowly falling item dips": ([[box(0, y)] if not 200 < y < 280 else [] for y in range(0, 400, 10)], [0]),
    "two cross": ([[box(x, 20), box(200 - x, 50)] for x in range(0, 200, 10)], [0, 0]),
    "its class wavers": (held([box(50)]) + (held([box(50, item=1)], 5) + held([box(50)], 1)) * 3, [0]),
    "its first frame has the wrong class": ([[box(50, item=1)], *held([box(50)], 4)], [0]),
    "another kind takes its place": (held([box(50)]) + held([box(50, item=1)], 6), [0, 1]),
    "another kind comes beside its place": (held([box(50)]) + held([box(65, item=1)], 4), [0, 1]),
    "its class is settled by most frames": (held([box(50)], 3) + held([box(50, item=1)], 1), [0]),
    "two kinds take two places": (held([box(0), box(99)]) + held([box(99, item=2), box(0, item=1)], 6), [0, 0, 1, 2]),
    "a neighbour comes first in the list": (
        held([box(50)]) + held([box(80, item=1, score=0.8), box(80), box(50)], 9),
        [0, 0],
    ),
    "a much larger item comes nearby": (held([box(50)]) + gap(3) + held([box(35, -10, w=120, h=120)]), [0, 0]),
    "a score that fades": (held([box(50)]) + FLICKERING * 3 + gap(25) + held([WEAK]), [0]),
    "a score that grows": ([[WEAK]] + [[box(50)], [box(50)], []] * 3 + gap(12) + held([WEAK]), [0, 0]),
    "a weak item dips again and again": (FLICKERING + (gap(25) + held([WEAK])) * 2 + gap(55) + held([WEAK]), [0]),
    "others are glimpsed": (FLICKERING + [*gap(15), [box(50, item=1), box(150)]] * 4 + held([WEAK]), [0, 0]),
    "a weak item dips for long": (FLICKERING + gap(25) + held([WEAK]), [0]),
    "a weak item is glimpsed for long": (FLICKERING + [*gap(25), [WEAK]] * 20 + held([WEAK]), [0]),
    "a weak item dips beside a steady one": (held([WEAK, box(120)]) + held([box(120)], 99) + held([WEAK]), [0, 0]),
    "a weak but steady item leaves": (held([WEAK]) + gap(10) + held([WEAK]), [0, 0]),
    "a weak item has gone": (FLICKERING + gap(35) + held([WEAK]), [0, 0]),
    "no item is remembered for ever": (FLICKERING * 20 + gap(300) + held([WEAK]), [0, 0]),
    "a weak item is seen to leave": (
        [*FLICKERING, [box(70, score=0.55)], *gap(12), *held([box(70, score=0.55)])],
        [0, 0],
    ),
    "a strong item flickers and leaves": ([[box(50)], [box(50)], []] * 3 + gap(12) + held([box(50)]), [0, 0]),
    "a strong item follows a weak one": (FLICKERING + gap(12) + held([box(50, score=0.65)]), [0, 0]),
    "a weak item follows elsewhere": (FLICKERING + gap(12) + held([box(80, score=0.55)]), [0, 0]),
    "another kind follows a weak one": (FLICKERING + gap(12) + held([box(50, item=1, score=0.55)]), [0, 1]),
    "two follow a weak one": (FLICKERING + gap(12) + held([box(36, score=0.55), box(64, score=0.55)]), [0, 0]),
}


def other_views(frames):
    """The film as it is, far from the corner with taller boxes, and that turned on its side."""
    tall = [[(item, score, x + 500, 4 * y + 900, w, 4 * h) for item, score, x, y, w, h in boxes] for boxes in frames]
    return frames, tall, [[(item, score, y, x, h, w) for item, score, x, y, w, h in boxes] for boxes in tall]


def out_of_order(frames):
    return [[box(0, score=0.1)] * (at % 3) + boxes for at, boxes in enumerate(frames)]


@pytest.mark.parametrize("name", DETECTOR_FILMS)
def test_a_detector_counts_each_item_once(name):
    frames, events = DETECTOR_FILMS[name]
    assert [[tracked(view), tracked(out_of_order(view))] for view in other_views(frames)] == [[events] * 2] * 3


def test_the_order_of_the_boxes_does_not_change_a_tracks_motion():
    frames = [[box(8 * at, 500 - 4 * at, h=60)] for at in range(12)]
    for film in (frames, out_of_order(frames)):
        stock = detector()
        tracked(film, stock=stock)
        ((x, y, dx, dy),) = [(track.x, track.y, track.dx, track.dy) for track in stock.tracks]
        assert (x / 2, y / 2, dx / 2, dy / 2) == pytest.approx((108, 486, 8, -4), abs=0.5)


def test_changes_go_up_whenever_the_held_items_change():
    stock, before = detector(), (0, [])
    for boxes in held([box(0), box(99)]) + held([box(0, item=1), box(99)], 12) + gap(12):
        stock.step(boxes, True)
        assert stock.changes > before[0] if stock.held() != before[1] else stock.changes >= before[0]
        before = stock.changes, stock.held()


@pytest.mark.parametrize(
    "name", [name for name in DETECTOR_FILMS if not re.search("fast|moving|slow|falling|seen", name)]
)
def test_a_detector_counts_the_same_at_three_times_the_frame_rate(name):
    frames, events = DETECTOR_FILMS[name]
    assert tracked(frames, repeat=3) == events


def test_background_boxes_and_close_runners_up_are_not_counted():
    boxes = [box(0), box(60, item=1), box(120, item=2)]
    assert (tracked(held(boxes), background=1), tracked(held(boxes), background=[0, 2])) == ([0, 2], [1])
    seconds = [[box(50), box(50, item=1, score=score)] for score in (0.85, 0.7)]
    assert [tracked(held(boxes, 20), margin=0.1) for boxes in seconds] == [[], [0]]
    assert tracked(held(seconds[0]) + held([box(50)]), margin=0.1) == [0]


def test_a_crowd_is_limited_and_forgotten_once_it_has_gone():
    stock = detector()
    assert len(tracked(held([box(50 * at) for at in range(60)]), stock=stock)) == len(stock.held()) == MAX_TRACKS
    tracked([*gap(10), [box(0)], *gap(6)], stock=stock)
    assert (stock.tracks, stock.state) == ([], IDLE)


def test_each_box_in_view_at_the_start_is_marked_and_has_its_last_score():
    stock = detector()
    frames = held([box(0), box(60, item=1)], 3) + held([box(0, score=0.8), box(70, item=1, score=0.7)], 7)
    events = [event for boxes in frames + held([box(140, item=2)]) for event in fields(stock.step(boxes, True))]
    assert events == [(0, 0.8, "", True), (1, 0.7, "", True), (2, 0.9, "", False)]


def path(places, across):
    return [[box(at - 20) if across else box(0, at // 2 - 10, h=20)] for at in places]


@pytest.mark.parametrize("repeat", [1, 3])
@pytest.mark.parametrize(("inward", "onward"), [("right", "in"), ("left", "out"), ("down", "in"), ("up", "out")])
@pytest.mark.parametrize(
    ("places", "crossings"),
    [
        (range(20, 200, 10), 1),
        (range(60, 200, 30), 1),
        ([*range(20, 120, 10), *range(120, 0, -10)], 2),
        ([*range(20, 80, 10), *range(80, 0, -10)], 0),
        ([*range(20, 80, 10), *[74, 86] * 20], 0),
        ([*range(20, 100, 10), *[74, 86] * 20], 1),
        ([120] * 20, 0),
    ],
)
def test_a_line_gives_each_crossing_its_direction(inward, onward, places, crossings, repeat):
    directions = [onward, {"in": "out", "out": "in"}[onward]][:crossings]
    assert tracked(path(places, inward in ("left", "right")), repeat, line=0.4, inward=inward) == directions


def test_a_crossing_is_never_taken_for_an_item_that_a_restart_shows_again():
    stock = detector(line=0.4, inward="right")
    assert [event for boxes in path(range(50, 150, 10), True) for event in fields(stock.step(boxes, True))] == [
        (0, 0.9, "in", False)
    ]


def finder(**changes):
    return classifier(finder={"address": 1}, camera_window=(200, 100), **changes)


APPLE, PEAR, STRANGER = box(50), box(50, item=1), box(50, item=UNKNOWN, score=0.2)
ITEM_FILMS = {
    "a food": (held([APPLE], 4), [0]),
    "a glimpse": (held([APPLE], 3) + gap(9), []),
    "two of a kind that touch": (held([APPLE, box(88)]), [0, 0]),
    "an unknown item at rest": (held([STRANGER], 99), [UNKNOWN]),
    "an unknown item that is only passing": ([[box(x, item=UNKNOWN)] for x in range(0, 200, 5)], []),
    "a food that flickers to unknown": ([[APPLE], [APPLE], [STRANGER]] * 30, [0]),
    "a food that is unknown for a while": (held([APPLE]) + held([STRANGER], 50) + held([APPLE], 9), [0]),
    "a food that flickers to another": (held([APPLE]) + held([PEAR], 20) + held([APPLE], 20), [0]),
    "an unknown item that flickers to a food": ([[STRANGER], [STRANGER], [APPLE]] * 30, [UNKNOWN]),
    "a food that is unknown on its way in": ([[box(x, item=UNKNOWN)] for x in range(0, 50, 5)] + held([APPLE]), [0]),
    "a hand passes": (held([APPLE]) + gap(9) + held([APPLE], 9), [0]),
    "it leaves and another comes": (held([APPLE]) + gap(10) + held([APPLE]), [0, 0]),
    "another comes elsewhere at once": (held([APPLE]) + gap(3) + held([box(80)]), [0, 0]),
    "another kind takes its place at once": (held([APPLE]) + gap(2) + held([PEAR], 9), [0, 1]),
    "it is moved": (held([APPLE]) + [[box(x)] for x in range(50, 500, 30)], [0]),
    "a second box on it": (held([APPLE]) + held([APPLE, box(55, w=20, h=20)], 20), [0]),
    "two are found as one": (held([APPLE, box(88)]) + held([box(50, w=78)], 50) + held([APPLE, box(88)], 9), [0, 0]),
}


@pytest.mark.parametrize("repeat", [1, 3])
@pytest.mark.parametrize("name", ITEM_FILMS)
def test_a_finder_counts_each_item_once(name, repeat):
    frames, events = ITEM_FILMS[name]
    assert tracked(frames, repeat, finder()) == events


def test_an_unknown_item_that_turns_out_to_be_a_food_says_so():
    stock = finder()
    counts = [count for items in held([STRANGER], 12) + held([APPLE], 30) for count in stock.step(items, True)]
    assert [(count.class_id, count.was_unknown) for count in counts] == [(UNKNOWN, False), (0, True)]
    assert counts[0].track is counts[1].track


@pytest.mark.parametrize("name", [0, UNKNOWN])
def test_found_items_cross_the_line(name):
    stock, places = finder(line=0.5, inward="right"), [*range(0, 160, 10), *range(160, 0, -10)]
    counts = [count for x in places for count in stock.step([box(x, item=name)], True)]
    assert [(count.class_id, count.direction) for count in counts] == [(name, "in"), (name, "out")]
