"""Task-aligned assignment (Feng et al., "TOOD", 2021): an object is learnt by the cells that already see it best."""

from typing import NamedTuple

import torch
from torch import Tensor

from k210_tools.detect.iou import box_iou, centres_and_sizes, corners

CELLS_PER_OBJECT = 10
SCORE_POWER = 0.5
OVERLAP_POWER = 6.0
EPSILON = 1e-9


class Assignment(NamedTuple):
    foreground: Tensor
    """[batch, cells]. `object_index` and `boxes` mean something only where this is true."""
    object_index: Tensor
    boxes: Tensor
    scores: Tensor
    """[batch, cells, classes]: the soft target of each class score."""
    alignment: Tensor
    """[batch, objects, cells]"""


@torch.no_grad()
def assign(
    scores: Tensor, boxes: Tensor, points: Tensor, object_boxes: Tensor, class_ids: Tensor, least_side: float
) -> Assignment:
    """Match predicted `scores` and `boxes`, one a cell centre in `points`, to objects. A class of -1 is padding.

    An object narrower than `least_side` may hold no cell centre, so it looks for candidates as if it were that wide.
    """
    objects, cells = class_ids.shape[1], len(points)
    candidate = _holds_point(object_boxes, points, least_side) & (class_ids >= 0)[..., None]
    class_ids = class_ids.clamp(min=0)
    overlap = _candidate_overlaps(object_boxes, boxes, candidate)
    own_score = scores.transpose(1, 2).gather(1, class_ids[..., None].expand(-1, -1, cells))
    alignment = own_score**SCORE_POWER * overlap**OVERLAP_POWER

    best_cells = alignment.topk(min(CELLS_PER_OBJECT, cells)).indices
    claimed = torch.zeros_like(candidate).scatter_(2, best_cells, True) & candidate
    claims = claimed.sum(1)
    foreground = claims > 0
    object_index = torch.where(claims > 1, overlap.argmax(1), claimed.byte().argmax(1))
    owns = foreground[:, None] & (object_index[:, None] == torch.arange(objects, device=points.device)[:, None])

    # An object's best cell aims at that object's best overlap, and its other cells at their share of it.
    owned_alignment = alignment * owns
    share = owned_alignment / (owned_alignment.amax(2, keepdim=True) + EPSILON)
    quality = (share * (overlap * owns).amax(2, keepdim=True)).amax(1)
    soft_scores = torch.zeros_like(scores).scatter_(2, class_ids.gather(1, object_index)[..., None], quality[..., None])
    assigned_boxes = object_boxes.gather(1, object_index[..., None].expand(-1, -1, 4))
    return Assignment(foreground, object_index, assigned_boxes, soft_scores, alignment)


def _holds_point(object_boxes: Tensor, points: Tensor, least_side: float) -> Tensor:
    centres, sizes = centres_and_sizes(object_boxes)
    reach = corners(centres, sizes.clamp(min=least_side))[:, :, None]
    return ((points > reach[..., :2]) & (points < reach[..., 2:])).all(-1)


def _candidate_overlaps(object_boxes: Tensor, boxes: Tensor, candidate: Tensor) -> Tensor:
    picture, owner, cell = candidate.nonzero(as_tuple=True)
    overlap = boxes.new_zeros(candidate.shape)
    overlap[picture, owner, cell] = box_iou(object_boxes[picture, owner], boxes[picture, cell], "ciou").clamp(min=0)
    return overlap
