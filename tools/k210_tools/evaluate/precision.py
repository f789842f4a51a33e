"""Average precision at IoU 0.5, by faster-coco-eval (COCO's 101-point method), with no limit on boxes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster
from numpy.typing import NDArray

from k210_host.vision.boxes import Detections
from k210_tools.data.dataset import Sample

MATCH_IOU = 0.5


class Matching(NamedTuple):
    average_precisions: list[float | None]
    """By class; None for a class with no labelled box."""
    true_boxes: list[NDArray[np.bool_]]
    """For each photo, which of its detections found a labelled box."""
    false_boxes: list[NDArray[np.bool_]]
    """Which found nothing. One that found a difficult box is in neither list."""

    @property
    def mean(self) -> float | None:
        known = [value for value in self.average_precisions if value is not None]
        return sum(known) / len(known) if known else None


def match_boxes(samples: Sequence[Sample], detections: Sequence[Detections], classes: int) -> Matching:
    """`detections` are in fractions of each photo, as the samples' boxes are."""
    if not samples:
        return Matching([None] * classes, [], [])
    truths = [
        {"image_id": image, "category_id": class_id, "bbox": [cx - w / 2, cy - h / 2, w, h], "iscrowd": int(difficult)}
        for image, sample in enumerate(samples)
        for cx, cy, w, h, class_id, difficult in sample.boxes
    ]
    found = [
        {"image_id": image, "category_id": class_id, "bbox": [left, top, right - left, bottom - top], "score": score}
        for image, boxes in enumerate(detections)
        for (left, top, right, bottom), score, class_id in zip(*(column.tolist() for column in boxes), strict=True)
    ]
    scorer = COCOeval_faster(_coco(truths, len(samples), classes), _coco(found, len(samples), classes), "bbox")
    scorer.params.iouThrs = np.array([MATCH_IOU])
    scorer.params.areaRng, scorer.params.areaRngLbl = [[0, 1e10]], ["all"]
    scorer.params.maxDets = [max(1, *(len(boxes.scores) for boxes in detections))]
    scorer.evaluate()
    scorer.accumulate()
    curves = scorer.eval["precision"][0, :, :, 0, 0].T

    true, false = np.zeros(len(found), bool), np.ones(len(found), bool)
    for pair in scorer.eval["matched"]:
        detection, truth = (int(number) - 1 for number in pair.split("_"))
        true[detection], false[detection] = not truths[truth]["iscrowd"], False
    ends = np.cumsum([len(boxes.scores) for boxes in detections])[:-1]
    precisions = [float(curve.mean()) if curve[0] >= 0 else None for curve in curves]
    return Matching(precisions, np.split(true, ends), np.split(false, ends))


def map50(samples: Sequence[Sample], detections: Sequence[Detections], classes: int) -> float:
    return match_boxes(samples, detections, classes).mean or 0.0


def _coco(boxes: list[dict[str, Any]], images: int, classes: int) -> COCO:
    return COCO(
        {
            "images": [{"id": image} for image in range(images)],
            "categories": [{"id": class_id} for class_id in range(classes)],
            "annotations": [{"id": number, "area": 1.0, **box} for number, box in enumerate(boxes, 1)],
        }
    )
