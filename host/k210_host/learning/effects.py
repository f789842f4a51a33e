"""What a change of lessons does to each food, judged on the photos that the bundle keeps."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from itertools import islice

import numpy as np
from msgspec import Struct

from k210_host.base.arrays import Floats
from k210_host.bundle.manifest import Label
from k210_host.learning.fitting import fit_head
from k210_host.learning.head import NO_OWNER, Head, unit
from k210_host.learning.lessons import Lessons
from k210_host.learning.names import class_of

FEWEST_TO_HOLD_OUT = 3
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


def held_out_names(lessons: Lessons, keys: Collection[str], threshold: float) -> dict[str, list[str | None]]:
    """What each view of these lessons is taken for, by a head that was fitted without the lesson and its neighbours.

    Photos that were taken one after another are the most alike, so a fold is a run of each food's photos. A food
    with too few photos to spare any is judged by a head that has them all.
    """
    by_owner, folds = defaultdict(list), defaultdict(list)
    for key in keys:
        by_owner[lessons.now.owners[key]].append(key)
    for own in by_owner.values():
        for at, key in enumerate(own):
            folds[at * _FOLDS // len(own) if len(own) >= FEWEST_TO_HOLD_OUT else None].append(key)
    names = [label.en for label in lessons.now.labels]
    answers: dict[str, list[str | None]] = {}
    for number, fold in folds.items():
        head = fit_head(lessons, () if number is None else set(fold))
        views = [lessons.by_key[key].vectors for key in fold]
        said = iter(named_answers(head, names, np.concatenate(views), threshold))
        answers |= {key: list(islice(said, len(one))) for key, one in zip(fold, views, strict=True)}
    return answers


def look_alikes_by_class(lessons: Lessons, head: Head, threshold: float) -> list[list[Label]]:
    """For each class, the demo's foods that have not been taught, and of which this head takes some variety for it."""
    first, now = lessons.history[0], lessons.now.labels
    taken = set(zip(lessons.start.kinds, head.answers(unit(lessons.start_head().weights), threshold), strict=True))
    untaught = [label for label in first.labels if first.borrows_names and class_of(now, label.en) is None]
    return [[label for label in untaught if (label.en, class_id) in taken] for class_id in range(len(now))]


def effects_of(before: Lessons, old: Head, after: Lessons, new: Head, threshold: float) -> list[Effect]:
    """For each food of `before` that `after` still has. Every view of a photo counts, as a part of that photo."""
    old_names, new_names = ([label.en for label in lessons.now.labels] for lessons in (before, after))
    kept = [key for key in before.now.owners if key in after.now.owners]
    earlier, later = (held_out_names(lessons, kept, threshold) for lessons in (before, after))
    effects = []
    for class_id, name in enumerate(old_names):
        own = [key for key in kept if before.now.owners[key] == class_id]
        was, now = ([said for key in own for said in answers[key]] for answers in (earlier, later))
        if not own:
            probes = unit(old.weights[old.owners == class_id])
            was, now = (
                named_answers(old, old_names, probes, threshold),
                named_answers(new, new_names, probes, threshold),
            )
        if name in new_names and was:
            takers = Counter(taker for said, taker in zip(was, now, strict=True) if said == name != taker and taker)
            share = len(own) / len(was) or 1
            rights = round(was.count(name) * share), round(now.count(name) * share)
            effects.append(Effect(name, len(own), *rights, max(takers, key=takers.__getitem__, default=None)))
    return effects
