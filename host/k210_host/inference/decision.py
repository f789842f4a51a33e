"""What the board would say of a prediction, by the firmware's own rule."""

from typing import NamedTuple

import numpy as np

from k210_firmware.k210_rule import ACCEPTED, NO_BOX, NO_ITEM_REASON, REASONS, REJECTIONS, UNKNOWN_ITEM_REASON, Rule
from k210_host.base.arrays import Floats
from k210_host.bundle.manifest import Manifest
from k210_host.vision.boxes import Detections

Prediction = Floats | Detections
"""A classifier's probabilities, or a detector's boxes."""

NO_CLASS = -1


class Decision(NamedTuple):
    letter: str
    class_id: int
    score: float

    @property
    def accepted(self) -> bool:
        return bool(self.letter == ACCEPTED)


def decide(prediction: Prediction, manifest: Manifest, threshold: float | None = None) -> Decision:
    """At the model's own threshold, unless another is given."""
    threshold = manifest.thresholds.score if threshold is None else threshold
    rule = Rule(threshold, manifest.thresholds.margin, manifest.background_id)
    if isinstance(prediction, Detections):
        shown = prediction.select(prediction.scores > threshold)
        return Decision(*rule.detect(list(zip(shown.class_ids.tolist(), shown.scores.tolist(), strict=True))))
    if manifest.finder and not prediction.any():
        return Decision(NO_BOX, NO_CLASS, 0.0)
    best = int(prediction.argmax())
    runner_up = float(np.partition(prediction, -2)[-2]) if len(prediction) > 1 else 0.0
    return Decision(rule.decide(best, float(prediction[best]), runner_up), best, float(prediction[best]))


def reason_for(letter: str, has_finder: bool) -> str | None:
    """Why a frame was not accepted."""
    if has_finder and letter in REJECTIONS:
        return NO_ITEM_REASON if letter == NO_BOX else UNKNOWN_ITEM_REASON
    return REASONS.get(letter)


def ranking(probabilities: Floats, count: int) -> list[int]:
    """Class ids, best first; the lower id wins a tie, as on the board."""
    return [int(class_id) for class_id in np.argsort(-probabilities, kind="stable")[:count]]
