"""A classifier's threshold, and how much other food it lets in, from the training photos alone."""

from typing import NamedTuple

import numpy as np
from msgspec import Struct

from k210_host.base.arrays import Floats
from k210_host.learning.prototypes import NO_OWNER
from k210_host.learning.rejection import Features, Fitted, fit

FOLDS = 6
LEAST_CLASSES_TO_HOLD_OUT = 3
# Real produce comes nearer to a class than its look-alikes do, by about this factor in the odds.
LOOK_ALIKE_ODDS = 16.0
KNOWN_GIVEN_UP, HELD_OUT_LET_THROUGH = 0.25, 1 / 3
LOWEST_THRESHOLD, HIGHEST_THRESHOLD = 0.25, 0.45


class HeldOutScores(NamedTuple):
    known: list[float]
    """Of photos whose class was fitted without them; 0 for a wrong answer."""
    unknown: list[float]
    """Of photos whose whole class was left out."""


class Estimate(Struct, frozen=True):
    """What the threshold did to the photos that were held out."""

    threshold: float
    held_out_classes: int
    held_out_photos: int
    held_out_accepted: int
    known_photos: int
    known_right_accepted: int


def working_point(features: Features, fitted: Fitted, untrained: Features) -> tuple[float, Estimate | None]:
    """There is no estimate where there are too few classes to spare one.

    Classes are held out of the features from before training, since the trained backbone has learnt all of them.
    """
    held_out = hold_classes_out(untrained)
    # The rivals were made from the look-alikes, and would flatter their scores.
    without_rivals = fitted._replace(head=fitted.head.keeping(fitted.head.owners != NO_OWNER))
    threshold = choose_threshold(_food_scores(without_rivals.scores(features.look_alikes), features), held_out)
    if not held_out.unknown:
        return threshold, None
    right, accepted = (sum(score >= threshold for score in scores) for scores in held_out)
    known, unknown = map(len, held_out)
    return threshold, Estimate(threshold, len(features.foods), unknown, accepted, known, right)


def hold_classes_out(features: Features) -> HeldOutScores:
    """Fit again without each class in turn, and without a part of the others."""
    foods, ids, found = features.foods, features.class_ids, HeldOutScores([], [])
    if len(foods) < LEAST_CLASSES_TO_HOLD_OUT:
        return found
    # Neighbouring photos are often of one sitting, so a part is a run of them.
    part = np.full(len(ids), -1)
    for class_id in foods:
        count = (ids == class_id).sum()
        part[ids == class_id] = np.arange(count) * FOLDS // count if count > 1 else -1
    folds = min(FOLDS, len(foods))
    for fold in range(folds):
        stranger = np.isin(ids, foods[fold::folds])
        tested = (part == fold) & ~stranger
        scores = fit(features.of(~stranger & ~tested)).scores(features.views[:, 0])
        found.known.extend(np.where(scores.argmax(1) == ids, scores.max(1), 0)[tested].tolist())
        found.unknown.extend(_food_scores(scores, features)[stranger].tolist())
    return found


def choose_threshold(look_alikes: Floats, held_out: HeldOutScores) -> float:
    """Well above the look-alikes as far as known photos can afford it, and above most held-out classes in any case."""
    usual = float(np.median(look_alikes))
    threshold = LOOK_ALIKE_ODDS * usual / (LOOK_ALIKE_ODDS * usual + 1 - usual)
    if held_out.known:
        threshold = min(threshold, float(np.quantile(held_out.known, KNOWN_GIVEN_UP)))
    if held_out.unknown:
        threshold = max(threshold, float(np.quantile(held_out.unknown, 1 - HELD_OUT_LET_THROUGH)))
    return round(min(max(threshold, LOWEST_THRESHOLD), HIGHEST_THRESHOLD), 2)


def _food_scores(scores: Floats, features: Features) -> Floats:
    return np.asarray(scores[..., features.foods].max(-1))
