"""Teaches a small backbone to see as a larger one does, without taking any of its weights. The demo is made so."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from k210_tools.networks.mobilenet import MobileNet
from k210_tools.networks.mobilenet_weights import Pretrained
from k210_tools.train.classifier import LABEL_SMOOTHING, ClassifierTask
from k210_tools.train.recipe import Recipe
from k210_tools.train.task import Batch, TrainingData

LIKENESS_WEIGHT = 5.0


class _Pupil(nn.Module):
    def __init__(self, backbone: MobileNet, classes: int, teacher_channels: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = nn.Linear(backbone.channels, classes)
        self.imitation = nn.Conv2d(backbone.channels, teacher_channels, 1)

    def forward(self, x: Tensor) -> Tensor | tuple[Tensor, Tensor, Tensor]:
        features = self.backbone(x)
        logits = self.head(features.mean((2, 3)))
        return (logits, self.imitation(features), x) if self.training else logits


class PupilTask(ClassifierTask):
    """Every layer trains, on the labels and on the teacher's last map of the very same picture."""

    def __init__(self, recipe: Recipe, data: TrainingData, teacher: Pretrained) -> None:
        super().__init__(recipe, data)
        self.anchor, self._teacher_layers, self._teacher = None, teacher.layers, MobileNet(teacher.width)
        self.backbone = self.classifier.backbone = MobileNet(self.start.width)
        self.network = _Pupil(self.backbone, len(self.labels), self._teacher.channels)

    def batch(self, indices: Any, rng: Any, progress: float) -> Batch:
        """Small crops throughout: a run that starts from the result ends with whole photos."""
        return super().batch(indices, rng, 0)

    def compared(self, output: tuple[Tensor, Tensor, Tensor]) -> list[Tensor]:
        logits, imitation, pictures = output
        wanted = [self._teacher.run_as(part, self._teacher_layers) for part in pictures.split(8)]
        return [logits, imitation, torch.cat(wanted)]

    def loss(self, output: list[Tensor], targets: dict[str, Tensor]) -> dict[str, Tensor]:
        logits, imitation, wanted = output
        wanted = wanted - wanted.mean((0, 2, 3), keepdim=True)
        pairs = {"map": (imitation, wanted), "pooled": (imitation.mean((2, 3)), wanted.mean((2, 3)))}
        terms = {name: LIKENESS_WEIGHT * (1 - torch.cosine_similarity(*pair).mean()) for name, pair in pairs.items()}
        terms["class"] = functional.cross_entropy(logits, targets["class_ids"], label_smoothing=LABEL_SMOOTHING)
        return terms
