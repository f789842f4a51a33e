"""Trains the finder on composed scenes."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from k210_host.vision.augment import with_camera_effects
from k210_tools.networks.items import FINDER_STRIDE, Finder
from k210_tools.pretrain.descent import as_input, descend
from k210_tools.pretrain.scenes import Box, Props

STEPS, BATCH, SIDE_PX = 15000, 48, 112
_PLACES = 2 * SIDE_PX // FINDER_STRIDE
_CENTRES = np.stack(np.meshgrid(*[np.arange(_PLACES, dtype=np.float32) + 0.5] * 2))


def train_finder(finder: Finder, props: Props, checkpoint: Path, steps: int = STEPS) -> Iterator[str]:
    def losses(rng: np.random.Generator, _: float) -> dict[str, Tensor]:
        scenes = [props.scene(SIDE_PX, rng) for _ in range(BATCH)]
        pictures = np.stack([with_camera_effects(picture, rng) for picture, _ in scenes])
        with torch.autocast("cpu", torch.bfloat16):
            output = finder(as_input(pictures))
        wanted = torch.from_numpy(np.stack([finder_targets(boxes) for _, boxes in scenes]))
        return finder_losses(functional.pixel_shuffle(output.float(), 2), wanted)

    return descend(finder, losses, steps, checkpoint)


def finder_targets(boxes: list[Box]) -> np.ndarray:
    """For each place: its weight, which is 0 unless it is near an item's centre, and that item's box in places."""
    targets = np.zeros((5, _PLACES, _PLACES), np.float32)
    for box in sorted(boxes, key=lambda box: (box[0] - box[2]) * (box[3] - box[1])):
        corners = np.array(box, np.float32).reshape(4, 1, 1) * _PLACES
        reach = (0.24 * (corners[2:] - corners[:2])).clip(0.75, 1.6)
        distance = np.square((_CENTRES - (corners[:2] + corners[2:]) / 2) / reach).sum(0)
        near = distance <= max(1, distance.min())
        targets[0, near], targets[1:, near] = near.sum() ** -0.5, corners[:, 0]
    return targets


def finder_losses(output: Tensor, wanted: Tensor) -> dict[str, Tensor]:
    """A place's score learns how well its box fits (Li et al., 2020), so the best box of an item outranks the rest."""
    weights, near = wanted[:, 0], wanted[:, 0] > 0
    centres = (output[:, 1:3] + torch.from_numpy(_CENTRES)).permute(0, 2, 3, 1)[near]
    log_sides, boxes = output[:, 3:].permute(0, 2, 3, 1)[near], wanted[:, 1:].permute(0, 2, 3, 1)[near]
    sides, true_sides = log_sides.clamp(max=4).exp(), boxes[:, 2:] - boxes[:, :2]
    shared = torch.minimum(centres + sides / 2, boxes[:, 2:]) - torch.maximum(centres - sides / 2, boxes[:, :2])
    shared = shared.clamp(min=0).prod(1)
    overlap = shared / (sides.prod(1) + true_sides.prod(1) - shared)
    error = ((centres - (boxes[:, :2] + boxes[:, 2:]) / 2) / true_sides).abs() + (log_sides - true_sides.log()).abs()
    quality = torch.zeros_like(weights).masked_scatter(near, 0.4 + 0.6 * overlap.detach())
    surprise = functional.binary_cross_entropy_with_logits(output[:, 0], quality, reduction="none")
    focus = (output[:, 0].sigmoid() - quality).abs() * torch.where(near, 2 * weights, 1)
    total = weights.sum().clamp(min=1)
    box_loss = ((1 - overlap + 0.5 * error.sum(1)) * weights[near]).sum() / total
    return {"score": (surprise * focus).sum() / total, "box": 1.5 * box_loss}
