"""Labelled photos and a model's predictions, put to the diagnosis."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import mean, median

from k210_host.bundle.gate_pass import LEAST_OTHER_FOOD, Limits
from k210_host.bundle.manifest import Manifest
from k210_host.inference.decision import Prediction
from k210_host.inference.model import Model, Precision
from k210_host.judging.diagnosis.answers import Answer
from k210_host.judging.diagnosis.causes import Finding
from k210_host.judging.diagnosis.diagnose import diagnose
from k210_host.judging.diagnosis.experiments import Example, answer_of
from k210_host.vision.boxes import Detections
from k210_tools.data.dataset import Sample
from k210_tools.evaluate.shares import is_known, is_unknown

_MOST_UNKNOWN_ACCEPTED = 0.5
_SIZE_IS_OFF = 1.4


def example_of(sample: Sample, manifest: Manifest) -> Example:
    classes = sample.class_ids if is_known(sample, manifest) else ()
    return Example(sample.image, frozenset(manifest.labels[class_id].en for class_id in classes))


def accepted_by_class(examples: Sequence[Example], answers: Sequence[Answer]) -> dict[str, list[bool]]:
    """Whether each photo was accepted rightly. One of several classes counts for the class that was named."""
    found = defaultdict(list)
    for example, answer in zip(examples, answers, strict=True):
        right = answer.is_right(example.truth)
        for label in [str(answer.label)] if right and example.truth else sorted(example.truth):
            found[label].append(right)
    return found


def finding_of(
    model: Model, samples: Sequence[Sample], predictions: Mapping[Precision, Sequence[Prediction]]
) -> Finding | None:
    """None for a model that does well enough on these photos, and has no fault that can be proved."""
    manifest, main = model.manifest, model.nearest_to_board
    rows = [row for row, sample in enumerate(samples) if is_known(sample, manifest) or is_unknown(sample, manifest)]
    examples = [example_of(samples[row], manifest) for row in rows]
    answers = {name: [answer_of(found[row], manifest) for row in rows] for name, found in predictions.items()}
    classes = accepted_by_class(examples, answers[main]).values()
    others = [answer.accepted for example, answer in zip(examples, answers[main], strict=True) if not example.truth]
    return diagnose(
        model,
        examples,
        answers,
        misses=bool(classes) and mean(map(mean, classes)) < Limits().accuracy,
        false_accepts=len(others) >= LEAST_OTHER_FOOD and mean(others) > _MOST_UNKNOWN_ACCEPTED,
    ) or wrong_anchors(samples, predictions[main], manifest)


def wrong_anchors(samples: Sequence[Sample], predictions: Sequence[Prediction], manifest: Manifest) -> Finding | None:
    """Anchors change a box's size, and neither its class nor its centre."""
    ratios = []
    for sample, found in zip(samples, predictions, strict=True):
        if isinstance(found, Detections) and found.scores.max(initial=0) > manifest.thresholds.score:
            best = found.scores.argmax()
            left, top, right, bottom = found.corners_px[best].tolist()
            x, y = (left + right) / 2, (top + bottom) / 2
            if own := [box for box in sample.boxes if box.class_id == found.class_ids[best]]:
                box = min(own, key=lambda box: abs(box.cx - x) + abs(box.cy - y))
                ratios.append(((right - left) / box.w, (bottom - top) / box.h))
    if len(ratios) < max(3, sum(bool(sample.boxes) for sample in samples) / 2):
        return None
    wide, high = map(median, zip(*ratios, strict=True))
    if all(1 / _SIZE_IS_OFF < ratio < _SIZE_IS_OFF for ratio in (wide, high)):
        return None
    return Finding(
        "anchors", f"its boxes are about {wide:.2f} times as wide as the labelled ones, and {high:.2f} as high"
    )
