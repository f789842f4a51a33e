"""A classifier's figures."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from k210_firmware.k210_rule import TOP
from k210_host.base.arrays import Floats
from k210_host.bundle.manifest import Manifest
from k210_host.inference.decision import NO_CLASS, decide, ranking
from k210_host.inference.model import Precision
from k210_tools.data.dataset import Sample
from k210_tools.evaluate.running import Run
from k210_tools.evaluate.shares import (
    CURVE_THRESHOLDS,
    SURE,
    WORST_SHOWN,
    confusion_figures,
    doubtful_label,
    is_known,
    is_unknown,
    operating_point,
    share,
)

_RULED_OUT = 0.01


def classifier_figures(run: Run, manifest: Manifest, main: Precision) -> dict[str, Any]:
    """`main` is the network whose curve, confusions and worst photos are given."""
    samples, names = run.dataset.samples, manifest.names
    known = {row: sample.class_ids[0] for row, sample in enumerate(samples) if is_known(sample, manifest)}
    tops = {name: [_best_classes(np.asarray(one)) for one in rows] for name, rows in run.predictions.items()}
    figures: dict[str, Any] = {}
    per_class: dict[int, dict[str, Any]] = {
        class_id: {"label": names[class_id], "images": n} for class_id, n in sorted(Counter(known.values()).items())
    }
    for name, top in tops.items():
        figures[f"{name}_top1"] = share(top[row][0] == class_id for row, class_id in known.items())
        figures[f"{name}_top5"] = share(class_id in top[row] for row, class_id in known.items())
        right = Counter(class_id for row, class_id in known.items() if top[row][0] == class_id)
        for class_id, entry in per_class.items():
            entry[f"{name}_top1"] = right[class_id] / entry["images"]
    if len(tops) == 2:
        figures["agreement"] = share(
            tops["fp32"][row][0] == tops["int8"][row][0] for row in known or range(len(samples))
        )
    predictions = run.predictions[main]
    return figures | {
        "operating_point": operating_point(samples, predictions, manifest, manifest.thresholds.score),
        "threshold_curve": [operating_point(samples, predictions, manifest, value) for value in CURVE_THRESHOLDS],
        "per_class": list(per_class.values()),
        **confusion_figures([(tops[main][row][0], class_id) for row, class_id in known.items()], names),
        "doubtful_labels": _doubtful(samples, predictions, manifest),
        "worst": _worst(samples, predictions, manifest),
    }


def _best_classes(scores: Floats) -> list[int]:
    """A finder that sees no item gives only zeros, which rank no class."""
    return ranking(scores, TOP) if scores.any() else [NO_CLASS]


def _worst(samples: Sequence[Sample], predictions: Sequence[Any], manifest: Manifest) -> list[dict[str, Any]]:
    """The most confident mistakes: a wrong class, or an unknown that was accepted."""
    mistakes, names = [], manifest.names
    for sample, prediction in zip(samples, predictions, strict=True):
        made = decide(prediction, manifest)
        unknown = is_unknown(sample, manifest)
        if made.accepted if unknown else sample.labelled and made.class_id != sample.class_id:
            truth = "an unknown" if unknown else names[sample.class_ids[0]]
            said = "nothing there" if made.class_id == NO_CLASS else f"{names[made.class_id]} at {made.score:.2f}"
            fault = f"{truth} taken for {said}"
            mistakes.append((made.accepted, made.score, {"image": str(sample.image), "fault": fault}))
    return [entry for *_, entry in sorted(mistakes, key=lambda mistake: mistake[:2], reverse=True)[:WORST_SHOWN]]


def _doubtful(samples: Sequence[Sample], predictions: Sequence[Any], manifest: Manifest) -> list[dict[str, Any]]:
    """Photos for which the model rules their label out, and is sure of another food."""
    found = []
    for sample, scores in zip(samples, predictions, strict=True):
        best = int(scores.argmax())
        if (
            is_known(sample, manifest)
            and best != manifest.background_id
            and scores[best] >= SURE
            and scores[sample.class_id] <= _RULED_OUT
        ):
            found.append(doubtful_label(sample, manifest.names, best, float(scores[best])))
    return sorted(found, key=lambda entry: -entry["score"])
