"""Whether a manifest's labels, anchors and shapes fit one another. People edit bundle.toml, so every load checks."""

import math

from k210_host.bundle.labels import check_labels
from k210_host.bundle.manifest import Detection, Manifest
from k210_host.errors import InputError

BOX_VALUES = 5
DFL_SIDES = 4
# Real anchors reach 1.7 times the grid; ones in pixels are 32 times too large.
_LARGEST_ANCHOR_GRIDS = 3


def check_manifest(manifest: Manifest) -> None:
    check_labels(manifest.labels)
    if manifest.background is not None and manifest.background not in manifest.names:
        raise InputError(f"the background class {manifest.background!r} is not one of the labels")
    if manifest.confirmation.agree > manifest.confirmation.window:
        raise InputError("confirmation.agree is more than confirmation.window, so no item could be confirmed")
    _check_normalisation(manifest)
    if (manifest.task == "detector") != (manifest.detection is not None):
        raise InputError("a detector needs a [detection] table, and a classifier has none")
    if manifest.detection:
        _check_detector(manifest.detection, manifest.output.shape, len(manifest.labels))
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


def _check_detector(detection: Detection, shape: tuple[int, int, int], classes: int) -> None:
    channels, rows, columns = shape
    anchors = len(detection.anchors_cells)
    if rows * columns == 1:
        raise InputError(f"the model gives {channels} scores and no grid, so it is a classifier; it takes no anchors")
    if detection.decoder == "dfl":
        if anchors:
            raise InputError("the dfl decoder is anchor-free; leave the anchors out")
        if channels <= classes or (channels - classes) % DFL_SIDES:
            raise InputError(f"the model's {channels} channels are not 4 x bins + {classes} labels")
        return
    if anchors * (BOX_VALUES + classes) != channels:
        fits = anchors and channels % anchors == 0 and channels // anchors > BOX_VALUES
        hint = f"; with {anchors} anchors it has {channels // anchors - BOX_VALUES} classes" if fits else ""
        raise InputError(
            f"the model has {channels} channels, but {anchors} anchors x (5 + {classes} labels) "
            f"make {anchors * (BOX_VALUES + classes)}{hint}"
        )
    largest = max(map(max, detection.anchors_cells))
    if largest > _LARGEST_ANCHOR_GRIDS * max(rows, columns):
        raise InputError(
            f"an anchor of {largest:g} is far larger than the {columns}x{rows} grid, so these seem to be pixels; "
            "anchors are in grid cells: divide them by the model's stride, usually 32"
        )
