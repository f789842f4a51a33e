"""Box overlap for every loss and assigner. Boxes are (left, top, right, bottom) on the last axis, and broadcast."""

import math
from typing import Literal

import torch
from torch import Tensor

Overlap = Literal["iou", "giou", "diou", "ciou"]
EPSILON = 1e-7


def corners(centres: Tensor, sizes: Tensor) -> Tensor:
    return torch.cat([centres - sizes / 2, centres + sizes / 2], dim=-1)


def centres_and_sizes(boxes: Tensor) -> tuple[Tensor, Tensor]:
    return (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]


def box_iou(first: Tensor, second: Tensor, kind: Overlap = "iou") -> Tensor:
    """IoU, or IoU less a penalty for the empty hull (G), the centres' distance (D), or distance and shape (C)."""
    (first_centre, first_size), (second_centre, second_size) = centres_and_sizes(first), centres_and_sizes(second)
    common = torch.minimum(first[..., 2:], second[..., 2:]) - torch.maximum(first[..., :2], second[..., :2])
    intersection = _area(common.clamp(min=0))
    union = _area(first_size) + _area(second_size) - intersection + EPSILON
    iou = intersection / union
    if kind == "iou":
        return iou

    hull = torch.maximum(first[..., 2:], second[..., 2:]) - torch.minimum(first[..., :2], second[..., :2])
    if kind == "giou":
        hull_area = _area(hull) + EPSILON
        return iou - (hull_area - union) / hull_area

    diou = iou - _squared_length(first_centre - second_centre) / (_squared_length(hull) + EPSILON)
    if kind == "diou":
        return diou

    shape_gap = (2 / math.pi * (_aspect_angle(first_size) - _aspect_angle(second_size))).square()
    # The weight only balances the two penalties, so no gradient flows through it.
    weight = (shape_gap / (1 - iou + shape_gap + EPSILON)).detach()
    return diou - weight * shape_gap


def _area(size: Tensor) -> Tensor:
    return size[..., 0] * size[..., 1]


def _squared_length(vector: Tensor) -> Tensor:
    return vector[..., 0].square() + vector[..., 1].square()


def _aspect_angle(size: Tensor) -> Tensor:
    return torch.atan(size[..., 0] / (size[..., 1] + EPSILON))
