import math

import pytest

from k210_firmware.k210_rule import ACCEPTED, BACKGROUND, LOW_SCORE, NOT_FINITE, Rule


@pytest.mark.parametrize(("logit", "expected"), [(-200, LOW_SCORE), (-20, LOW_SCORE), (0.1, ACCEPTED), (900, ACCEPTED)])
def test_a_lone_logit_is_read_as_a_sigmoid(logit, expected):
    decision, _, score, lse = Rule(0.5).classify((logit,))
    assert decision == expected
    assert score == pytest.approx(1 / (1 + math.exp(-logit))) == math.exp(logit - lse)


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf, 1e12])
def test_a_lone_output_that_is_no_number_is_not_accepted(value):
    assert Rule(0.5).classify((value,))[0] == NOT_FINITE


def test_no_background_class_is_accepted():
    rule = Rule(0.5, background=[0, 2])
    assert [rule.decide(class_id, 0.9, 0.0) for class_id in range(3)] == [BACKGROUND, ACCEPTED, BACKGROUND]
