"""Adds foods to a bundle, or refreshes them, from a few photos of each. docs/learn.md gives the method."""

from collections import Counter
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from k210_host.base.arrays import Floats
from k210_host.base.cores import try_on_cores
from k210_host.base.errors import InputError
from k210_host.base.flash_map import BLOCK_BYTES
from k210_host.base.label_names import means_background, name_key
from k210_host.bundle.derived import refuse_other_app, write_derived
from k210_host.bundle.labels import check_labels
from k210_host.bundle.manifest import Label, Manifest
from k210_host.bundle.seen import photo_entries
from k210_host.bundle.store import KMODEL_NAME, Bundle, refuse_existing_bundle
from k210_host.inference.decision import decide
from k210_host.kmodel.simulator import Simulator
from k210_host.learning.adding import with_class
from k210_host.learning.prototype_files import embedding_model, head_of, kmodel_with, onnx_with
from k210_host.learning.prototypes import Head
from k210_host.vision.augment import spread, views_of
from k210_host.vision.backdrop import backdrops
from k210_host.vision.images import files_under, is_photo, open_rgb
from k210_host.vision.preprocess import Pixels

FEWEST_PHOTOS, MOST_PHOTOS = 3, 60
FIRST_MODEL_KEY = "learnt_from"
"""In a manifest's origin: the SHA-256 of the kmodel before anything was learnt."""
_FOLDS = 4


class LearntFood(Struct, frozen=True):
    label: str
    class_id: int
    change: Literal["added", "refreshed", "replaced"]
    photos: int
    right_before: int
    right_held_out: int
    """Photos that were named and accepted by a head that was fitted without them."""
    taken_for: str | None
    """Another food that the bundle accepted most of these photos as, before."""


class Learnt(Struct, frozen=True):
    bundle: Path
    labels: list[str]
    foods: list[LearntFood]
    blocks_changed: int
    notes: list[str]


def photos_by_food(folder: Path, label: str | None = None) -> dict[str, list[Path]]:
    """Each folder in `folder` is a food. With `label`, only that one is read, and `folder` may itself be it."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder; --photos takes a folder that holds one folder for each food")
    found: dict[str, list[Path]] = {}
    for photo in filter(is_photo, files_under(folder)):
        first, *rest = photo.relative_to(folder).parts
        found.setdefault(first if rest else "", []).append(photo)
    if not found:
        raise InputError(f"{folder} holds no photos")
    if label:
        own = [photo for name in found if name_key(name) == name_key(label) for photo in found[name]] or found.get("")
        if not own:
            raise InputError(f"{folder} has no photos of {label}, only of {', '.join(found)}")
        return {label: own}
    if "" in found:
        raise InputError(
            f"{found[''][0]} is in no food's folder, so it has no name; move it into one such as {folder / 'banana'}, "
            f"or name the food: host learn banana --photos {folder}"
        )
    return found


def check_can_learn(bundle: Bundle, names: Sequence[str], folder: Path, force: bool) -> Head:
    """All that can be refused before there are photos."""
    refuse_existing_bundle(folder, force)
    refuse_other_app(bundle, folder, force)
    _with_labels(bundle.manifest, names)
    if head := head_of(bundle.kmodel_path.read_bytes()):
        return head
    cause = "is a detector" if bundle.manifest.detection else "does not end in the prototypes that `host learn` adds to"
    raise InputError(
        f"{bundle.folder} {cause}. Train it again with photos of all its foods, which keeps their class ids: "
        f"host train PHOTOS --weights {bundle.folder} -o NEW"
    )


def learn(
    bundle: Bundle, photos: Mapping[str, Sequence[Path]], folder: Path, forget: bool = False, force: bool = False
) -> Learnt:
    """Write into `folder` a bundle that also knows these foods. With `forget`, it knows them by these photos alone."""
    head = before = check_can_learn(bundle, list(photos), folder, force)
    manifest, class_ids = _with_labels(bundle.manifest, list(photos))
    by_class: dict[int, list[Path]] = {}
    for class_id, paths in zip(class_ids, photos.values(), strict=True):
        by_class.setdefault(class_id, []).extend(paths)
    kmodel = bundle.kmodel_path.read_bytes()
    simulator, notes, views, scenes = Simulator(embedding_model(kmodel)), [], {}, {}
    used: list[Path] = []
    for class_id, paths in by_class.items():
        readable, errors = _embedded(simulator, manifest, paths)
        notes += [f"left out: {error}" for error in errors]
        if len(readable) < FEWEST_PHOTOS:
            cause = f" ({errors[0]})" if errors else ""
            raise InputError(
                f"{manifest.names[class_id]} has {len(readable)} photos that can be read{cause}; "
                f"give about 20, and at least {FEWEST_PHOTOS}"
            )
        used += readable
        pictures, views[class_id] = map(np.stack, zip(*readable.values(), strict=True))
        # Photos from one place share their backdrop, which would otherwise be learnt as the food.
        guesses = [] if manifest.background_id in by_class else backdrops(pictures)
        scenes[class_id] = [simulator.run(guess.transpose(2, 0, 1))[0] for guess in guesses]
    if forget:
        head = head.keeping(~np.isin(head.owners, list(views)))
    # The background comes first, so that the foods are set apart from it.
    for class_id in sorted(views, key=lambda class_id: class_id != manifest.background_id):
        head = with_class(head, class_id, views[class_id], class_id == manifest.background_id, scenes[class_id])
    kept = before.keeping(~np.isin(before.owners, list(views))) if forget else before
    foods = [_account(manifest, class_id, one, scenes[class_id], before, kept, head) for class_id, one in views.items()]

    learnt, onnx = kmodel_with(kmodel, head), None
    if bundle.onnx_path and find_spec("onnx"):
        onnx = onnx_with(bundle.onnx_path, head)
    elif bundle.onnx_path:
        notes.append("the new bundle has no model.onnx, since the onnx package is not installed; a board needs none")
    manifest = replace(manifest, origin={FIRST_MODEL_KEY: first_model_of(bundle)} | manifest.origin)
    write_derived(bundle, folder, manifest, learnt, onnx, photo_entries(used), force)
    return Learnt(folder, manifest.names, foods, _blocks_changed(kmodel, learnt, manifest.address), notes)


def first_model_of(bundle: Bundle) -> str:
    return bundle.manifest.origin.get(FIRST_MODEL_KEY, bundle.manifest.sha256[KMODEL_NAME])


def _with_labels(manifest: Manifest, names: Sequence[str]) -> tuple[Manifest, list[int]]:
    """And the class of each name. New classes come last, so no id changes."""
    labels, background, class_ids = list(manifest.labels), manifest.background, []
    for given in map(str.strip, names):
        name = given
        if means_background(given):
            name = background = background or given
        known = {name_key(text): at for at, label in enumerate(labels) for text in (label.zh, label.en) if text}
        class_ids.append(known.get(name_key(name), len(labels)))
        if class_ids[-1] == len(labels):
            labels.append(Label(name))
    check_labels(labels)
    output = replace(manifest.output, shape=(len(labels), 1, 1))
    return replace(manifest, labels=tuple(labels), background=background, output=output), class_ids


def _embedded(
    simulator: Simulator, manifest: Manifest, paths: Sequence[Path]
) -> tuple[dict[Path, tuple[Pixels, Floats]], list[InputError]]:
    """Each photo as the model sees it, with the embeddings of its views; and why the other photos have none."""
    size, chosen = (manifest.input.width, manifest.input.height), spread(len(paths), MOST_PHOTOS).tolist()

    def embed(at: int) -> tuple[Pixels, Floats]:
        photo = open_rgb(paths[at], at_least_px=2 * max(size))
        photo = photo.reduce(max(1, min(photo.size) // (2 * max(size))))
        views = views_of(photo, size, np.random.default_rng(at))
        return views[0], np.stack([simulator.run(view.transpose(2, 0, 1))[0] for view in views])

    results = {paths[at]: result for at, result in zip(chosen, try_on_cores(embed, chosen), strict=True)}
    errors = [result for result in results.values() if isinstance(result, InputError)]
    return {path: result for path, result in results.items() if not isinstance(result, InputError)}, errors


def _account(
    manifest: Manifest, class_id: int, views: Floats, scenes: Sequence[Floats], before: Head, kept: Head, after: Head
) -> LearntFood:
    is_background = class_id == manifest.background_id

    def answers(head: Head, embeddings: Floats) -> list[int]:
        decisions = (decide(scores, manifest) for scores in head.scores(embeddings))
        return [made.class_id if made.accepted else manifest.background_id for made in decisions]

    # The head as it is now, but for what these photos gave it.
    own = kept.keeping(kept.owners == class_id)
    without = after.keeping(after.owners != class_id).joined(own)
    # Neighbouring photos are the most alike, so a fold is a run of them.
    folds, right = np.arange(len(views)) * _FOLDS // len(views), 0
    for fold in np.unique(folds):
        head = with_class(without, class_id, views[folds != fold], is_background, scenes)
        right += answers(head, views[folds == fold, 0]).count(class_id)
    said = Counter(answers(before, views[:, 0]))
    (usual, count), *_ = said.most_common()
    is_rival = usual not in (class_id, manifest.background_id) and count > len(views) / 2
    return LearntFood(
        label=manifest.names[class_id],
        class_id=class_id,
        change="added" if class_id >= before.classes else "refreshed" if kept is before else "replaced",
        photos=len(views),
        right_before=said[class_id],
        right_held_out=right,
        taken_for=manifest.names[usual] if is_rival else None,
    )


def _blocks_changed(old: bytes, new: bytes, address: int) -> int:
    starts = range(-(address % BLOCK_BYTES), len(new), BLOCK_BYTES)
    parts = (slice(max(0, start), start + BLOCK_BYTES) for start in starts)
    return sum(old[part] != new[part] for part in parts)
