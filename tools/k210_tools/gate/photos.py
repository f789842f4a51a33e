"""The board-acceptance photos, as the bytes that all three layers get."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from k210_host.base.cores import map_on_cores
from k210_host.base.errors import InputError
from k210_host.bundle.gate_pass import LEAST_PHOTOS
from k210_host.bundle.manifest import Manifest
from k210_host.bundle.nearby import flash_sha256, nearby_bundles
from k210_host.bundle.seen import photo_entries, seen_among
from k210_host.bundle.store import KMODEL_NAME, Bundle
from k210_host.inference.model import Model
from k210_host.vision.images import find_images
from k210_host.vision.looks import alike, looks_of
from k210_host.vision.preprocess import Pixels
from k210_tools.data.dataset import Dataset, Sample, some_of
from k210_tools.data.frozen import HELD_OUT_NAME
from k210_tools.data.layout import Remap
from k210_tools.data.read import read_dataset, read_negatives
from k210_tools.data.sampling import in_turn
from k210_tools.evaluate.evaluate import fitted_to
from k210_tools.evaluate.running import as_board_pixels, photo_for
from k210_tools.evaluate.shares import is_known

_ORIGINS_ELSEWHERE = {"kmodel", "onnx", "compiler"}
"""All that the origin holds of a model that we only wrapped or compiled."""
_HOW_TO_GET_SOME = "give photos that the model has never seen with --data"


class Photo(NamedTuple):
    sample: Sample
    pixels: Pixels


class AcceptanceSet(NamedTuple):
    source: Path
    dataset: Dataset
    """Distinct photos of the model's classes, and of empty scenes."""
    other_food: list[Sample]
    seen: frozenset[str]
    """The record of the photos that the model has seen, none of which is among these."""
    covers_training: bool
    said_to_have_no_record: bool


def acceptance_set(
    bundle: Bundle,
    data: Path | None,
    other_food: Path | None,
    remap: Remap,
    trained_on: Sequence[Path] = (),
    said_to_have_no_record: bool = False,
) -> AcceptanceSet:
    """From `data`, or else what training held out. Photos of a class that the model lacks are other food."""
    source, manifest = data or _training_data(bundle), bundle.manifest
    seen, covers_training = _seen_record(bundle, trained_on)
    dataset = read_dataset(source, manifest.labels, remap)
    if (held_out := dataset.split("board_acceptance")).samples:
        dataset = held_out
    elif data and len({sample.split for sample in dataset.samples}) > 1:
        raise InputError(f"{data} has no board_acceptance split; {_HOW_TO_GET_SOME}")
    dataset = fitted_to(manifest, dataset)
    if data:
        refuse_seen(seen, (sample.image for sample in dataset.samples))
    else:
        dataset = _unseen_part(seen, dataset, source)
    foreign = _photos_of_classes(dataset.other_classes, source, remap)
    others = [sample for sample in dataset.samples if sample.negative and sample.image in foreign]
    dataset = _distinct(dataset.having(s for s in dataset.samples if not (s.negative and s.image in foreign)))
    if other_food:
        given = read_negatives(other_food, remap)
        refuse_seen(seen, (sample.image for sample in given.samples))
        dataset, others = dataset.having(dataset.samples, given.notes), [*others, *given.samples]
    others = in_turn(_distinct(dataset.having(others)).samples)
    return AcceptanceSet(source, dataset, others, seen, covers_training, said_to_have_no_record)


def _seen_record(bundle: Bundle, trained_on: Sequence[Path]) -> tuple[frozenset[str], bool]:
    """And whether it covers training. A model that was exported or wrapped again takes that from where it came from."""
    own, model = bundle.seen_entries(), {flash_sha256(bundle), bundle.manifest.sha256[KMODEL_NAME]}
    kin = [bundle]
    for other in nearby_bundles(bundle.folder.parent):
        if model & {flash_sha256(other), other.manifest.sha256[KMODEL_NAME]} or (own and own >= other.seen_entries()):
            kin.append(other)
    named = photo_entries(photo for place in trained_on for photo in find_images(place))
    trained_here = any(
        one.seen_entries() and (one.lessons_path or one.manifest.origin.keys() - _ORIGINS_ELSEWHERE) for one in kin
    )
    return frozenset(named).union(*(one.seen_entries() for one in kin)), bool(named) or trained_here


def refuse_seen(entries: frozenset[str], photos: Iterable[Path]) -> None:
    if entries and (seen := seen_among(entries, photos)):
        raise InputError(
            f"{len(seen):,} photos trained, calibrated or tuned this model, so they prove nothing: {some_of(seen, 3)}"
        )


def choose_photos(model: Model, dataset: Dataset, per_class: int) -> list[Photo]:
    """Taken from the classes in turn, so that the first few, which go to the board, are of many."""
    manifest, taken, samples = model.manifest, Counter[int](), []
    for sample in in_turn(
        [s for s in dataset.samples if is_known(s, manifest) and (s.boxes or not manifest.detection)]
    ):
        if any(taken[class_id] < per_class for class_id in sample.class_ids):
            taken.update(set(sample.class_ids))
            samples.append(sample)
    if not samples:
        refuse_too_few(manifest, samples)
    return as_photos(model, samples)


def as_photos(model: Model, samples: Sequence[Sample]) -> list[Photo]:
    pictures = map_on_cores(lambda sample: as_board_pixels(model.pixels(photo_for(model, sample))), samples)
    return list(map(Photo, samples, pictures))


def _training_data(bundle: Bundle) -> Path:
    for place in (bundle.folder / HELD_OUT_NAME, bundle.manifest.origin.get("data")):
        if place and Path(place).exists():
            return Path(place)
    raise InputError(f"the gate needs board-acceptance photos; {_HOW_TO_GET_SOME}")


def _unseen_part(entries: frozenset[str], dataset: Dataset, source: Path) -> Dataset:
    """Training split a plain folder by itself, and what it held out is what the bundle has no record of."""
    seen = set(seen_among(entries, (sample.image for sample in dataset.samples)))
    unseen = [s for s in dataset.samples if s.image not in seen and (entries or s.split == "board_acceptance")]
    if not unseen:
        raise InputError(f"{source} has no photo that training held out; {_HOW_TO_GET_SOME}")
    return dataset.having(unseen, [f"using the {len(unseen):,} photos of {source} that the model has not seen"])


def _photos_of_classes(names: Sequence[str], source: Path, remap: Remap) -> set[Path]:
    if not names:
        return set()
    own = read_dataset(source, remap=remap)
    wanted = {class_id for class_id, name in enumerate(own.names) if name in names}
    return {sample.image for sample in own.samples if wanted.intersection(sample.class_ids)}


def _distinct(dataset: Dataset) -> Dataset:
    looks = looks_of([sample.image for sample in dataset.samples])
    firsts = [min(same, default=index) == index for index, same in enumerate(alike(looks, looks))]
    copies = [sample.image for sample, first in zip(dataset.samples, firsts, strict=True) if not first]
    notes = [f"left out {len(copies):,} copies of other photos: {some_of(copies, 3)}"] if copies else []
    return dataset.having((sample for sample, first in zip(dataset.samples, firsts, strict=True) if first), notes)


def refuse_too_few(manifest: Manifest, samples: Sequence[Sample]) -> None:
    shown = {manifest.background_id, *(class_id for sample in samples for class_id in sample.class_ids)}
    missing = [name for class_id, name in enumerate(manifest.names) if class_id not in shown]
    if missing or len(samples) < LEAST_PHOTOS:
        kind = "labelled boxes of every class" if manifest.detection else "every class among them"
        lack = f", with none of {some_of(missing)}" if missing else ""
        raise InputError(
            f"the gate needs at least {LEAST_PHOTOS} distinct photos, with {kind}, and there are "
            f"{len(samples):,}{lack}; {_HOW_TO_GET_SOME}"
        )
