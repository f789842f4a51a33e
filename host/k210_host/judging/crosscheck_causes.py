"""Why a board's boxes differ from the host's: one setting is changed at a time, until the two agree."""

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

import numpy as np

from k210_host.bundle.detection import ANCHOR_FREE
from k210_host.judging.crosscheck_boxes import SCORE_TOLERANCE, Decoding, Sample, agrees, is_same, scored_alike
from k210_host.vision.detect import HeadMap
from k210_host.vision.yolo2 import BOX_FIELDS

_NMS_STEPS = 100
_CLASS_COUNTS_TRIED = 3
_RUN_YOLO2_ANCHORS = 5
_MOST = 0.8
_ANCHORED = ("softmax", "sigmoid", "yolo5")


class Cause(NamedTuple):
    name: str
    explanation: str


def likely_cause(samples: Sequence[Sample], recipe: Decoding) -> Cause | None:
    """A cause must explain every sample: those that differ, and those that do not."""
    causes = [cause for suspect in (_threshold, _nms, _class_count, _decoder) if (cause := suspect(samples, recipe))]
    if not causes:
        return _anchors(samples, recipe)
    # A few frames may fit more than one.
    return Cause(causes[0].name, "; or else ".join(cause.explanation for cause in causes))


def _explains(samples: Sequence[Sample], recipe: Decoding) -> bool:
    return all(agrees(sample, recipe) for sample in samples)


def _threshold(samples: Sequence[Sample], recipe: Decoding) -> Cause | None:
    lowest = min((box.score for sample in samples for box in sample.boxes), default=1.0)
    changed = recipe._replace(threshold=lowest - SCORE_TOLERANCE)
    if not _explains(samples, changed):
        return None
    scores = [box.score for sample in samples for box in recipe.boxes(sample.tensor)]
    dropped = [score for score in scores if score < changed.threshold]
    seen = f"drops boxes that score up to {max(dropped):.3f}" if dropped else f"keeps boxes down to {lowest:.3f}"
    return Cause("threshold", f"the board {seen}, but the threshold should be {recipe.threshold:g}")


def _nms(samples: Sequence[Sample], recipe: Decoding) -> Cause | None:
    values = (step / _NMS_STEPS for step in range(_NMS_STEPS + 1))
    fitting = [value for value in values if _explains(samples, recipe._replace(nms=value))]
    if not fitting:
        return None
    span = f"{fitting[0]:g}" if len(fitting) == 1 else f"{fitting[0]:g} to {fitting[-1]:g}"
    return Cause("nms", f"the board's boxes are those of an NMS value of {span}, but it should be {recipe.nms:g}")


def _class_count(samples: Sequence[Sample], recipe: Decoding) -> Cause | None:
    if recipe.decoder in ANCHOR_FREE or len(recipe.heads) > 1:
        return None
    (channels, *grid), anchors = recipe.heads[0]
    nearby = range(recipe.classes - _CLASS_COUNTS_TRIED, recipe.classes + _CLASS_COUNTS_TRIED + 1)
    as_run_yolo2_counts = channels // _RUN_YOLO2_ANCHORS - BOX_FIELDS
    for classes in sorted(count for count in {*nearby, as_run_yolo2_counts} - {recipe.classes} if count > 0):
        changed = recipe._replace(heads=(HeadMap((np.size(anchors) // 2 * (BOX_FIELDS + classes), *grid), anchors),))
        past_the_end = max(0, changed.values - recipe.values)
        if _explains([one._replace(tensor=np.pad(one.tensor, (0, past_the_end))) for one in samples], changed):
            text = f"the board reads the output with a class count of {classes}, but the model has {recipe.classes}"
            return Cause("class_count", text)
    return None


def _decoder(samples: Sequence[Sample], recipe: Decoding) -> Cause | None:
    for other in _ANCHORED if recipe.decoder in _ANCHORED else ():
        if other != recipe.decoder and _explains(samples, recipe._replace(decoder=other)):
            return Cause("decoder", f"the board decodes with {other}, but the model is meant for {recipe.decoder}")
    return None


def _anchors(samples: Sequence[Sample], recipe: Decoding) -> Cause | None:
    """Anchors change a box's size, and through that what NMS drops, but never its class or score."""
    boxes, scored_right, resized = 0, 0, []
    for sample in samples:
        candidates = recipe.candidates(sample.tensor).boxes()
        for box in sample.boxes:
            twins = [other for other in candidates if scored_alike(box, other)]
            boxes += 1
            scored_right += bool(twins)
            if twins and not any(is_same(box, twin) for twin in twins):
                resized.append((box.w / max(1, twins[0].w), box.h / max(1, twins[0].h)))
    if recipe.decoder in ANCHOR_FREE or not resized or scored_right < _MOST * boxes:
        return None
    wide, high = map(median, zip(*resized, strict=True))
    text = f"classes and scores agree, but the board's boxes are about {wide:.2f} times as wide and {high:.2f} as high"
    return Cause("anchors", f"{text}, so it decodes with other anchors")
