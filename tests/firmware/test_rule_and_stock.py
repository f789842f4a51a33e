import math
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from k210_firmware import k210_rule
from k210_firmware.k210_rule import Rule
from k210_firmware.k210_stock import HOLDING, NOTHING, StockMachine
from k210_firmware.k210_telemetry import ClassifierLines, quoted

LOGITS = st.lists(st.floats(-500, 500) | st.sampled_from([0.0, 1.0]), min_size=2, max_size=12).map(tuple)
SETTINGS = st.integers(1, 8).flatmap(lambda n: st.tuples(st.integers(1, n), st.just(n), st.integers(1, 12)))


@given(LOGITS)
def test_the_top_five_and_softmax_equal_the_plain_formulas(logits):
    _, ids, score, _ = Rule(0.5).classify(logits)
    assert ids == sorted(range(len(logits)), key=lambda i: -logits[i])[:5]
    assert score == pytest.approx(1 / sum(math.exp(logit - max(logits)) for logit in logits))


@pytest.mark.parametrize(
    ("values", "decision"),
    [
        ((0.5, 0.2, 0.3), k210_rule.ACCEPTED),
        ((0.49, 0.21, 0.3), k210_rule.LOW_SCORE),
        ((0.52, 0.48, 0.0), k210_rule.LOW_MARGIN),
        ((0.0, 0.1, 0.9), k210_rule.BACKGROUND),
        ((0.9, math.nan, 0.0), k210_rule.NOT_FINITE),
        ((0.9, -5.4e37, 0.0), k210_rule.NOT_FINITE),
        ((7.0, 0.0, 0.0), k210_rule.NOT_FINITE),
    ],
)
def test_each_reason_for_unknown(values, decision):
    assert Rule(0.5, 0.1, background=2).classify(values, logits=False)[0] == decision


def test_a_detectors_margin_is_over_another_class():
    rule = Rule(0.5, 0.2)
    assert rule.detect([(1, 0.8), (1, 0.9), (0, 0.6)]) == (k210_rule.ACCEPTED, 1, 0.9)
    assert rule.detect([(0, 0.8), (1, 0.9)])[0] == k210_rule.LOW_MARGIN
    assert rule.detect([])[0] == k210_rule.NO_BOX


def events(frames, *settings):
    machine = StockMachine(*settings)
    return [(at, machine.item, machine.at_start) for at, frame in enumerate(frames) if machine.step(frame)]


def test_one_event_for_each_presentation():
    flickering, gone = [1, 1, NOTHING, 1, 2, 1] + [1, NOTHING, 2] * 20, [NOTHING] * 10
    assert events(flickering + gone + [1] * 4) == [(5, 1, True), (79, 1, False)]


def test_an_item_swapped_straight_for_another_counts_both():
    assert [item for _, item, _ in events([NOTHING] * 10 + [1] * 20 + [2] * 20)] == [1, 2]


@given(SETTINGS, st.lists(st.sampled_from([NOTHING, 0, 0, 1]), max_size=80))
def test_every_event_has_its_votes_and_follows_a_release(settings, frames):
    agree, window, release = settings
    found = events(frames, *settings)
    for at, item, _ in found:
        assert frames[max(0, at + 1 - window) : at + 1].count(item) >= agree
    for (before, item, _), (after, _, _) in pairwise(found):
        between = "".join("x" if frame == item else "." for frame in frames[before + 1 : after + 1])
        assert "." * release in between


@given(SETTINGS, st.integers(1, 5))
def test_steady_presentations_are_all_counted_once(settings, presentations):
    _, window, release = settings
    frames = ([3] * (window + 5) + [NOTHING] * release) * presentations
    assert len(events(frames, *settings)) == presentations


def test_a_held_item_stays_held():
    machine = StockMachine()
    assert sum(machine.step(0) for _ in range(1000)) == 1
    assert machine.state == HOLDING


@given(st.text())
def test_labels_are_escaped_as_maixpy_does(label):
    assert quoted(label) == ascii(label)


def test_the_forward_line_keeps_its_well_known_form():
    text = ClassifierLines(["banana", "柠檬"]).frame(0, 25, (7.53125, 5.0), [0, 1], 7.6, "AI0")
    assert text.splitlines()[0] == r"V3_FORWARD n=2 elapsed_ms=25 top5=[('banana', 7.53125), ('\u67e0\u6aac', 5.0)]"
