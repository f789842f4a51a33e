"""The score below which a detector shows no box."""

from collections.abc import Mapping, Sequence

# Dev's empty scenes are few, and the next one may score higher than any of them.
EMPTY_SCENE_MARGIN = 0.1
LOWEST_THRESHOLD = 0.25

Point = Mapping[str, float]


def choose_threshold(curve: Sequence[Point]) -> float:
    """From an evaluation's threshold curve: the best F1 that stays a margin above every box on an empty scene."""
    first_clean = min((point["threshold"] for point in curve if not point["unknown_accepted"]), default=1.0)
    lowest = max(LOWEST_THRESHOLD, round(first_clean + EMPTY_SCENE_MARGIN, 6))
    allowed = [point for point in curve if point["threshold"] >= lowest] or curve[-1:]
    return max(allowed, key=_f1)["threshold"]


def _f1(point: Point) -> float:
    precision, recall = point["precision"], point["recall"]
    return 2 * precision * recall / (precision + recall) if recall else 0.0
