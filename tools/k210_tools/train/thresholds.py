"""The score below which a classifier says UNKNOWN, chosen on dev photos as the board would see them."""

import math
from collections.abc import Sequence

from k210_host.bundle.manifest import Thresholds
from k210_host.bundle.store import Bundle
from k210_host.inference.decision import decide
from k210_host.inference.loading import bundle_model
from k210_tools.data.dataset import Dataset, Sample
from k210_tools.evaluate.running import run_model
from k210_tools.evaluate.shares import is_unknown

RIGHT_ANSWERS_GIVEN_UP = 0.05
UNKNOWNS_LET_THROUGH = 0.01
# Few or easy dev photos would otherwise give a threshold that the next photo shows to be far off.
LOWEST_SCORE, HIGHEST_UNFORCED_SCORE = 0.25, 0.6


def tune_classifier(bundle: Bundle, dev: Sequence[Sample]) -> Thresholds:
    manifest = bundle.manifest
    run = run_model(bundle_model(bundle, ["int8"]), Dataset(manifest.labels, tuple(dev)), as_camera=True)
    right, unknown = [], []
    for sample, prediction in zip(run.dataset.samples, run.predictions["int8"], strict=True):
        made = decide(prediction, manifest, threshold=0)
        if is_unknown(sample, manifest):
            unknown.append(made.score if made.accepted else 0.0)
        elif made.class_id == sample.class_id:
            right.append(made.score)
    return Thresholds(choose_score(right, unknown), tuned=True)


def choose_score(right: Sequence[float], unknown: Sequence[float]) -> float:
    """As high as it can be at a small cost in right answers, and higher if dev's unknowns need it.

    The lowest score that keeps dev's unknowns out would not do: they are of the kinds that training saw.
    """
    affordable = sorted(right)[int(RIGHT_ANSWERS_GIVEN_UP * len(right))] if right else 0.0
    to_exceed = sorted(unknown, reverse=True)[int(UNKNOWNS_LET_THROUGH * len(unknown))] if unknown else 0.0
    by_right = min(HIGHEST_UNFORCED_SCORE, max(LOWEST_SCORE, math.floor(affordable * 100) / 100))
    return min(1.0, max(by_right, (math.floor(to_exceed * 100) + 1) / 100))
