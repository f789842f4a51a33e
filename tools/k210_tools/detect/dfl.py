"""Anchor-free maps and their loss.

A map is [batch, 4 * bins + classes, rows, columns]: a distribution over the distance, in cells, from the cell's centre
to the left, top, right and bottom side, then one logit a class.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from k210_tools.detect.assigner import assign
from k210_tools.detect.iou import box_iou
from k210_tools.detect.targets import Targets

BOX_GAIN, CLASS_GAIN, DFL_GAIN = 7.5, 0.5, 1.5
LEAST_SIDE_PX = 16.0


class Cells(NamedTuple):
    """The cells of all maps in one row-by-row list, finest map first."""

    side_logits: Tensor
    """[batch, cells, 4, bins]"""
    class_logits: Tensor
    """[batch, cells, classes]"""
    centres: Tensor
    """[cells, 2]: x and y, each in cells of its own map."""
    strides_px: Tensor
    """[cells, 1]"""


def list_cells(maps: Sequence[Tensor], classes: int, height_px: int) -> Cells:
    values = torch.cat([level.flatten(2) for level in maps], dim=2).transpose(1, 2)
    centres, strides = [], []
    for level in maps:
        rows, columns = level.shape[2:]
        y, x = torch.meshgrid(torch.arange(rows), torch.arange(columns), indexing="ij")
        centres.append(torch.stack([x, y], dim=-1).reshape(-1, 2) + 0.5)
        strides.append(torch.full((rows * columns, 1), height_px / rows))
    sides = values[..., :-classes].unflatten(2, (4, -1))
    return Cells(sides, values[..., -classes:], torch.cat(centres).to(values), torch.cat(strides).to(values))


def expected_boxes(side_logits: Tensor, centres: Tensor) -> Tensor:
    """Corners, in cells, at the mean of each side's distribution."""
    distances = side_logits.softmax(-1) @ torch.arange(side_logits.shape[-1]).to(side_logits)
    return torch.cat([centres - distances[..., :2], centres + distances[..., 2:]], dim=-1)


def anchor_free_loss(
    maps: Sequence[Tensor], targets: Targets, classes: int, size_px: tuple[int, int]
) -> dict[str, Tensor]:
    """The box, class and DFL terms with their gains applied. `size_px` is the input's width and height."""
    cells = list_cells([level.float() for level in maps], classes, size_px[1])
    with torch.no_grad():
        assigned = assign(
            cells.class_logits.sigmoid(),
            expected_boxes(cells.side_logits, cells.centres) * cells.strides_px,
            cells.centres * cells.strides_px,
            targets.boxes * targets.boxes.new_tensor(size_px * 2),
            targets.class_ids,
            least_side=max(LEAST_SIDE_PX, float(cells.strides_px[0])),
        )
    total_score = assigned.scores.sum().clamp(min=1)
    class_loss = functional.binary_cross_entropy_with_logits(cells.class_logits, assigned.scores, reduction="sum")

    picture, cell = assigned.foreground.nonzero(as_tuple=True)
    weights = assigned.scores[picture, cell].sum(-1) / total_score
    side_logits, centres = cells.side_logits[picture, cell], cells.centres[cell]
    wanted = assigned.boxes[picture, cell] / cells.strides_px[cell]
    box_loss = 1 - box_iou(expected_boxes(side_logits, centres), wanted, "ciou")
    distances = torch.cat([centres - wanted[:, :2], wanted[:, 2:] - centres], dim=1)
    return {
        "box": BOX_GAIN * (box_loss * weights).sum(),
        "class": CLASS_GAIN * class_loss / total_score,
        "dfl": DFL_GAIN * (_distribution_focal_loss(side_logits, distances) * weights).sum(),
    }


def _distribution_focal_loss(side_logits: Tensor, distances: Tensor) -> Tensor:
    """Cross-entropy against the two bins around each distance, shared by nearness (Li et al., "GFL", 2020)."""
    bins = side_logits.shape[-1]
    distances = distances.clamp(0, bins - 1.01)
    nearness = (1 - (distances[..., None] - torch.arange(bins).to(distances)).abs()).clamp(min=0)
    return -(nearness * side_logits.log_softmax(-1)).sum(-1).mean(-1)
