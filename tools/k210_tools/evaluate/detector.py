"""A detector's figures."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from k210_host.bundle.manifest import Manifest
from k210_host.inference.decision import decide
from k210_host.inference.model import Precision
from k210_host.vision.boxes import Detections
from k210_tools.data.dataset import Sample
from k210_tools.evaluate.precision import Matching, match_boxes
from k210_tools.evaluate.running import Run
from k210_tools.evaluate.shares import CURVE_THRESHOLDS, WORST_SHOWN, operating_point, share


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
    return figures | {
        **{f"{name}_map50": matching.mean for name, matching in matchings.items()},
        "operating_point": point(threshold),
        "threshold_curve": list(map(point, CURVE_THRESHOLDS)),
        "per_class": _per_class(samples, matchings, manifest.names),
        "worst": _worst(samples, _tallies(samples, boxes[main], matchings[main], threshold)),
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


def _worst(samples: Sequence[Sample], tallies: list[Tally]) -> list[dict[str, Any]]:
    ranked = sorted(zip(samples, tallies, strict=True), key=lambda pair: -pair[1].false - pair[1].missed)
    return [
        {"image": str(sample.image), "fault": f"{tally.missed} missed, {tally.false} false, {tally.found} found"}
        for sample, tally in ranked[:WORST_SHOWN]
        if tally.missed or tally.false
    ]
