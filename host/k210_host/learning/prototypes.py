"""The last layers of a classifier that `host train` makes, which `host learn` can rewrite.

The network ends in an embedding: a vector of length 1. A prototype is the direction of some photos of one class,
divided by how near such photos come to it, so that their likeness to it is about 1. A softmax shares the score among
the prototypes and one rival that stands for everything unknown, and a class gets the sum of its prototypes' shares.
A picture that is like no prototype therefore scores near 0 for every class.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from k210_host.base.arrays import Floats

Ids = NDArray[np.intp]

NO_OWNER = -1
"""Owns the further rivals: prototypes of things that are only like a class."""
SHARPNESS = 12.0
UNKNOWN_LIKENESS = 0.68
"""The rival's likeness to every picture."""
LEAST_NEARNESS = 0.3
BACKGROUND_STEEPNESS = 4.0
"""The background claims only what is much like a negative. Other strange things are left to the rival."""
PHOTOS_FOR_A_PROTOTYPE = 8

_GROUPING_TRIES, _GROUPING_ROUNDS = 4, 8


@dataclass(frozen=True)
class Head:
    prototypes: Floats
    """[prototypes, the embedding's size]"""
    owners: Ids
    """The class of each prototype, or NO_OWNER."""
    classes: int
    offsets: Floats
    """Added to each prototype's likeness."""

    def dense_layers(self) -> tuple[tuple[Floats, Floats], tuple[Floats, Floats]]:
        """The weights and biases before the softmax and after it. The rival comes first."""
        likeness = SHARPNESS * np.pad(self.prototypes, ((1, 0), (0, 0))).astype(np.float32)
        offsets = SHARPNESS * np.array([UNKNOWN_LIKENESS, *self.offsets], np.float32)
        sums = (np.arange(self.classes)[:, None] == [NO_OWNER, *self.owners]).astype(np.float32)
        return (likeness, offsets), (sums, np.zeros(self.classes, np.float32))

    def scores(self, embeddings: Floats) -> Floats:
        (likeness, offsets), (sums, _) = self.dense_layers()
        powers = np.exp(embeddings @ likeness.T + offsets)
        return np.asarray(powers @ sums.T / powers.sum(-1, keepdims=True), np.float32)

    def adding(self, class_id: int, prototypes: Floats, steepness: float = 1.0) -> "Head":
        """Steeper prototypes give their own photos the same likeness, and everything else less."""
        count = len(prototypes)
        offsets = np.full(count, 1 - steepness, np.float32)
        return self.joined(Head(steepness * prototypes, np.full(count, class_id), class_id + 1, offsets))

    def joined(self, other: "Head") -> "Head":
        return Head(
            np.concatenate([self.prototypes, other.prototypes]),
            np.concatenate([self.owners, other.owners]),
            max(self.classes, other.classes),
            np.concatenate([self.offsets, other.offsets]),
        )

    def keeping(self, kept: NDArray[np.bool_]) -> "Head":
        return Head(self.prototypes[kept], self.owners[kept], self.classes, self.offsets[kept])


def empty_head(size: int, classes: int) -> Head:
    return Head(np.zeros((0, size), np.float32), np.zeros(0, np.intp), classes, np.zeros(0, np.float32))


def unit(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12), np.float32)


def groups_of(photos: Floats, most: int) -> Ids:
    """Sort one class's photos, a vector each, into its looks, such as red and green apples. It is k-means by angle."""
    photos, rng = unit(photos), np.random.default_rng(0)
    count = max(1, min(most, len(photos) // PHOTOS_FOR_A_PROTOTYPE))
    tries = []
    for _ in range(_GROUPING_TRIES):
        centres = rng.permutation(photos)[:count]
        for _ in range(_GROUPING_ROUNDS):
            centres = unit(np.eye(count, dtype=np.float32)[(photos @ centres.T).argmax(1)].T @ photos)
        tries.append(photos @ centres.T)
    best = max(tries, key=lambda nearness: nearness.max(1).sum())
    return np.unique(best.argmax(1), return_inverse=True)[1]


def prototypes_for(looks: Floats, views: Floats) -> Floats:
    """From the mean of each of a class's looks and its views, [photos, views, size]. The first two are the widest."""
    nearness = (unit(views[:, :2]) @ unit(looks).T).max(-1).mean()
    return np.asarray(unit(looks) / max(nearness, LEAST_NEARNESS), np.float32)
