"""What a change of lessons does to each food, judged on the photos that the bundle keeps."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

import numpy as np
from msgspec import Struct

from k210_host.base.arrays import Floats
from k210_host.learning.fitting import fit_head
from k210_host.learning.head import NO_OWNER, Head, unit
from k210_host.learning.lessons import Lessons

_FOLDS = 4
_HARMFUL_LOSS = 0.1


class Effect(Struct, frozen=True):
    """On a food that the lesson was not about."""

    label: str
    photos: int
    """0 where the bundle keeps none. The counts are then of its prototypes."""
    right_before: int
    right_after: int
    taken_for: str | None
    """The food that most of its lost photos now go to."""

    @property
    def is_harm(self) -> bool:
        return self.right_before - self.right_after > _HARMFUL_LOSS * self.right_before


def named_answers(head: Head, names: Sequence[str], embeddings: Floats, threshold: float) -> list[str | None]:
    return [None if owner == NO_OWNER else names[owner] for owner in head.answers(embeddings, threshold).tolist()]


def held_out_answers(lessons: Lessons, keys: Collection[str], threshold: float) -> dict[str, int]:
    """What each of these lessons is taken for by a head that was fitted without it and its neighbours.

    Photos that were taken one after another are the most alike, so a fold is a run of each food's photos.
    """
    by_owner, folds = defaultdict(list), defaultdict(list)
    for key in keys:
        by_owner[lessons.now.owners[key]].append(key)
    for own in by_owner.values():
        for at, key in enumerate(own):
            folds[at * _FOLDS // len(own)].append(key)
    answers: dict[str, int] = {}
    for fold in folds.values():
        seen = np.stack([lessons.by_key[key].vectors[0] for key in fold])
        answers.update(zip(fold, fit_head(lessons, set(fold)).answers(seen, threshold).tolist(), strict=True))
    return answers


def effects_of(before: Lessons, old: Head, after: Lessons, new: Head, threshold: float) -> list[Effect]:
    """For each food of `before` that `after` still has. Every view of a photo counts, as a part of that photo."""
    old_names, new_names = ([label.en for label in lessons.now.labels] for lessons in (before, after))
    kept = defaultdict(list)
    for key, owner in before.now.owners.items():
        if after.now.owners.get(key) == owner:
            kept[owner].append(before.by_key[key].vectors)
    effects = []
    for class_id, name in enumerate(old_names):
        views = np.stack(kept[class_id]) if kept[class_id] else unit(old.weights[old.owners == class_id])[:, None]
        if name in new_names and len(views):
            vectors, each = views.reshape(-1, views.shape[-1]), views.shape[1]
            was, now = (
                named_answers(old, old_names, vectors, threshold),
                named_answers(new, new_names, vectors, threshold),
            )
            takers = Counter(
                taker for earlier, taker in zip(was, now, strict=True) if earlier == name != taker and taker
            )
            rights = round(was.count(name) / each), round(now.count(name) / each)
            effects.append(
                Effect(name, len(kept[class_id]), *rights, max(takers, key=takers.__getitem__, default=None))
            )
    return effects
