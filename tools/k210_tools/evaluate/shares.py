"""What both tasks measure alike."""

from collections.abc import Iterable, Sequence

from k210_host.bundle.manifest import Manifest
from k210_host.inference.decision import Prediction, decide
from k210_tools.data.dataset import Sample

CURVE_THRESHOLDS = [step / 20 for step in range(1, 20)]
WORST_SHOWN = 10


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
