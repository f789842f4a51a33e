from fractions import Fraction

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from k210_host.vision.boxes import Detections
from k210_host.vision.nms import suppress

position, side = st.integers(-5, 12), st.integers(0, 12)
scenes = st.lists(st.tuples(position, position, side, side, st.integers(1, 9), st.integers(0, 2)), max_size=30)
thresholds = st.sampled_from([0, 0.25, 0.5, 0.75, 1])


def detections(scene):
    x, y, w, h, score, class_id = np.array(scene, int).reshape(-1, 6).T
    return Detections(np.column_stack([x, y, x + w, y + h]), score / 10, class_id)


def iou(a, b):
    """By counting pixels, so that it shares no formula with the code."""
    first, second = ({(x + i, y + j) for i in range(w) for j in range(h)} for x, y, w, h, *_ in (a, b))
    return Fraction(len(first & second), len(first | second) or 1)


@given(scenes, thresholds)
def test_a_box_is_dropped_exactly_when_a_better_kept_one_of_its_class_overlaps_it(scene, threshold):
    kept = suppress(detections(scene), threshold).tolist()
    ranking = sorted(range(len(scene)), key=lambda row: -scene[row][4])
    assert kept == [row for row in ranking if row in kept]
    for place, row in enumerate(ranking):
        rivals = [scene[other] for other in ranking[:place] if other in kept and scene[other][5] == scene[row][5]]
        assert (row not in kept) == any(iou(scene[row], rival) > threshold for rival in rivals)


@given(scenes, thresholds)
def test_a_second_pass_changes_nothing(scene, threshold):
    once = detections(scene).select(suppress(detections(scene), threshold))
    assert suppress(once, threshold).tolist() == list(range(len(once.scores)))


@given(scenes, thresholds, st.integers(0, 5))
def test_a_limit_keeps_the_best(scene, threshold, limit):
    candidates = detections(scene)
    assert suppress(candidates, threshold, limit).tolist() == suppress(candidates, threshold).tolist()[:limit]
