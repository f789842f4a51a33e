"""Teaches a bundle from photos, and takes lessons back. docs/internals/items.md gives the method."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from string import digits
from typing import Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from PIL import Image

from k210_host.base.arrays import Floats
from k210_host.base.errors import InputError
from k210_host.base.flash_map import BLOCK_BYTES
from k210_host.base.label_names import means_background, name_key
from k210_host.bundle.derived import refuse_other_app, write_derived
from k210_host.bundle.labels import check_labels
from k210_host.bundle.manifest import Label
from k210_host.bundle.seen import photo_entries
from k210_host.bundle.store import FINDER_NAME, KMODEL_NAME, MANIFEST_NAME, Bundle, load_bundle, refuse_existing_bundle
from k210_host.demo import BUNDLE_FOLDER
from k210_host.inference.items import BoxPx
from k210_host.learning import teaching
from k210_host.learning.effects import (
    FEWEST_TO_HOLD_OUT,
    Effect,
    effects_of,
    held_out_names,
    look_alikes_by_class,
    named_answers,
)
from k210_host.learning.examples import Embedder, Example, Taken, take_lessons
from k210_host.learning.fitting import fit_head
from k210_host.learning.head import NO_OWNER, Head
from k210_host.learning.head_files import head_of, kmodel_with, onnx_with
from k210_host.learning.lessons import Lessons, lessons_of
from k210_host.learning.names import class_of, label_from, likely_meant, means_unknown

FEWEST_PHOTOS = 3
FIRST_MODEL_KEY = "learnt_from"
"""In a manifest's origin: the SHA-256 of the kmodel before anything was learnt."""
ALIKE = 0.65
"""Two items whose embeddings have a greater cosine are very likely of one food."""


class LearntFood(Struct, frozen=True):
    label: str
    class_id: int
    change: Literal["added", "refreshed", "replaced"]
    photos: int
    right_before: int
    right_held_out: int | None
    """Photos that a head fitted without them gets right. None where there are too few to hold any out."""
    taken_for: str | None
    """Another food that the bundle accepted most of these photos as, before."""


@dataclass
class Proposal:
    """A change that has been worked out, and not yet written."""

    parent: Bundle
    before: Lessons
    after: Lessons
    foods: list[LearntFood] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @cached_property
    def old_head(self) -> Head:
        return head_of(self.parent.kmodel_path.read_bytes()) or fit_head(self.before)

    @cached_property
    def head(self) -> Head:
        return fit_head(self.after)

    @cached_property
    def effects(self) -> list[Effect]:
        """On every food that the bundle knew and still knows, but those now taught."""
        found = effects_of(self.before, self.old_head, self.after, self.head, self.parent.manifest.thresholds.score)
        return [effect for effect in found if effect.label not in {food.label for food in self.foods}]

    @property
    def harms(self) -> list[Effect]:
        return [effect for effect in self.effects if effect.is_harm]

    @property
    def dropped(self) -> list[str]:
        """The foods that are no longer named."""
        kept = {label.en for label in self.after.now.labels}
        return [label.en for label in self.before.now.labels if label.en not in kept]

    def save(self, folder: Path, force: bool = True) -> Bundle:
        parent, labels, onnx = self.parent, self.after.now.labels, None
        if parent.onnx_path and find_spec("onnx"):
            onnx = onnx_with(parent.onnx_path.read_bytes(), self.head)
        elif parent.onnx_path:
            self.notes.append("the new bundle has no model.onnx, since onnx is not installed; a board needs none")
        names = [label.en for label in labels]
        manifest = replace(
            parent.manifest,
            labels=labels,
            background=parent.manifest.background if parent.manifest.background in names else None,
            output=replace(parent.manifest.output, shape=(len(labels), 1, 1)),
            origin={FIRST_MODEL_KEY: first_model_of(parent)} | parent.manifest.origin,
        )
        kmodel = kmodel_with(parent.kmodel_path.read_bytes(), self.head)
        members = {"finder": parent.member(FINDER_NAME), "lessons": self.after.encoded()}
        return write_derived(parent, folder, manifest, kmodel, onnx, photo_entries(self.files), force, **members)


def can_learn(bundle: Bundle) -> bool:
    return bool(bundle.lessons_path or head_of(bundle.kmodel_path.read_bytes()))


def first_model_of(bundle: Bundle) -> str:
    return bundle.manifest.origin.get(FIRST_MODEL_KEY, bundle.manifest.sha256[KMODEL_NAME])


def bundle_to_teach(named: Bundle | None, folder: Path, force: bool) -> Bundle:
    """That in `folder`, so that no lesson is lost, unless another model was named. Failing both, the demo."""
    held = load_bundle(folder) if (folder / MANIFEST_NAME).is_file() else None
    if held and can_learn(held) and (named is None or first_model_of(named) == first_model_of(held)):
        return held
    bundle = named or load_bundle(BUNDLE_FOLDER)
    refuse_existing_bundle(folder, force)
    refuse_other_app(bundle, folder, force)
    _lessons(bundle)
    return bundle


def spelt_as_known(bundle: Bundle, label: Label) -> Label:
    return teaching.spelt_as_known(_lessons(bundle), label)


def check_names(bundle: Bundle, labels: Sequence[Label], are_new: bool) -> None:
    """All that can be refused before there are photos."""
    state = _lessons(bundle).now
    for label in labels:
        check_labels([label])
        meant = (
            None if are_new or class_of(state.labels, label.en) is not None else likely_meant(state.labels, label.en)
        )
        is_own_plural = state.borrows_names and name_key(label.en).strip(digits) in (f"{meant}s", f"{meant}es")
        if meant and not is_own_plural:
            raise InputError(f"there is no food called {label.en}; did you mean {meant}? For a new food, pass --new")


def propose(
    bundle: Bundle,
    examples: Sequence[Example | tuple[str | Label | None, Image.Image, BoxPx | None]],
    *,
    forget: bool = False,
    keep_demo: bool = False,
    fewest: int = 1,
) -> Proposal:
    """With `forget`, the foods are known by these photos alone. Each needs `fewest` different ones."""
    before, embedder, threshold = _lessons(bundle), Embedder(bundle), bundle.manifest.thresholds.score
    by_label: dict[Label | None, list[Example]] = {}
    for example in (Example(*one) for one in examples):
        given = None if example.label is None else label_from(example.label)
        label = None if given is None or means_unknown(given.en) else teaching.spelt_as_known(before, given)
        by_label.setdefault(label, []).append(example)
    taken = {label: take_lessons(embedder, own, teaching.is_food(label)) for label, own in by_label.items()}
    notes = _check_taken(taken, fewest)
    state = before.now
    if any(map(teaching.is_food, taken)):
        state = replace(state, borrows_names=False) if keep_demo else teaching.without_borrowed_names(state)
    taken = {label: one for label, one in taken.items() if one.lessons}
    for label, one in taken.items():
        state = teaching.taught(state, label, one.lessons, forget)
    check_labels(state.labels)
    state = replace(state, change=f"taught {', '.join(_name(label) for label in taken)}")
    after = before.then(state, {key: lesson for one in taken.values() for key, lesson in one.lessons.items()})
    proposal = Proposal(bundle, before, after, [], [file for one in taken.values() for file in one.files], notes)
    proposal.foods = _accounts(proposal, taken, forget)
    look_alikes = look_alikes_by_class(after, proposal.head, threshold)
    for food in proposal.foods:
        if food.class_id >= 0 and (alike := [label.en for label in look_alikes[food.class_id]]):
            notes.append(f"These may be taken for {food.label}, unless you teach them too: {', '.join(alike)}.")
    return proposal


def propose_undo(bundle: Bundle) -> Proposal:
    before = _lessons(bundle)
    return Proposal(bundle, before, before.undone(), notes=[f"Took back the last change: {before.now.change}."])


def propose_removal(bundle: Bundle, name: str) -> Proposal:
    before = _lessons(bundle)
    return Proposal(bundle, before, before.then(teaching.removed(before.now, name)))


def propose_renaming(bundle: Bundle, old: str, new: Label) -> Proposal:
    before = _lessons(bundle)
    state = teaching.renamed(before.now, old, new)
    check_labels(state.labels)
    return Proposal(bundle, before, before.then(state))


def undo(folder: Path) -> Bundle:
    return propose_undo(load_bundle(folder)).save(folder)


def embeddings(bundle: Bundle, items: Sequence[tuple[Image.Image, BoxPx | None]]) -> Floats:
    """A row of length 1 for each window and its box. Without a box, it is the whole window's."""
    embedder = Embedder(bundle)
    crops = (embedder.crops(embedder.window(one), box or (0, 0, *one.size))[0] for one, box in items)
    return np.stack([embedder.embedding(crop) for crop in crops])


def blocks_changed(old: bytes, new: bytes, address: int) -> int:
    starts = range(-(address % BLOCK_BYTES), len(new), BLOCK_BYTES)
    parts = (slice(max(0, start), start + BLOCK_BYTES) for start in starts)
    return sum(old[part] != new[part] for part in parts)


def _lessons(bundle: Bundle) -> Lessons:
    if lessons := lessons_of(bundle):
        return lessons
    cause = "is a detector" if bundle.manifest.detection else "does not end in the prototypes that `host learn` adds to"
    raise InputError(
        f"{bundle.folder} {cause}. Train it again with photos of all its foods, which keeps their class ids: "
        f"host train PHOTOS --weights {bundle.folder} -o NEW"
    )


def _name(label: Label | None) -> str:
    return label.en if label else "unknown"


def _check_taken(taken: dict[Label | None, Taken], fewest: int) -> list[str]:
    """Refuse a food whose photos teach too little, and say what was left out of the others."""
    notes = []
    taught_as: dict[str, str] = {}
    for label, one in taken.items():
        causes = "; ".join(f"{cause} ({count})" for cause, count in one.left_out.most_common())
        if teaching.is_food(label) and len(one.lessons) < fewest:
            raise InputError(
                f"the photos of {_name(label)} teach too little, so nothing was learnt: {len(one.lessons)} can be used"
                f"{', and the others are left out: ' + causes if causes else ''}. Give about 20, and at least "
                f"{fewest}, in good light and with the item moved or turned between them"
            )
        for key in one.lessons:
            if (other := taught_as.setdefault(key, _name(label))) != _name(label):
                raise InputError(f"the same photo is given as both {other} and {_name(label)}; take it out of one")
        notes += [f"Left out of {_name(label)}: {causes}."] if causes else []
    return notes


def _accounts(proposal: Proposal, taken: dict[Label | None, Taken], forget: bool) -> list[LearntFood]:
    before, after, threshold = proposal.before, proposal.after, proposal.parent.manifest.thresholds.score
    keys = [key for one in taken.values() for key in one.lessons]
    held_out, old_names = held_out_names(after, keys, threshold), [label.en for label in before.now.labels]
    foods = []
    for label, one in taken.items():
        name, owner = _name(label), after.now.owners[next(iter(one.lessons))]
        wanted = name if label else None
        seen = np.stack([lesson.vectors[0] for lesson in one.lessons.values()])
        said = Counter(named_answers(proposal.old_head, old_names, seen, threshold))
        (usual, count), *_ = said.most_common()
        is_confused = usual not in (name, None) and not means_background(usual or "") and 2 * count > len(seen)
        is_known = owner == NO_OWNER or name in old_names
        right = sum(held_out[key][0] == wanted for key in one.lessons)
        food = LearntFood(
            label=name,
            class_id=owner,
            change="added" if not is_known else "replaced" if forget else "refreshed",
            photos=len(seen),
            right_before=said[wanted],
            right_held_out=right if len(seen) >= FEWEST_TO_HOLD_OUT else None,
            taken_for=usual if is_confused else None,
        )
        foods.append(food)
    return foods
