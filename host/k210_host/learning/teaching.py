"""How each kind of change turns one state of a bundle's lessons into the next."""

from collections.abc import Collection

from msgspec.structs import replace

from k210_host.base.errors import InputError
from k210_host.base.label_names import means_background
from k210_host.bundle.manifest import Label
from k210_host.learning.head import NO_OWNER
from k210_host.learning.lessons import DROPPED, Lessons, State
from k210_host.learning.names import class_of, known_class, means_unknown


def is_food(label: Label | None) -> bool:
    return label is not None and not means_background(label.en)


def spelt_as_known(lessons: Lessons, label: Label) -> Label:
    """The bundle's own spelling of a name, with the Chinese name that was given, or else the one that it had."""
    first = lessons.history[0]
    labels = (*(first.labels if first.borrows_names else ()), *lessons.now.labels)
    if means_unknown(label.en):
        return label
    if means_background(label.en):
        return next((known for known in labels if means_background(known.en)), Label("background", "背景"))
    class_id = class_of(labels, label.en)
    return label if class_id is None else Label(labels[class_id].en, label.zh or labels[class_id].zh)


def without_borrowed_names(state: State) -> State:
    """The demo's foods become nameless, so that they refuse what they used to name."""
    while state.borrows_names and (foods := [at for at, label in enumerate(state.labels) if is_food(label)]):
        state = _without_class(state, foods[-1], NO_OWNER)
    return replace(state, borrows_names=False)


def taught(state: State, label: Label | None, keys: Collection[str], forget: bool = False) -> State:
    """A photo that was taught under another name moves to this one. A new class comes last, so no id changes."""
    labels, owner = list(state.labels), NO_OWNER
    if label and not means_unknown(label.en):
        known = class_of(labels, label.en)
        owner = len(labels) if known is None else known
        labels[owner : owner + 1] = [label]
    owners, start_owners = state.owners, state.start_owners
    if forget:
        owners = {key: one for key, one in owners.items() if one != owner}
        start_owners = tuple(DROPPED if one == owner != NO_OWNER else one for one in start_owners)
    return replace(state, labels=tuple(labels), owners=owners | dict.fromkeys(keys, owner), start_owners=start_owners)


def removed(state: State, name: str) -> State:
    if means_unknown(name):
        return replace(taught(state, None, (), forget=True), change="removed unknown")
    class_id = known_class(state.labels, name)
    changed = _without_class(state, class_id, DROPPED)
    if not any(map(is_food, changed.labels)):
        raise InputError(f"{name} is the only food, and a bundle needs one; teach another first, or use --undo")
    return replace(changed, change=f"removed {state.labels[class_id].en}")


def renamed(state: State, old: str, new: Label) -> State:
    """Renaming to a name that exists merges the two."""
    class_id, heir = known_class(state.labels, old), class_of(state.labels, new.en)
    if not (is_food(new) and is_food(state.labels[class_id])):
        raise InputError("only a food can be renamed, and only to a food's name; use --remove to forget one")
    labels, change = list(state.labels), f"renamed {state.labels[class_id].en} to {new.en}"
    if heir in (None, class_id):
        labels[class_id] = Label(new.en, new.zh or (labels[class_id].zh if heir == class_id else None))
        return replace(state, labels=tuple(labels), borrows_names=False, change=change)
    assert heir is not None
    labels[heir] = Label(labels[heir].en, new.zh or labels[heir].zh or labels[class_id].zh)
    return replace(_without_class(replace(state, labels=tuple(labels)), class_id, heir), change=change)


def _without_class(state: State, class_id: int, heir: int) -> State:
    """`heir` gets its lessons. Later classes move up by one."""

    def moved(owner: int) -> int:
        owner = heir if owner == class_id else owner
        return owner - (owner > class_id)

    return replace(
        state,
        labels=state.labels[:class_id] + state.labels[class_id + 1 :],
        owners={key: moved(owner) for key, owner in state.owners.items() if moved(owner) != DROPPED},
        start_owners=tuple(map(moved, state.start_owners)),
    )
