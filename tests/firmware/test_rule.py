import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from k210_firmware import k210_rule
from k210_firmware.k210_rule import Rule
from k210_firmware.k210_telemetry import ClassifierLines, quoted

LOGITS = st.lists(st.floats(-500, 500) | st.sampled_from([0.0, 1.0]), min_size=2, max_size=12).map(tuple)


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
    assert rule.detect([]) == (k210_rule.NO_BOX, -1, 0.0)


def test_the_best_box_speaks_for_a_frame_whatever_its_class():
    assert Rule(0.5).detect([(0, 0.9), (1, 0.6)]) == (k210_rule.ACCEPTED, 0, 0.9)
    assert Rule(0.5, background=2).detect([(2, 0.9), (1, 0.6)])[0] == k210_rule.BACKGROUND
    assert Rule(0.5).detect([(0, 0.9), (1, math.nan)]) == (k210_rule.NOT_FINITE, -1, 0.0)


def test_background_logits_are_rejected():
    assert Rule(0.5, background=1).classify((0.0, 9.0))[0] == k210_rule.BACKGROUND


def test_the_limits_themselves_are_allowed():
    rule = Rule(0.5, 0.25)
    assert [rule.decide(0, score, 0.25) for score in (0.0, 0.5, 1.001, 1.01)] == list("SAAF")
    assert (rule.classify((0.5,), logits=False)[0], Rule(0.5).decide(0, 0.5, 0.5)) == ("A", "A")


@pytest.mark.parametrize(("logits", "decision"), [((2.0, 1.0, -9.0), "A"), ((2.0, 1.5), "M"), ((2.0,), "A")])
def test_the_margin_of_logits_is_between_probabilities(logits, decision):
    assert Rule(0.5, 0.4).classify(logits)[0] == decision


@given(st.text())
def test_labels_are_escaped_as_maixpy_does(label):
    assert quoted(label) == ascii(label)


@pytest.mark.parametrize(("score", "thousandths"), [(0.8766, 877), (1.0, 1000), (math.inf, 0), (math.nan, 0)])
def test_an_items_score_is_sent_in_thousandths_and_as_zero_where_it_is_not_finite(score, thousandths):
    text = ClassifierLines(["egg", "pear"]).frame(0, 25, (0.5, 0.25), [0, 1], None, "AI0", [(1, score, 2, 3, 4, 5)])
    assert f" 1,{thousandths},2,3,4,5" in text


def test_the_forward_line_keeps_its_well_known_form():
    text = ClassifierLines(["banana", "柠檬"]).frame(0, 25, (7.53125, 5.0), [0, 1], 7.6, "AI0")
    assert text.splitlines()[0] == r"V3_FORWARD n=2 elapsed_ms=25 top5=[('banana', 7.53125), ('\u67e0\u6aac', 5.0)]"
