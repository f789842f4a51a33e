"""Adding a food to a head from its embeddings alone. The old foods' photos are gone, so their prototypes stand in."""

from collections.abc import Sequence

import numpy as np

from k210_host.base.arrays import Floats, softmax
from k210_host.learning.prototypes import (
    BACKGROUND_STEEPNESS,
    NO_OWNER,
    SHARPNESS,
    UNKNOWN_LIKENESS,
    Head,
    groups_of,
    prototypes_for,
    unit,
)

MOST_NEW_PROTOTYPES = 3
MOST_PROTOTYPES_OF_A_CLASS = 12
STAND_INS = 2000
STAND_IN_NEARNESS = 0.85
STAND_IN_WEIGHT, STAY_WEIGHT = 60.0, 0.01
RIVAL_IN_THE_WAY = 0.25
MARGIN = 0.25
SCENE_LIKENESS, SCENE_WEIGHT = 0.42, 0.3
STEPS, RATE = 60, 0.2


def with_class(
    head: Head, class_id: int, views: Floats, is_background: bool = False, without: Sequence[Floats] = ()
) -> Head:
    """`views` are embeddings, [photos, views, size]. What the class knew before stays, as far as there is room.

    `without` are embeddings of the photos' scene without the food.
    """
    groups = groups_of(views.mean(1), MOST_NEW_PROTOTYPES)
    looks = np.stack([views[groups == group].mean((0, 1)) for group in range(groups.max() + 1)])
    new = prototypes_for(looks, views)
    head = _with_room(head, class_id, new)
    if is_background:
        return head.adding(class_id, new, BACKGROUND_STEEPNESS)
    # A rival that these photos are like was a guess at other food, and this food is now known.
    claims = (views[:, 0] @ head.prototypes.T + head.offsets > UNKNOWN_LIKENESS).mean(0)
    head = head.keeping((head.owners != NO_OWNER) | (claims < RIVAL_IN_THE_WAY))
    return _set_apart(head.adding(class_id, new), len(new), views.reshape(-1, views.shape[-1]), without)


def _with_room(head: Head, class_id: int, new: Floats) -> Head:
    """The prototypes that make way are those most like the new ones."""
    own = np.flatnonzero(head.owners == class_id)
    least_like_first = own[np.argsort((unit(head.prototypes[own]) @ unit(new).T).max(1))]
    dropped = least_like_first[MOST_PROTOTYPES_OF_A_CLASS - len(new) :]
    return head.keeping(~np.isin(np.arange(len(head.owners)), dropped))


def _stand_ins(head: Head, rng: np.random.Generator) -> Floats:
    """Embeddings such as the photos behind the prototypes had: each as near to its prototype, in any direction."""
    chosen = np.arange(STAND_INS) % len(head.owners)
    directions = unit(head.prototypes[chosen])
    nearness = (1 - head.offsets[chosen]) / np.linalg.norm(head.prototypes[chosen], axis=1)
    nearness = (STAND_IN_NEARNESS * nearness).clip(0, 1)[:, None]
    aside = unit(rng.standard_normal(directions.shape, np.float32))
    return unit(nearness * directions + np.sqrt(1 - nearness**2) * aside)


def _set_apart(head: Head, count: int, embeddings: Floats, without: Sequence[Floats]) -> Head:
    """Turn the last `count` prototypes away from the other classes, by gradient descent on the cross-entropy."""
    is_own = head.owners == head.owners[-1]
    others_known = ~is_own & (head.owners != NO_OWNER)
    if not others_known.any():
        return head
    others = _stand_ins(head.keeping(others_known), np.random.default_rng(0))
    (weights, offsets), _ = head.dense_layers()
    start = head.prototypes[-count:]
    prototypes = start.copy()
    rest = [np.logaddexp.reduce(x @ weights[:-count].T + offsets[:-count], axis=1) for x in (embeddings, others)]
    # Twenty photos show less variety than a food has, so they must beat the fixed rival with room to spare.
    rest[0] = np.logaddexp(rest[0], SHARPNESS * (UNKNOWN_LIKENESS + MARGIN))
    for _ in range(STEPS):
        own, foreign = (
            softmax(np.column_stack([SHARPNESS * x @ prototypes.T, logit]))[:, :-1]
            for x, logit in zip((embeddings, others), rest, strict=True)
        )
        pull = own * (1 / own.sum(1, keepdims=True).clip(1e-30) - 1)
        push = STAND_IN_WEIGHT * foreign.T @ others / len(others)
        for scene in without:
            push += SCENE_WEIGHT / len(without) * np.outer(prototypes @ scene > SCENE_LIKENESS, scene)
        prototypes += RATE * (pull.T @ embeddings / len(embeddings) - push - STAY_WEIGHT * (prototypes - start))
    return Head(np.concatenate([head.prototypes[:-count], prototypes]), head.owners, head.classes, head.offsets)
