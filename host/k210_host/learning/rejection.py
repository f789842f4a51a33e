"""From a backbone's features to an embedding and prototypes that reject what is unlike every class.

All of it is worked out directly, without gradients, so it is quick enough to repeat with classes held out.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from k210_host.base.arrays import Floats
from k210_host.base.flash_map import BLOCK_BYTES
from k210_host.learning.prototypes import (
    BACKGROUND_STEEPNESS,
    NO_OWNER,
    Head,
    Ids,
    empty_head,
    groups_of,
    prototypes_for,
    unit,
)

EMBEDDING_SIZE = 96
MOST_PROTOTYPES, MOST_BACKGROUND_PROTOTYPES = 5, 8
HEAD_BYTES = BLOCK_BYTES * 7 // 8

# Shares of the mean variance, added to every variance so that a few photos do not make a direction seem exact.
SCALE_FLOOR, COVARIANCE_FLOOR = 0.35, 0.17
# How much of the spread between a class's looks is treated as noise.
LOOKS_AS_NOISE = 0.5
# What the embedding keeps: above all the prototypes' directions, then those in which look-alikes differ.
PROTOTYPE_WEIGHT, LOOK_ALIKE_WEIGHT = 10.0, 0.5
LOOK_ALIKES_AS_CLASSES = 8.0
RIVAL_STRENGTH = 1.0


@dataclass(frozen=True)
class Features:
    """Of the training photos, each class's in the order in which they were taken."""

    views: Floats
    """[photos, views, channels]. The first view is the photo as evaluation shows it."""
    class_ids: Ids
    look_alikes: Floats
    """[some of the foods' photos, kinds, channels]"""
    imitated: Ids
    """Which photos those are."""
    classes: int
    background_id: int | None

    @property
    def foods(self) -> list[int]:
        return [class_id for class_id in np.unique(self.class_ids).tolist() if class_id != self.background_id]

    def of(self, chosen: NDArray[np.bool_]) -> "Features":
        kept = chosen[self.imitated]
        look_alikes = self.look_alikes[kept], np.cumsum(chosen)[self.imitated[kept]] - 1
        return Features(self.views[chosen], self.class_ids[chosen], *look_alikes, self.classes, self.background_id)


class Fitted(NamedTuple):
    centre: Floats
    projection: Floats
    """[channels, the embedding's size]"""
    head: Head

    def scores(self, features: Floats) -> Floats:
        return self.head.scores(unit((features - self.centre) @ self.projection))


def fit(features: Features) -> Fitted:
    by_class = {class_id: features.views[features.class_ids == class_id] for class_id in np.unique(features.class_ids)}
    foods, is_food = features.foods, features.class_ids != features.background_id
    # Without the look-alikes, a lone class would lie at the centre, where it has no direction.
    means = [*(by_class[class_id].mean((0, 1)) for class_id in foods), features.look_alikes.mean((0, 1))]
    centre = np.average(means, 0, [1] * len(foods) + [LOOK_ALIKES_AS_CLASSES]).astype(np.float32)
    variance = features.views[is_food].var((0, 1))
    scale = np.sqrt(variance + SCALE_FLOOR * variance.mean() + 1e-12)
    by_class = {class_id: (views - centre) / scale for class_id, views in by_class.items()}

    looks, noise = {}, np.zeros((len(scale), len(scale)))
    for class_id, views in by_class.items():
        groups = groups_of(views.mean(1), _most_prototypes(features, class_id))
        looks[class_id] = np.stack([views[groups == group].mean((0, 1)) for group in range(groups.max() + 1)])
        if class_id in foods:
            between = looks[class_id][groups] - views.mean((0, 1))
            spread = _second_moment(views - looks[class_id][groups, None]) + LOOKS_AS_NOISE * _second_moment(between)
            noise += spread * len(views) / is_food.sum()
    noise += (COVARIANCE_FLOOR * noise.diagonal().mean() + 1e-6) * np.eye(len(noise))
    whitening = np.linalg.inv(np.linalg.cholesky(noise)).T

    wanted = (
        PROTOTYPE_WEIGHT * _second_moment(np.concatenate([looks[class_id] for class_id in foods]))
        + _second_moment(np.concatenate([by_class[class_id].mean(1) for class_id in foods]))
        + LOOK_ALIKE_WEIGHT * _second_moment((features.look_alikes - centre) / scale)
    )
    kept = np.linalg.eigh(whitening.T @ wanted @ whitening)[1][:, -EMBEDDING_SIZE:]
    projection = (whitening @ kept).astype(np.float32)

    head = empty_head(projection.shape[1], features.classes)
    for class_id, views in by_class.items():
        prototypes = prototypes_for(looks[class_id] @ projection, views @ projection)
        steepness = 1 if class_id in foods else BACKGROUND_STEEPNESS
        head = head.adding(class_id, prototypes, steepness)
    embedded = unit((features.look_alikes - centre) / scale @ projection)
    return Fitted(centre, projection / scale[:, None], _with_rivals(head, features, embedded))


def _with_rivals(head: Head, features: Features, look_alikes: Floats) -> Head:
    """Each kind of look-alike of each food gets a prototype that scores for no class, if the flash block has room."""
    imitated = features.class_ids[features.imitated]
    directions = unit(np.concatenate([look_alikes[imitated == class_id].mean(0) for class_id in np.unique(imitated)]))
    if len(head.owners) + len(directions) > _affordable(features):
        return head
    usual_length = np.linalg.norm(head.prototypes[head.owners != features.background_id], axis=1).mean()
    return head.adding(NO_OWNER, RIVAL_STRENGTH * usual_length * directions)


def _affordable(features: Features) -> int:
    return HEAD_BYTES // (4 * (EMBEDDING_SIZE + 1 + features.classes))


def _most_prototypes(features: Features, class_id: int) -> int:
    """With many classes there are fewer for each, so that the head stays within one flash block."""
    if class_id == features.background_id:
        return MOST_BACKGROUND_PROTOTYPES
    affordable = _affordable(features) - MOST_BACKGROUND_PROTOTYPES
    return min(MOST_PROTOTYPES, round(affordable / len(features.foods)))


def _second_moment(vectors: Floats) -> Floats:
    rows = vectors.reshape(-1, vectors.shape[-1])
    return np.asarray(rows.T @ rows / len(rows), np.float32)
