"""Choosing YOLOv2's anchors, and auditing how well the labelled boxes fit them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from k210_tools.detect.iou import centres_and_sizes
from k210_tools.detect.targets import pad_targets
from k210_tools.detect.yolo2 import match, shape_iou

ANCHOR_COUNT = 5
"""`run_yolo2` misreads any other number."""
POOR_FIT_IOU = 0.5
RESTARTS = 8
MOST_ROUNDS = 100


@dataclass(frozen=True)
class AssignmentAudit:
    objects: int
    collisions: int
    """Objects that are not learnt as labelled, because another has their cell and anchor."""
    mean_anchor_iou: float
    poorly_fitted: int
    objects_per_anchor: list[int]


def sizes_in_cells(objects_per_picture: Sequence[np.ndarray], rows: int, columns: int) -> Tensor:
    boxes = torch.from_numpy(np.concatenate(objects_per_picture)[:, :4]).float()
    return centres_and_sizes(boxes)[1] * torch.tensor([columns, rows])


def cluster_anchors(sizes: Tensor) -> Tensor:
    """k-means with 1 - IoU as the distance; smallest anchor first. The same sizes give the same anchors."""
    generator = torch.Generator().manual_seed(0)
    trials = [_settle(sizes, _spread_seeds(sizes, generator)) for _ in range(RESTARTS)]
    best = max(trials, key=lambda anchors: float(shape_iou(sizes, anchors).amax(1).mean()))
    return best[best.prod(1).argsort()]


def _spread_seeds(sizes: Tensor, generator: torch.Generator) -> Tensor:
    seeds = sizes[torch.randint(len(sizes), (1,), generator=generator)]
    while len(seeds) < ANCHOR_COUNT:
        # The floor lets a seed repeat when there are fewer distinct sizes than anchors.
        distance = (1 - shape_iou(sizes, seeds).amax(1)).square() + 1e-9
        seeds = torch.cat([seeds, sizes[torch.multinomial(distance, 1, generator=generator)]])
    return seeds


def _settle(sizes: Tensor, anchors: Tensor) -> Tensor:
    for _ in range(MOST_ROUNDS):
        nearest = shape_iou(sizes, anchors).argmax(1)
        moved = anchors.scatter_reduce(0, nearest[:, None].expand_as(sizes), sizes, "mean", include_self=False)
        if torch.equal(moved, anchors):
            break
        anchors = moved
    return anchors


def audit_assignment(
    objects_per_picture: Sequence[np.ndarray], anchors: Tensor, rows: int, columns: int
) -> AssignmentAudit:
    fit, anchor = shape_iou(sizes_in_cells(objects_per_picture, rows, columns), anchors).max(1)
    matched = len(match(pad_targets(objects_per_picture), anchors, rows, columns).boxes)
    return AssignmentAudit(
        objects=len(fit),
        collisions=len(fit) - matched,
        mean_anchor_iou=round(float(fit.mean()), 4),
        poorly_fitted=int((fit < POOR_FIT_IOU).sum()),
        objects_per_anchor=anchor.bincount(minlength=len(anchors)).tolist(),
    )
