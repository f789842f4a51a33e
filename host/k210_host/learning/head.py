"""The last layers of a classifier that `host train` or `host learn` makes.

The network ends in an embedding: a vector of length 1. A prototype is the direction of some photos of one food, and
its logit grows with the embedding's likeness to it. A softmax shares the score among the prototypes and a logit of 0
that stands for everything unknown. A class gets the sum of its prototypes' shares.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from k210_host.base.arrays import Floats, softmax

Ids = NDArray[np.intp]

NO_OWNER = -1
"""Owns the prototypes of things that are no known food."""
THRESHOLD = 0.5
"""The score of an item whose logit is 0 for one prototype, and far lower for the rest."""


class Head(NamedTuple):
    weights: Floats
    """[prototypes, the embedding's size]"""
    biases: Floats
    owners: Ids
    """The class of each prototype, or NO_OWNER."""
    classes: int

    def dense_layers(self) -> tuple[tuple[Floats, Floats], tuple[Floats, Floats]]:
        """The weights and biases before the softmax and after it. The unknown's logit comes first."""
        logits = np.pad(self.weights, ((1, 0), (0, 0))).astype(np.float32), np.array([0, *self.biases], np.float32)
        sums = (np.arange(self.classes)[:, None] == [NO_OWNER, *self.owners]).astype(np.float32)
        return logits, (sums, np.zeros(self.classes, np.float32))

    def logits(self, embeddings: Floats) -> Floats:
        return embeddings @ self.weights.T + self.biases

    def scores(self, embeddings: Floats) -> Floats:
        (weights, biases), (sums, _) = self.dense_layers()
        return np.asarray(softmax(embeddings @ weights.T + biases) @ sums.T, np.float32)

    def answers(self, embeddings: Floats, threshold: float = THRESHOLD) -> Ids:
        """The class that each embedding is accepted as, or NO_OWNER."""
        scores = self.scores(embeddings)
        return np.where(scores.max(-1) >= threshold, scores.argmax(-1), NO_OWNER)

    def keeping(self, kept: NDArray[np.bool_]) -> "Head":
        return Head(self.weights[kept], self.biases[kept], self.owners[kept], self.classes)


def joined(heads: Sequence[Head]) -> Head:
    weights, biases, owners, classes = zip(*heads, strict=True)
    return Head(np.concatenate(weights), np.concatenate(biases), np.concatenate(owners), max(classes))


def unit(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12), np.float32)
