"""A linear classifier on a teacher's features."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

# Strong enough that the logits of training photos still rank the wrong classes, which is what a student learns from.
L2_PENALTY = 0.003
ITERATIONS = 200


class LinearHead:
    """Logistic regression on standardised features. Rare classes weigh as much as common ones."""

    def __init__(self, features: np.ndarray, class_ids: np.ndarray, classes: int) -> None:
        self._mean, self._spread = features.mean(0), features.std(0) + 1e-6
        inputs, targets = self._standardised(features), torch.from_numpy(class_ids).long()
        counts = torch.bincount(targets, minlength=classes)
        self.mask = (counts > 0).numpy()
        """The classes that it has seen."""
        self._linear = nn.Linear(inputs.shape[1], classes)
        nn.init.zeros_(self._linear.weight)
        nn.init.zeros_(self._linear.bias)
        optimizer = torch.optim.LBFGS(self._linear.parameters(), max_iter=ITERATIONS, line_search_fn="strong_wolfe")

        def loss() -> torch.Tensor:
            optimizer.zero_grad()
            fit = functional.cross_entropy(self._linear(inputs), targets, weight=1 / counts.clamp(min=1))
            total = fit + L2_PENALTY * self._linear.weight.square().sum()
            total.backward()
            return total

        optimizer.step(loss)

    def logits(self, features: np.ndarray) -> np.ndarray:
        return self._linear(self._standardised(features)).detach().numpy()

    def _standardised(self, features: np.ndarray) -> torch.Tensor:
        return torch.from_numpy((features - self._mean) / self._spread)
