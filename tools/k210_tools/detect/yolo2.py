"""YOLOv2's targets and losses.

A map is [batch, anchors * (5 + classes), rows, columns], and an anchor's values are tx, ty, tw, th, objectness and the
class logits. Boxes here are in cells. Classes share a softmax, as `run_yolo2` reads them, or have a sigmoid each.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from k210_tools.detect.iou import box_iou, centres_and_sizes, corners
from k210_tools.detect.targets import Targets

IGNORE_IOU = 0.5
OLD_OBJECT_WEIGHT = 8.0
LARGEST_LOG_SIZE = 4.0

Slots = tuple[Tensor, Tensor, Tensor, Tensor]


class Matches(NamedTuple):
    """The objects that got a slot of their own: the best-fitting anchor in the cell that holds their centre."""

    slots: Slots
    """Picture, anchor, row and column."""
    boxes: Tensor
    class_ids: Tensor


def shape_iou(sizes: Tensor, anchors: Tensor) -> Tensor:
    """[sizes, anchors]: the overlap of two boxes that share a centre."""
    return box_iou(corners(0 * sizes, sizes)[:, None], corners(0 * anchors, anchors))


def match(targets: Targets, anchors: Tensor, rows: int, columns: int) -> Matches:
    """Where several objects want one slot, the first keeps it."""
    grid = anchors.new_tensor([columns, rows])
    picture = targets.present.nonzero()[:, 0]
    boxes = targets.boxes[targets.present] * grid.repeat(2)
    centres, sizes = centres_and_sizes(boxes)
    column, row = torch.minimum(centres.clamp(min=0), grid - 1).long().unbind(1)
    anchor = shape_iou(sizes, anchors).argmax(1)

    slot_number, order = (((picture * len(anchors) + anchor) * rows + row) * columns + column).sort(stable=True)
    kept = order[slot_number.diff(prepend=slot_number.new_tensor([-1])) > 0]
    slots = picture[kept], anchor[kept], row[kept], column[kept]
    return Matches(slots, boxes[kept], targets.class_ids[targets.present][kept])


def decode_boxes(values: Tensor, anchors: Tensor) -> Tensor:
    """[batch, anchors, rows, columns, 4] corners, from values with the same leading axes."""
    row, column = torch.meshgrid(*map(torch.arange, values.shape[2:4]), indexing="ij")
    centres = values[..., :2].sigmoid() + torch.stack([column, row], dim=-1).to(values)
    return corners(centres, values[..., 2:4].clamp(max=LARGEST_LOG_SIZE).exp() * anchors[:, None, None])


def loss_v2(output: Tensor, targets: Targets, anchors: Tensor, class_scores: str = "softmax") -> dict[str, Tensor]:
    """Objectness balanced by the object count, with focal negatives that spare good boxes, and CIoU on the box."""
    values, matches = _split_and_match(output, targets, anchors)
    count = max(len(matches.boxes), 1)
    boxes, objectness = decode_boxes(values, anchors), values[..., 4]
    negative = ~_overlaps_an_object(boxes.detach(), targets)
    negative[matches.slots] = False
    background = objectness[negative]
    return _terms_of_matched_slots(values, matches, anchors, class_scores) | {
        "object": 2.0 * functional.softplus(-objectness[matches.slots]).sum() / count,
        "background": 0.5 * (functional.softplus(background) * background.sigmoid().square()).sum() / count,
        "ciou": 2.0 * (1 - box_iou(boxes[matches.slots], matches.boxes, "ciou")).sum() / count,
    }


def old_loss(output: Tensor, targets: Targets, anchors: Tensor, class_scores: str = "softmax") -> dict[str, Tensor]:
    """The baseline: objectness averaged over all slots, where an object counts eight times."""
    values, matches = _split_and_match(output, targets, anchors)
    occupied = torch.zeros_like(values[..., 4])
    occupied[matches.slots] = 1
    weight = values.new_tensor(OLD_OBJECT_WEIGHT)
    objectness = functional.binary_cross_entropy_with_logits(values[..., 4], occupied, pos_weight=weight)
    return _terms_of_matched_slots(values, matches, anchors, class_scores) | {"object": objectness}


LOSSES = {"v2": loss_v2, "old": old_loss}


def _split_and_match(output: Tensor, targets: Targets, anchors: Tensor) -> tuple[Tensor, Matches]:
    values = output.float().unflatten(1, (len(anchors), -1)).permute(0, 1, 3, 4, 2)
    return values, match(targets, anchors, *output.shape[2:])


def _terms_of_matched_slots(values: Tensor, matches: Matches, anchors: Tensor, class_scores: str) -> dict[str, Tensor]:
    count = max(len(matches.boxes), 1)
    _, anchor, row, column = matches.slots
    matched = values[matches.slots]
    centres, sizes = centres_and_sizes(matches.boxes)
    offsets = centres - torch.stack([column, row], dim=1)
    log_sizes = (sizes.clamp(min=1e-4) / anchors[anchor]).log()
    return {
        "xy": functional.mse_loss(matched[:, :2].sigmoid(), offsets, reduction="sum") / count,
        "wh": 0.5 * functional.smooth_l1_loss(matched[:, 2:4], log_sizes, reduction="sum") / count,
        "class": _class_loss(matched[:, 5:], matches.class_ids, class_scores) / count,
    }


def _class_loss(logits: Tensor, class_ids: Tensor, class_scores: str) -> Tensor:
    if class_scores == "softmax":
        return functional.cross_entropy(logits, class_ids, reduction="sum")
    wanted = functional.one_hot(class_ids, logits.shape[1]).to(logits)
    return functional.binary_cross_entropy_with_logits(logits, wanted, reduction="sum")


def _overlaps_an_object(boxes: Tensor, targets: Targets) -> Tensor:
    rows, columns = boxes.shape[2:4]
    objects = targets.boxes * boxes.new_tensor([columns, rows] * 2)
    overlap = box_iou(boxes.flatten(1, 3)[:, :, None], objects[:, None]) * targets.present[:, None]
    return (overlap.amax(2) > IGNORE_IOU).view(boxes.shape[:4])
