"""The score below which a detector shows no box."""

import math
from collections.abc import Mapping, Sequence

# Dev's empty scenes are few, and the next one may score higher than any of them. Above HIGHEST_UNFORCED, though,
# a margin would cost too many real objects.
WANTED_MARGIN, LEAST_MARGIN = 0.1, 0.02
LOWEST, HIGHEST_UNFORCED = 0.25, 0.6

Point = Mapping[str, float]


def choose_threshold(curve: Sequence[Point], empty_scene_score: float) -> float:
    """The best F1 on an evaluation's threshold curve, raised until it is clear of the best box on an empty scene."""
    best = max((point for point in curve if point["threshold"] >= LOWEST), key=_f1)["threshold"]
    clear = max(empty_scene_score + LEAST_MARGIN, min(empty_scene_score + WANTED_MARGIN, HIGHEST_UNFORCED))
    return min(1.0, max(best, math.ceil(round(clear * 100, 6)) / 100))


def _f1(point: Point) -> float:
    precision, recall = point["precision"], point["recall"]
    return 2 * precision * recall / (precision + recall) if recall else 0.0
