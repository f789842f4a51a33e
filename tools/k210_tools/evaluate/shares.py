"""What both tasks measure alike."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from k210_host.base.label_names import name_key
from k210_host.bundle.manifest import Manifest
from k210_host.inference.decision import NO_CLASS, Prediction, decide
from k210_host.judging.diagnosis.label_order import likeliest_order
from k210_tools.data.dataset import Sample
from k210_tools.data.layout import split_named

CURVE_THRESHOLDS = [step / 20 for step in range(1, 20)]
WORST_SHOWN = 24
SURE = 0.9
"""The score from which the model may be right and the label wrong."""
MISSED = "(missed)"


def share(outcomes: Iterable[bool]) -> float | None:
    """None of nothing, where 0 would read as a measurement."""
    values = list(map(bool, outcomes))
    return sum(values) / len(values) if values else None


def is_unknown(sample: Sample, manifest: Manifest) -> bool:
    return sample.negative or sample.class_ids == [manifest.background_id]


def is_known(sample: Sample, manifest: Manifest) -> bool:
    return sample.labelled and not is_unknown(sample, manifest)


def operating_point(
    samples: Sequence[Sample], predictions: Sequence[Prediction], manifest: Manifest, threshold: float
) -> dict[str, float | None]:
    """What the board would do with each photo at this threshold."""
    decisions = [
        (sample, decide(prediction, manifest, threshold))
        for sample, prediction in zip(samples, predictions, strict=True)
    ]
    known = [
        (made.accepted, made.class_id in sample.class_ids) for sample, made in decisions if is_known(sample, manifest)
    ]
    return {
        "threshold": threshold,
        "right_accepted": share(accepted and right for accepted, right in known),
        "wrong_accepted": share(accepted and not right for accepted, right in known),
        "unknown_accepted": share(made.accepted for sample, made in decisions if is_unknown(sample, manifest)),
    }


def source_names(samples: Sequence[Sample], manifest: Manifest) -> list[str]:
    """Where each photo came from: a board's camera, or its folder less the names of classes and splits."""
    root = (
        Path(os.path.commonpath([sample.image.parent for sample in samples]))
        if len({s.image.anchor for s in samples}) == 1
        else None
    )
    classes = {name_key(name) for label in manifest.labels for name in (label.en, label.zh) if name}

    def source(sample: Sample) -> str:
        if captured := re.match(r"(board|virtual)-\d{8}-", sample.image.name):
            return f"{captured[1]} camera"
        folder = sample.image.parent.relative_to(root) if root else sample.image.parent
        kept = [part for part in folder.parts if name_key(part) not in classes and not split_named(part)]
        return "/".join(kept) or (root.parent if root and split_named(root.name) else root or folder).name

    return list(map(source, samples))


def by_source(samples: Sequence[Sample], predictions: Sequence[Prediction], manifest: Manifest) -> list[dict[str, Any]]:
    """A model that is right on one source alone has learnt the place, not the food."""
    rows = defaultdict(list)
    for row, source in enumerate(source_names(samples, manifest)):
        rows[source].append(row)
    results = []
    for source, chosen in sorted(rows.items()):
        part = [samples[row] for row in chosen]
        point = operating_point(part, [predictions[row] for row in chosen], manifest, manifest.thresholds.score)
        del point["threshold"]
        results.append({"source": source, **photo_counts(part, manifest), **point})
    return results


def collage_figures(
    samples: Sequence[Sample], collages: Sequence[bool], predictions: Sequence[Prediction], manifest: Manifest
) -> dict[str, Any]:
    """An error is a known photo whose top class is wrong, or an unknown one that is accepted."""

    def is_error(sample: Sample, prediction: Prediction) -> bool:
        made = decide(prediction, manifest)
        return (
            made.accepted if is_unknown(sample, manifest) else sample.labelled and made.class_id not in sample.class_ids
        )

    errors = list(map(is_error, samples, predictions))
    rows = sorted((row for row, collage in enumerate(collages) if collage), key=lambda row: not errors[row])
    return {
        "photos": [{"image": str(samples[row].image), "error": errors[row]} for row in rows],
        "errors": sum(errors[row] for row in rows),
        "all_errors": sum(errors),
    }


def photo_counts(samples: Sequence[Sample], manifest: Manifest) -> dict[str, int]:
    return {
        "known": sum(is_known(sample, manifest) for sample in samples),
        "unknown": sum(is_unknown(sample, manifest) for sample in samples),
    }


def confusion_figures(pairs: Sequence[tuple[int, int]], names: Sequence[str]) -> dict[str, Any]:
    """From the answer and the right class of each photo or box. NO_CLASS is a box that nothing found."""
    answers = dict(enumerate(names)) | {NO_CLASS: MISSED}
    counts = Counter(pairs).most_common()
    return {
        "confusion": [{"label": names[right], "predicted": answers[said], "images": n} for (said, right), n in counts],
        "right_label_order": likeliest_order(pairs, names),
    }


def doubtful_label(sample: Sample, names: Sequence[str], likelier: int, score: float) -> dict[str, Any]:
    return {
        "image": str(sample.image),
        "label": names[sample.class_ids[0]],
        "looks_like": names[likelier],
        "score": score,
    }
