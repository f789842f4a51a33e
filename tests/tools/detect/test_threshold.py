import pytest

from k210_tools.detect.threshold import choose_threshold


@pytest.mark.parametrize(
    ("best_f1_at", "empty_scene_score", "expected"),
    [(0.4, 0.12, 0.4), (0.05, 0, 0.25), (0.4, 0.333, 0.44), (0.4, 0.55, 0.6), (0.4, 0.76, 0.78), (0.4, 0.999, 1)],
)
def test_the_best_f1_is_raised_clear_of_empty_scenes(best_f1_at, empty_scene_score, expected):
    steps = [step / 20 for step in range(1, 20)]
    curve = [{"threshold": value, "precision": 1 - abs(value - best_f1_at), "recall": 0.9} for value in steps]
    assert choose_threshold(curve, empty_scene_score) == expected
