"""From lessons to a head. It depends on nothing else, not even on the order in which they were taught."""

from collections import defaultdict
from collections.abc import Container

import numpy as np

from k210_host.base.arrays import Floats
from k210_host.base.label_names import name_key
from k210_host.learning.head import NO_OWNER, Head, Ids, joined, unit
from k210_host.learning.lessons import DROPPED, Lessons

LEAST_LIKENESS = 0.48
"""A prototype's logit is 0 for an item that is this like it. Likeness is a cosine."""
LEAST_LIKENESS_TO_ONE_PHOTO = 0.6
SHARPNESS = 24.0
# Leaves the standard MaixPy build room for the shipped networks and a second camera buffer.
HEAD_BYTES = 480 * 1024
PHOTOS_FOR_A_PROTOTYPE, MOST_GROUPS, MOST_PROTOTYPES = 4, 6, 16
# One of the demo's kinds gives way to a taught food if its logit comes this near on this share of the food's views.
_CONTESTED_SHARE, _CONTESTED_LEAD = 0.1, 2.0
_SURE = 0.75
_EXCEPTION_LEAD, _EXCEPTION_REACH = 2.0, 0.25
_GROUPING_ROUNDS = 8


def fit_head(lessons: Lessons, left_out: Container[str] = ()) -> Head:
    """`left_out` holds the keys of lessons to do without."""
    state, by_owner = lessons.now, defaultdict(list)
    for key in sorted(state.owners):
        if key not in left_out:
            by_owner[state.owners[key]].append(lessons.by_key[key].vectors)
    views = {owner: np.stack(by_owner[owner]) for owner in sorted(by_owner)}
    classes = len(state.labels)
    affordable = HEAD_BYTES // (4 * (lessons.size + 1 + classes)) - len(lessons.start.kinds)
    most = int(np.clip(affordable // max(1, len(views)), 1, MOST_PROTOTYPES))
    # However many foods there are, one prototype is left for a correction.
    groups = min(most - 1, MOST_GROUPS)
    grouped = {owner: prototypes(group_means(one, groups), owner, classes) for owner, one in views.items()}
    head = joined([_usable_start(lessons, views, grouped), *grouped.values()])
    room = {owner: most - len(part.owners) for owner, part in grouped.items()}
    # Unknown items are of any number of kinds, so they get whatever the foods leave.
    room[NO_OWNER] = max(room.get(NO_OWNER, 0), affordable - most * len(views))
    return joined([head, *(_exceptions(head, one, owner, room[owner]) for owner, one in views.items())])


def prototypes(means: Floats, owner: int, classes: int, least_likeness: Floats | float = LEAST_LIKENESS) -> Head:
    biases = np.full(len(means), -SHARPNESS * least_likeness, np.float32)
    return Head(SHARPNESS * unit(means), biases, np.full(len(means), owner, np.intp), classes)


def group_means(views: Floats, most: int) -> Floats:
    """Of one food's photos, [photos, views, size], sorted into varieties such as red and green apples."""
    photos = unit(views.mean(1))
    groups = _k_means(photos, max(1, min(most, len(photos) // PHOTOS_FOR_A_PROTOTYPE)))
    return np.stack([views[groups == group].mean((0, 1)) for group in np.unique(groups)])


def _k_means(photos: Floats, count: int) -> Ids:
    """Each group starts at the photo least like those before, so a few lone fruit among heaps get one of their own."""
    centres = unit(photos.mean(0, keepdims=True))
    while len(centres) < count:
        centres = np.vstack([centres, photos[(photos @ centres.T).max(1).argmin()]])
    for _ in range(_GROUPING_ROUNDS):
        centres = unit(np.eye(count, dtype=np.float32)[(photos @ centres.T).argmax(1)].T @ photos)
    return np.asarray((photos @ centres.T).argmax(1))


def _exceptions(head: Head, views: Floats, owner: int, room: int) -> Head:
    """A prototype of its own for a photo that the averages are not sure of, which is how a single correction lasts."""
    seen = views[:, 0]
    chosen: list[int] = []
    wrong = np.flatnonzero(head.answers(seen, 1 - _SURE if owner == NO_OWNER else _SURE) != owner)
    own = prototypes((views[wrong].mean(1) + seen[wrong]) / 2, owner, head.classes, LEAST_LIKENESS_TO_ONE_PHOTO)
    to_beat = np.logaddexp.reduce(head.logits(seen[wrong]), 1, initial=0) + _EXCEPTION_LEAD
    # Where that is not enough, it is made steeper: it then wins at its photo, and claims less further off.
    directions = unit(own.weights)
    likeness = (directions * seen[wrong]).sum(1)
    steeper = (to_beat - SHARPNESS * likeness - own.biases).clip(0) / _EXCEPTION_REACH
    own = own._replace(
        weights=own.weights + steeper[:, None] * directions, biases=own.biases - steeper * (likeness - _EXCEPTION_REACH)
    )
    # Row: a photo. Column: the prototype that would put it right.
    cures = own.logits(seen[wrong]) > to_beat[:, None] - _EXCEPTION_LEAD / 2
    while cures.any() and len(chosen) < room:
        chosen.append(int(cures.sum(0).argmax()))
        cures[cures[:, chosen[-1]]] = False
    return own.keeping(np.isin(np.arange(len(wrong)), chosen))


def _usable_start(lessons: Lessons, views: dict[int, Floats], grouped: dict[int, Head]) -> Head:
    """Nameless starting prototypes refuse other food, so all stay but those of the kinds now taught.

    A look-alike stays too, as long as the taught food's own prototypes outscore it on the taught photos.
    """
    start, names = lessons.start_head(), [name_key(label.en) for label in lessons.now.labels]
    nameless = start.owners == NO_OWNER
    kinds, kind_ids = np.unique(np.array([name_key(kind) for kind in lessons.start.kinds], str), return_inverse=True)
    is_taught, of_kind = np.isin(kinds, names), np.eye(len(kinds), dtype=np.float32)[kind_ids]
    for owner in views.keys() - {NO_OWNER} if nameless.any() else ():
        vectors = views[owner].reshape(-1, lessons.size)
        claims = np.exp(start.logits(vectors)) @ of_kind
        to_contest = np.exp(grouped[owner].logits(vectors) - _CONTESTED_LEAD).sum(1, keepdims=True).clip(1)
        is_taught |= (claims > to_contest).mean(0) >= _CONTESTED_SHARE
        # A food may be one of these kinds under another name, or in another language.
        if names[owner] not in kinds and (claims > 1).mean(0).max() >= _CONTESTED_SHARE:
            is_taught[np.log(claims.clip(1)).sum(0).argmax()] = True
    return start.keeping((start.owners != DROPPED) & ~(nameless & is_taught[kind_ids]))
