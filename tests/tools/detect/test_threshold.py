import pytest

from k210_tools.detect.threshold import choose_threshold


def curve(best_at, empty_scene_score):
    return [
        {
            "threshold": step / 20,
            "precision": 1 - abs(step / 20 - best_at),
            "recall": 0.9,
            "unknown_accepted": None if empty_scene_score is None else float(empty_scene_score > step / 20),
        }
        for step in range(1, 20)
    ]


@pytest.mark.parametrize(
    ("best_at", "empty_scene_score", "expected"),
    [(0.4, None, 0.4), (0.4, 0.12, 0.4), (0.4, 0.48, 0.6), (0.05, 0.0, 0.25), (0.4, 0.99, 0.95)],
)
def test_the_best_f1_clear_of_empty_scenes(best_at, empty_scene_score, expected):
    assert choose_threshold(curve(best_at, empty_scene_score)) == expected
