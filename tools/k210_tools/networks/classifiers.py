"""The classifier as it is trained, with a linear layer, and as it goes to the board, with prototypes."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from k210_host.learning.prototypes import Head
from k210_tools.networks.mobilenet import UNITS, MobileNet


class MobileNetClassifier(nn.Module):
    def __init__(self, width: float, classes: int, depth: int = UNITS) -> None:
        super().__init__()
        self.backbone = MobileNet(width, depth)
        self.dropout = nn.Dropout(0.2)
        self.head = nn.Linear(self.backbone.channels, classes)
        nn.init.normal_(self.head.weight, std=0.01)
        nn.init.zeros_(self.head.bias)

    def forward(self, x: Tensor) -> Tensor | tuple[Tensor, Tensor, Tensor]:
        """The logits. In training, also the pooled features and the frozen units' map."""
        early = self.backbone.early(x)
        features = self.backbone.late(early).mean((2, 3))
        logits = self.head(self.dropout(features))
        return (logits, features, early) if self.training else logits


class PrototypeClassifier(nn.Module):
    """The projection is linear, so it can come before the pooling, where the KPU does it at a byte a weight."""

    def __init__(self, backbone: MobileNet, centre: np.ndarray, projection: np.ndarray, head: Head) -> None:
        super().__init__()
        self.backbone = backbone
        features, embedding = projection.shape
        self.projection = _holding(nn.Conv2d(features, embedding, 1), projection.T, -centre @ projection)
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
