"""A detector's figures."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from k210_host.bundle.manifest import Manifest
from k210_host.inference.decision import NO_CLASS, decide
from k210_host.inference.model import Precision
from k210_host.vision.boxes import Detections, corners_of
from k210_tools.data.dataset import LabelledBox, Sample
from k210_tools.evaluate.precision import MATCH_IOU, Matching, match_boxes
from k210_tools.evaluate.running import Run
from k210_tools.evaluate.shares import (
    CURVE_THRESHOLDS,
    SURE,
    WORST_SHOWN,
    confusion_figures,
    doubtful_label,
    operating_point,
    share,
)


class Tally(NamedTuple):
    found: int
    false: int
    missed: int


def detector_figures(run: Run, manifest: Manifest, main: Precision) -> dict[str, Any]:
    """`main` is the network whose curve and worst photos are given."""
    figures: dict[str, Any] = {}
    if len(run.predictions) == 2:
        tops = ([decide(boxes, manifest).class_id for boxes in rows] for rows in run.predictions.values())
        figures["agreement"] = share(first == second for first, second in zip(*tops, strict=True))
    # A photo with a class but no boxes would count every right box as false.
    rows = [row for row, sample in enumerate(run.dataset.samples) if sample.boxes or sample.negative]
    samples = [run.dataset.samples[row] for row in rows]
    boxes = {name: [cast(Detections, found[row]) for row in rows] for name, found in run.predictions.items()}
    matchings = {name: match_boxes(samples, found, len(manifest.labels)) for name, found in boxes.items()}

    def point(threshold: float) -> dict[str, float | None]:
        tallies = _tallies(samples, boxes[main], matchings[main], threshold)
        found, false, missed = (sum(tally[column] for tally in tallies) for column in range(3))
        return operating_point(run.dataset.samples, run.predictions[main], manifest, threshold) | {
            "precision": found / (found + false) if found + false else None,
            "recall": found / (found + missed) if found + missed else None,
        }

    threshold = manifest.thresholds.score
    shown = [found.select(found.scores > threshold) for found in boxes[main]]
    return figures | {
        **{f"{name}_map50": matching.mean for name, matching in matchings.items()},
        "operating_point": point(threshold),
        "threshold_curve": list(map(point, CURVE_THRESHOLDS)),
        "per_class": _per_class(samples, matchings, manifest.names),
        "worst": _worst(samples, shown, _tallies(samples, boxes[main], matchings[main], threshold), manifest.names),
        **confusion_figures(
            [pair for both in zip(samples, shown, strict=True) for pair in _answers(*both)], manifest.names
        ),
        "doubtful_labels": _doubtful(samples, shown, manifest.names),
    }


def _tallies(
    samples: Sequence[Sample], boxes: Sequence[Detections], matching: Matching, threshold: float
) -> list[Tally]:
    tallies = []
    for sample, detections, true, false in zip(samples, boxes, matching.true_boxes, matching.false_boxes, strict=True):
        shown = detections.scores > threshold
        found = int(true[shown].sum())
        tallies.append(Tally(found, int(false[shown].sum()), sum(not box.difficult for box in sample.boxes) - found))
    return tallies


def _per_class(
    samples: Sequence[Sample], matchings: dict[Precision, Matching], names: list[str]
) -> list[dict[str, Any]]:
    counts = Counter(box.class_id for sample in samples for box in sample.boxes if not box.difficult)
    return [
        {"label": names[class_id], "boxes": count}
        | {f"{name}_ap50": matching.average_precisions[class_id] for name, matching in matchings.items()}
        for class_id, count in sorted(counts.items())
    ]


def _best_over(box: LabelledBox, found: Detections) -> int | None:
    """The row of the surest box, of any class, that lies on a labelled one."""
    [truth], corners = corners_of(np.array([box[:4]])), found.corners_px
    common = (np.minimum(corners[:, 2:], truth[2:]) - np.maximum(corners[:, :2], truth[:2])).clip(0).prod(axis=1)
    on_it = common >= MATCH_IOU * ((corners[:, 2:] - corners[:, :2]).prod(axis=1) + box.w * box.h - common)
    return int((found.scores * on_it).argmax()) if on_it.any() else None


def _answers(sample: Sample, found: Detections) -> Iterator[tuple[int, int]]:
    for box in sample.boxes:
        if not box.difficult:
            row = _best_over(box, found)
            yield NO_CLASS if row is None else int(found.class_ids[row]), box.class_id


def _doubtful(samples: Sequence[Sample], shown: Sequence[Detections], names: list[str]) -> list[dict[str, Any]]:
    return [
        doubtful_label(replace(sample, boxes=(box,)), names, int(found.class_ids[row]), float(found.scores[row]))
        for sample, found in zip(samples, shown, strict=True)
        for box in sample.boxes
        if (row := _best_over(box, found)) is not None
        and found.class_ids[row] != box.class_id
        and found.scores[row] >= SURE
    ]


def _worst(
    samples: Sequence[Sample], shown: Sequence[Detections], tallies: list[Tally], names: list[str]
) -> list[dict[str, Any]]:
    """Boxes are a label and four corners, as fractions of the photo."""
    ranked = sorted(zip(samples, shown, tallies, strict=True), key=lambda row: -row[2].false - row[2].missed)
    return [
        {
            "image": str(sample.image),
            "fault": f"{tally.missed} missed, {tally.false} false, {tally.found} found",
            "labelled": [[names[box.class_id], *corners_of(np.array([box[:4]]))[0].tolist()] for box in sample.boxes],
            "found": [
                [names[one], *corners] for one, corners in zip(found.class_ids, found.corners_px.tolist(), strict=True)
            ],
        }
        for sample, found, tally in ranked[:WORST_SHOWN]
        if tally.missed or tally.false
    ]
