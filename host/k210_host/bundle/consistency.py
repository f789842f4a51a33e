"""Whether a manifest's labels, anchors and shapes fit one another. People edit bundle.toml, so every load checks."""

import math

from k210_host.base.errors import InputError
from k210_host.bundle.detection import check_detector
from k210_host.bundle.labels import check_labels
from k210_host.bundle.manifest import Manifest


def check_manifest(manifest: Manifest) -> None:
    check_labels(manifest.labels)
    if manifest.background is not None and manifest.background not in manifest.names:
        raise InputError(f"the background class {manifest.background!r} is not one of the labels")
    if manifest.confirmation.agree > manifest.confirmation.window:
        raise InputError("confirmation.agree is more than confirmation.window, so no item could be confirmed")
    _check_normalisation(manifest)
    if (manifest.task == "detector") != (manifest.detection is not None):
        raise InputError("a detector needs a [detection] table, and a classifier has none")
    if manifest.finder and (manifest.detection or manifest.input.channels != 3 or manifest.input.crop_ratio != 1):
        raise InputError("[finder] is for a classifier that takes the whole picture in colour")
    if manifest.detection:
        check_detector(manifest.detection, manifest.output.shape, len(manifest.labels))
    else:
        _check_classifier(manifest.output.shape, len(manifest.labels))


def _check_normalisation(manifest: Manifest) -> None:
    contract = manifest.input
    for name, numbers in (("mean", contract.mean), ("std", contract.std)):
        if len(numbers) not in (1, contract.channels) or not all(map(math.isfinite, numbers)):
            raise InputError(f"{name} takes one number, or one for each of the {contract.channels} channels")
    if min(contract.std) <= 0:
        raise InputError("std must be above zero")


def _check_classifier(shape: tuple[int, int, int], classes: int) -> None:
    channels, rows, columns = shape
    if rows * columns > 1:
        raise InputError(
            f"the model gives a {columns}x{rows} grid of {channels} values, so it is a detector; "
            "give its anchors with --anchors"
        )
    if channels != classes:
        raise InputError(f"the model has {channels} classes, but there are {classes} labels")
