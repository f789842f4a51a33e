"""From raw sources to a data set that is safe to train on: read, checked, hashed and split."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from k210_host.base.cores import try_on_cores
from k210_host.base.errors import InputError
from k210_host.base.files import sha256_of
from k210_host.bundle.manifest import Label
from k210_host.vision.images import open_rgb
from k210_tools.data.collages import PREVIEW_PX, holds_collage
from k210_tools.data.dataset import Dataset, Sample, Split, some_of
from k210_tools.data.duplicates import lookalikes, thumbnail
from k210_tools.data.frozen import is_frozen
from k210_tools.data.layout import Remap
from k210_tools.data.read import read_afresh, read_dataset, read_negatives
from k210_tools.data.relabel import merge, relabel
from k210_tools.data.sampling import class_counts
from k210_tools.data.splitting import assign_splits, families_of, with_kinds_in_runs

DEV_SHARE = 0.15
ACCEPTANCE_SHARE = 0.1
IMBALANCE_RATIO = 5


@dataclass(frozen=True)
class SplitPlan:
    dev_share: float = DEV_SHARE
    acceptance_share: float | None = None
    """If set, it is also taken from a given training split, where the data has no board-acceptance photos."""
    group_by: re.Pattern[str] | None = None
    seed: int = 0


def prepare(
    sources: Sequence[Path],
    negatives: Sequence[Path] = (),
    *,
    acceptance: Sequence[Path] = (),
    labels: Sequence[Label] | None = None,
    remap: Remap = (),
    plan: SplitPlan | None = None,
) -> Dataset:
    """Every sample of the result is readable and labelled, and has a hash and a split. Show its `notes`.

    A frozen folder given alone comes back as it was frozen.
    """
    if len(sources) == 1 and is_frozen(sources[0]) and not (negatives or acceptance or labels or plan):
        return read_dataset(sources[0], remap=remap)
    plan = plan or SplitPlan()
    parts = [_read_labelled(source, labels, remap) for source in sources]
    parts = [
        part if is_frozen(source) else _within_splits(part, bool(labels))
        for source, part in zip(sources, parts, strict=True)
    ]
    held_out = [_read_labelled(source, labels, remap) for source in acceptance]
    parts += [part.having(replace(sample, split="board_acceptance") for sample in part.samples) for part in held_out]
    dataset = merge(parts + [read_negatives(source, remap) for source in negatives])
    dataset, thumbnails = _checked(_without_contradictions(_trainable(dataset, plan.group_by)))
    dataset = with_kinds_in_runs(dataset)
    families = families_of(dataset.samples, lookalikes(thumbnails))
    shares, carve = _shares(dataset, plan)
    dataset = assign_splits(dataset, families, shares, carve, plan.seed)
    sizes = Counter(sample.split for sample in dataset.samples)
    given = sum(sizes[split] for split in ("train", *carve))
    notes = [
        f"the data has no {split} split, so {sizes[split] / max(given, 1):.0%} of train was held out for it"
        for split in carve
    ]
    return dataset.having(dataset.samples, [*notes, *_imbalance(dataset)])


def _read_labelled(source: Path, labels: Sequence[Label] | None, remap: Remap) -> Dataset:
    dataset = read_afresh(source, labels, remap)
    if dataset.other_classes:
        raise InputError(f"{source} has classes that are not in the labels: {some_of(dataset.other_classes)}")
    return dataset


def _within_splits(dataset: Dataset, fixed_classes: bool) -> Dataset:
    """Where a source has its own training split, a stray folder beside it is neither more training data nor a class."""
    given = {sample.split for sample in dataset.samples if sample.class_ids}
    if "train" not in given and given - {None}:
        # As in `images` beside `images_valid`.
        return dataset.having(replace(sample, split=sample.split or "train") for sample in dataset.samples)
    if "train" not in given:
        return dataset
    kept: list[Sample] = []
    strays: dict[Path, list[Sample]] = defaultdict(list)
    for sample in dataset.samples:
        stray = sample.split is None and not (sample.negative or sample.model_labelled)
        (strays[sample.image.parent] if stray else kept).append(sample)
    notes = (
        f"left out of {folder}, for being in none of the given splits: {some_of([s.image.name for s in samples])}"
        for folder, samples in strays.items()
    )
    used = {class_id for sample in kept for class_id in sample.class_ids}
    gone = {class_id for sample in dataset.samples for class_id in sample.class_ids} - used
    dataset = dataset.having(kept, notes)
    if fixed_classes or dataset.task == "detector" or not dataset.named or not gone:
        return dataset
    return relabel(dataset, [label for class_id, label in enumerate(dataset.labels) if class_id not in gone])


def _trainable(dataset: Dataset, group_by: re.Pattern[str] | None) -> Dataset:
    kept, notes = [], []
    for sample in dataset.samples:
        if not sample.labelled:
            notes.append(f"left out {sample.image}: it has no label")
        elif dataset.task == "detector" and not (sample.boxes or sample.negative):
            notes.append(f"left out {sample.image}: it has a class but no box")
        elif sample.model_labelled and sample.split not in (None, "train"):
            notes.append(f"left out {sample.image}: it is model-labelled, so it cannot be in {sample.split}")
        elif group_by and (match := group_by.search(sample.image.as_posix())):
            kept.append(replace(sample, group=match[match.lastindex or 0]))
        else:
            kept.append(sample)
    if not any(sample.class_ids for sample in kept):
        causes = f" ({some_of(dataset.notes, 2)})" if dataset.notes else ""
        raise InputError(f"no photo has a class{causes}; put them in one folder for each class, or annotate them")
    return dataset.having(kept, notes)


def _without_contradictions(dataset: Dataset) -> Dataset:
    """Hash each photo, and leave out the copies of a file that its labels disagree about."""
    samples = list(map(_hashed, dataset.samples))
    verdicts = defaultdict(set)
    for sample in samples:
        if sample.sha256 and not sample.model_labelled:
            verdicts[sample.sha256].add(frozenset(sample.class_ids))
    kept, notes = [], []
    for sample in samples:
        if len(verdicts[sample.sha256]) > 1:
            notes.append(f"left out {sample.image}: a duplicate of this file is labelled as something else")
        elif sample.model_labelled and verdicts[sample.sha256]:
            notes.append(f"left out the model's labels for {sample.image}: the photo has labels already")
        else:
            kept.append(sample)
    return dataset.having(kept, notes)


def _hashed(sample: Sample) -> Sample:
    try:
        return replace(sample, sha256=sha256_of(sample.image))
    except OSError:
        return sample  # It is named, with the cause, when it fails to open as a photo.


def _inspected(photo: Path) -> tuple[NDArray[np.uint8], bool]:
    """Reads the whole file, so a damaged photo raises InputError here."""
    picture = open_rgb(photo, at_least_px=PREVIEW_PX)
    return thumbnail(picture), holds_collage(photo, picture)


def _checked(dataset: Dataset) -> tuple[Dataset, list[NDArray[np.uint8]]]:
    kept, thumbnails, collages, notes = [], [], [], []
    results = try_on_cores(_inspected, [sample.image for sample in dataset.samples])
    for sample, result in zip(dataset.samples, results, strict=True):
        if isinstance(result, InputError):
            notes.append(f"left out: {result}")
        else:
            kept.append(sample)
            thumbnails.append(result[0])
            collages += [sample.image] * result[1]
    dataset = replace(dataset.having(kept, notes), collages=tuple(collages))
    if not kept:
        raise InputError(f"no photo is usable: {some_of(dataset.notes, 3)}")
    return dataset, thumbnails


def _shares(dataset: Dataset, plan: SplitPlan) -> tuple[dict[Split, float], list[Split]]:
    """The shares to hold out, and the splits that must take theirs from a given training split."""
    given = {sample.split for sample in dataset.samples if sample.class_ids and not sample.model_labelled}
    asked = plan.acceptance_share
    by_default = ACCEPTANCE_SHARE if None in given or "board_acceptance" in given else 0.0
    shares: dict[Split, float] = {"dev": plan.dev_share, "board_acceptance": by_default if asked is None else asked}
    if sum(shares.values()) >= 1:
        raise InputError("the dev and board-acceptance shares leave nothing to train on")
    carve = [split for split, share in shares.items() if share and given & {"train", split, None} == {"train"}]
    return shares, carve


def _imbalance(dataset: Dataset) -> Iterator[str]:
    names = dataset.names
    counts = {split: class_counts(dataset.split(split).samples) for split in ("train", "dev")}
    for split, count in counts.items():
        if absent := [name for class_id, name in enumerate(names) if not count[class_id]]:
            yield f"{split} has no photo of: {some_of(absent, 20)}"
    if ranked := counts["train"].most_common():
        (largest, most), unit = ranked[0], "boxes" if dataset.task == "detector" else "photos"
        if rare := [f"{names[i]} ({count})" for i, count in reversed(ranked) if count * IMBALANCE_RATIO <= most]:
            yield f"imbalance: train has {most} {unit} of {names[largest]}, and a fifth or less of {some_of(rare, 10)}"
