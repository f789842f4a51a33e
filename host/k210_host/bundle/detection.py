"""How a detector's outputs are read: the [detection] table of bundle.toml."""

from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import replace

from k210_host.base.errors import InputError
from k210_host.bundle.tables import Count, Fraction, Positive, Table

Decoder = Literal["softmax", "sigmoid", "yolo5", "yolox", "dfl"]
Anchors = tuple[tuple[Positive, Positive], ...]
Shape = tuple[int, int, int]

BOX_VALUES = 5
DFL_SIDES = 4
MAX_HEADS = 16
ANCHOR_FREE = ("dfl", "yolox")
# Real anchors reach 1.7 times the grid; ones in pixels are 32 times too large.
_LARGEST_ANCHOR_GRIDS = 3
_LARGEST_ANCHOR_SHARE = 2


class Head(Table, frozen=True):
    """One grid of cells. Its channels are those of some of the model's outputs, stacked in the order given."""

    grid: tuple[Count, Count]
    """Rows, columns."""
    outputs: Annotated[tuple[Annotated[int, Meta(ge=0)], ...], Meta(min_length=1)]
    channels: tuple[Count, ...]
    """How many each of those outputs has."""
    anchors_cells: Anchors = ()

    @property
    def shape(self) -> Shape:
        return sum(self.channels), *self.grid

    @property
    def values(self) -> int:
        return sum(self.channels) * self.grid[0] * self.grid[1]


class Detection(Table, frozen=True):
    decoder: Decoder = "softmax"
    anchors_cells: Anchors = ()
    nms: Fraction = 0.3
    heads: Annotated[tuple[Head, ...], Meta(max_length=MAX_HEADS)] = ()
    """Empty for a model whose first output is its only head."""

    @property
    def outputs(self) -> list[int]:
        """The model's outputs that are read, in the order in which their values are laid end to end."""
        return [index for head in self.heads for index in head.outputs] or [0]

    def all_heads(self, output_shape: Shape) -> tuple[Head, ...]:
        return self.heads or (Head(output_shape[1:], (0,), output_shape[:1], self.anchors_cells),)


def describe_detector(
    shapes: Sequence[Shape],
    anchors: Sequence[tuple[float, float]],
    decoder: Decoder | None,
    size_px: tuple[int, int],
    classes: int,
    list_heads: bool = False,
) -> tuple[Detection, Shape]:
    """The table for a model with these outputs, and the [output] shape that goes with it."""
    pairs = tuple((float(width), float(height)) for width, height in anchors)
    if len(shapes) == 1 and not list_heads:
        return Detection(decoder or "softmax", pairs), shapes[0]
    heads = with_anchors(_heads_of(shapes, classes), pairs, size_px)
    # YOLOv2 has one head, and every later YOLO scores each class by itself.
    detection = Detection(decoder or ("sigmoid" if len(heads) > 1 else "softmax"), heads=heads)
    return detection, (sum(head.values for head in heads), 1, 1)


def _heads_of(shapes: Sequence[Shape], classes: int) -> list[Head]:
    """Outputs with one grid make a head: boxes, objectness, then classes. Converters do not all keep that order."""
    outputs_of: dict[tuple[int, int], list[int]] = {}
    for index, shape in enumerate(shapes):
        if shape[1:] == (1, 1):
            raise InputError(
                f"output {index} of the model is not a map of cells, so its boxes cannot be read; compile the source "
                "model with `host compile`, which cuts a detector at its raw maps"
            )
        outputs_of.setdefault(shape[1:], []).append(index)
    for held in outputs_of.values():
        # Where the class count is also that of the boxes, only the order tells them apart.
        if classes == 1 or [shapes[index][0] for index in held].count(classes) == 1:
            held.sort(key=lambda index: {1: 1, classes: 2}.get(shapes[index][0], 0))
    return [Head(grid, tuple(held), tuple(shapes[index][0] for index in held)) for grid, held in outputs_of.items()]


def with_anchors(heads: Sequence[Head], anchors: Anchors, size_px: tuple[int, int]) -> tuple[Head, ...]:
    """Shares the anchors out in equal runs, the smallest to the finest grid.

    For one head they are in cells. For several they are in pixels, as darknet and Ultralytics list them, or else in
    shares of the picture, as aXeleRate does.
    """
    if len(heads) == 1:
        return (replace(heads[0], anchors_cells=anchors),)
    each, spare = divmod(len(anchors), len(heads))
    if spare:
        raise InputError(f"the model has {len(heads)} heads, which cannot share {len(anchors)} anchors equally")
    runs = [anchors[number * each : (number + 1) * each] for number in range(len(heads))]
    runs.sort(key=lambda run: sum(width * height for width, height in run))
    run_of = dict(zip(sorted(heads, key=lambda head: head.grid, reverse=True), runs, strict=True))
    wide, high = (1, 1) if max(map(max, anchors), default=0) <= _LARGEST_ANCHOR_SHARE else size_px

    def in_cells(head: Head) -> Anchors:
        rows, columns = head.grid
        return tuple(
            (round(width * columns / wide, 6), round(height * rows / high, 6)) for width, height in run_of[head]
        )

    return tuple(replace(head, anchors_cells=in_cells(head)) for head in heads)


def check_detector(detection: Detection, shape: Shape, classes: int) -> None:
    if detection.heads:
        if detection.anchors_cells:
            raise InputError("each head has its own anchors, so detection.anchors_cells must be empty")
        if any(len(head.outputs) != len(head.channels) for head in detection.heads):
            raise InputError("a head needs one channel count for each of its outputs")
        if shape != (joined := (sum(head.values for head in detection.heads), 1, 1)):
            raise InputError(f"[output] shape must be that of all the heads' values end to end, {list(joined)}")
    for head in detection.all_heads(shape):
        _check_head(head, detection.decoder, classes, "a head" if len(detection.heads) > 1 else "the model")


def _check_head(head: Head, decoder: Decoder, classes: int, name: str) -> None:
    channels, rows, columns = head.shape
    anchors = len(head.anchors_cells)
    if rows * columns == 1:
        raise InputError(f"the model gives {channels} scores and no grid, so it is a classifier; it takes no anchors")
    if decoder in ANCHOR_FREE:
        if anchors:
            raise InputError(f"the {decoder} decoder is anchor-free; leave the anchors out")
        if decoder == "dfl" and (channels <= classes or (channels - classes) % DFL_SIDES):
            raise InputError(f"{name}'s {channels} channels are not 4 x bins + {classes} labels")
        if decoder == "yolox" and channels != BOX_VALUES + classes:
            raise InputError(f"{name}'s {channels} channels are not 5 + {classes} labels")
        return
    if anchors * (BOX_VALUES + classes) != channels:
        fits = anchors and channels % anchors == 0 and channels // anchors > BOX_VALUES
        hint = f"; with {anchors} anchors it has {channels // anchors - BOX_VALUES} classes" if fits else ""
        raise InputError(
            f"{name} has {channels} channels, but {anchors} anchors x (5 + {classes} labels) "
            f"make {anchors * (BOX_VALUES + classes)}{hint}"
        )
    largest = max(map(max, head.anchors_cells))
    if largest > _LARGEST_ANCHOR_GRIDS * max(rows, columns):
        raise InputError(
            f"an anchor of {largest:g} is far larger than the {columns}x{rows} grid, so these seem to be pixels; "
            "anchors are in grid cells: divide them by the model's stride, usually 32"
        )
