"""How a detector's output is read: the [detection] table of bundle.toml."""

from typing import Literal

from k210_host.base.errors import InputError
from k210_host.bundle.tables import Fraction, Positive, Table

Decoder = Literal["softmax", "sigmoid", "dfl"]


class Detection(Table, frozen=True):
    decoder: Decoder = "softmax"
    anchors_cells: tuple[tuple[Positive, Positive], ...] = ()
    nms: Fraction = 0.3


BOX_VALUES = 5
DFL_SIDES = 4
# Real anchors reach 1.7 times the grid; ones in pixels are 32 times too large.
_LARGEST_ANCHOR_GRIDS = 3


def check_detector(detection: Detection, shape: tuple[int, int, int], classes: int) -> None:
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
