from dataclasses import replace

import numpy as np
import pytest

from k210_host.learning.prototypes import NO_OWNER
from k210_host.learning.rejection import Features, fit
from k210_tools.train.features import linear_start
from k210_tools.train.working_point import HeldOutScores, choose_threshold, working_point

CHANNELS = 128
CENTRES = 3 * np.random.default_rng(0).random((40, CHANNELS), np.float32)


def views(centre, photos=12, seed=1):
    return centre + 0.5 * np.random.default_rng(seed).standard_normal((photos, 4, CHANNELS), np.float32)


def features(centres):
    class_ids = np.repeat(np.arange(len(centres)), 12)
    own = np.concatenate([views(centre, seed=seed) for seed, centre in enumerate(centres)])
    others = np.random.default_rng(2).integers(20, 40, own.shape[:2])
    return Features(own, class_ids, (own + 2 * CENTRES[others]) / 3, np.arange(len(own)), len(centres), None)


@pytest.mark.parametrize("classes", [1, 2, 6])
def test_known_classes_are_accepted_and_those_never_seen_are_not(classes):
    given = features(CENTRES[:classes])
    fitted = fit(given)
    threshold, estimate = working_point(given, fitted, given)
    for class_id in range(classes):
        assert (fitted.scores(views(CENTRES[class_id], seed=99))[..., class_id] >= threshold).mean() > 0.9
    assert (fitted.scores(CENTRES[10:20]).max(1) >= threshold).mean() <= 0.1
    assert (estimate is None) == (classes < 3)


def test_the_estimate_counts_a_held_out_class_that_is_like_another():
    apart, twins = features(CENTRES[:4]), features([*CENTRES[:3], CENTRES[2] + 0.01])
    counts = [working_point(given, fit(given), given)[1] for given in (apart, twins)]
    assert [(one.held_out_accepted, one.held_out_photos) for one in counts] == [(0, 48), (24, 48)]


@pytest.mark.parametrize(
    ("look_alike", "known", "unknown", "expected"),
    [
        (0.04, 0.9, 0.0, 0.4),
        (0.04, 0.35, 0.0, 0.35),
        (0.04, 0.35, 0.42, 0.42),
        (0.0, 0.9, 0.0, 0.25),
        (1.0, 0.9, 0.9, 0.45),
    ],
)
def test_the_threshold_answers_to_look_alikes_known_photos_and_held_out_classes(look_alike, known, unknown, expected):
    assert choose_threshold(np.full(9, look_alike), HeldOutScores([known] * 9, [unknown] * 9)) == expected


def test_the_linear_layer_starts_out_naming_even_a_rare_class():
    class_ids = np.array([0] * 60 + [1] * 60 + [2] * 2)
    weights, biases = linear_start(views(CENTRES[class_ids, None], 122)[:, 0], class_ids, 4)
    assert (CENTRES[:3] @ weights.T + biases).argmax(1).tolist() == [0, 1, 2]


def test_rivals_made_from_look_alikes_score_for_no_class_and_lower_only_the_look_alikes():
    given = features(CENTRES[:3])
    look_alikes = given.views + 0.8 * (CENTRES[20:24] - 1.5)
    fitted = fit(replace(given, look_alikes=look_alikes))
    without = fitted._replace(head=fitted.head.keeping(fitted.head.owners != NO_OWNER))
    assert fitted.scores(look_alikes).max(-1).mean() < without.scores(look_alikes).max(-1).mean() / 2
    assert fitted.scores(given.views).max(-1).mean() > 0.8
