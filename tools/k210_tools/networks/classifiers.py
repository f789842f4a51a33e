"""The classifier as it is trained, with one direction for each class, and as it goes to the board, with prototypes."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from k210_host.learning.head import Head
from k210_tools.networks.mobilenet import Backbone

EMBEDDING_SIZE = 128
# Gentler than a head's, so that photos which are already right still pull their weight.
_TRAINING_SHARPNESS = 16.0
_UNKNOWN_LIKENESS = 0.5


class Classifier(nn.Module):
    """Its logits are 0 at about the same likeness as a head's, so training fits the embedding to the threshold."""

    def __init__(self, backbone: Backbone, classes: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.projection = nn.Conv2d(backbone.channels, EMBEDDING_SIZE, 1)
        self.directions = nn.Parameter(functional.normalize(torch.randn(classes, EMBEDDING_SIZE)))

    def forward(self, x: Tensor) -> Tensor | tuple[Tensor, Tensor, Tensor]:
        """The logits. In training, also the embedding and the frozen units' map."""
        early = self.backbone.early(x)
        pooled = self.backbone.late(early).mean((2, 3), keepdim=True, dtype=self.directions.dtype)
        with torch.autocast(x.device.type, enabled=False):
            embedding = functional.normalize(self.projection(pooled).flatten(1))
            logits = _TRAINING_SHARPNESS * (embedding @ functional.normalize(self.directions).T - _UNKNOWN_LIKENESS)
        return (logits, embedding, early) if self.training else logits


class PrototypeClassifier(nn.Module):
    """The projection is linear, so it can come before the pooling, where the KPU does it at a byte a weight."""

    def __init__(self, backbone: Backbone, projection: nn.Conv2d, head: Head) -> None:
        super().__init__()
        self.backbone, self.projection = backbone, projection
        self.likeness, self.sums = (
            _holding(nn.Linear(*weights.T.shape), weights, biases) for weights, biases in head.dense_layers()
        )

    def forward(self, x: Tensor) -> Tensor:
        pooled = functional.adaptive_avg_pool2d(self.projection(self.backbone(x)), 1).flatten(1)
        return self.sums(self.likeness(_ToUnitLength.apply(pooled)).softmax(1))


def _holding(layer: nn.Module, weights: np.ndarray, biases: np.ndarray) -> nn.Module:
    shape = layer.get_parameter("weight").shape
    layer.load_state_dict({"weight": torch.tensor(weights).reshape(shape), "bias": torch.tensor(biases)})
    return layer


class _ToUnitLength(torch.autograd.Function):
    """One ONNX node, after which `host learn` can put another head."""

    @staticmethod
    def forward(_: Any, x: Tensor) -> Tensor:
        return functional.normalize(x)

    @staticmethod
    def symbolic(graph: Any, x: Any) -> Any:
        return graph.op("LpNormalization", x, axis_i=1, p_i=2)
