"""Giving each photo a split, so that nothing held out has a relative in training."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from k210_tools.data.dataset import SPLITS, Dataset, Sample, Split
from k210_tools.data.sampling import class_counts, rarest_class

Family = list[int]
"""Indices of samples that must share a split: duplicates, and photos of one source group."""

# More subfolders than this in a class are videos or sittings. Those have a number or a date in their names more often.
_MOST_KINDS, _MOST_NUMBERED_KINDS = 6, 2
_RUNS_IN_A_KIND = 12
_RUN = ", run "


def with_kinds_in_runs(dataset: Dataset) -> Dataset:
    """A class's few subfolders are kinds of it, such as `loose` and `wrapped`, and the model must learn each.

    So none is held out whole. Its photos are dealt in runs, since neighbours by name may be frames of one video.
    """
    subfolders: dict[int | None, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, sample in enumerate(dataset.samples):
        if sample.split in (None, "train") and sample.group == sample.image.parent.as_posix():
            subfolders[sample.class_id][sample.group].append(index)
    samples = list(dataset.samples)
    for groups in subfolders.values():
        are_numbered = all(re.search(r"\d[^/]*$", group) for group in groups)
        if len(groups) <= (_MOST_NUMBERED_KINDS if are_numbered else _MOST_KINDS):
            for group, indices in groups.items():
                for place, index in enumerate(indices):
                    run = place * _RUNS_IN_A_KIND // len(indices)
                    samples[index] = replace(samples[index], group=f"{group}{_RUN}{run}")
    return dataset.having(samples)


def families_of(samples: Sequence[Sample], lookalikes: Iterable[tuple[int, int]]) -> list[Family]:
    leader = list(range(len(samples)))

    def find(index: int) -> int:
        while leader[index] != index:
            leader[index] = leader[leader[index]]
            index = leader[index]
        return index

    def relatives() -> Iterator[tuple[int, int]]:
        first_with: dict[tuple[str, str], int] = {}
        for index, sample in enumerate(samples):
            yield index, first_with.setdefault(("file", sample.sha256), index)
            if sample.group:
                yield index, first_with.setdefault(("group", sample.group), index)
        yield from lookalikes

    for first, second in relatives():
        leader[find(first)] = find(second)
    members = defaultdict(list)
    for index in range(len(samples)):
        members[find(index)].append(index)
    return list(members.values())


def assign_splits(
    dataset: Dataset, families: list[Family], shares: Mapping[Split, float], carve: Sequence[Split], seed: int
) -> Dataset:
    """Keep given splits, and deal out the other photos class by class.

    `shares` are the parts to hold out of photos that have no split. The splits in `carve` take theirs from the
    training photos too. A family that straddles given splits stays in the most held-out one, and loses the rest.
    """
    samples = dataset.samples
    chosen: dict[int, Split] = {}
    notes: list[str] = []
    free: list[Family] = []
    training: list[Family] = []
    for family in families:
        given = {split for index in family if (split := samples[index].split)}
        split = max(given, key=SPLITS.index, default="train")
        kept = [index for index in family if _may_join(samples[index], split)]
        held = next((samples[index] for index in kept if samples[index].split), samples[kept[0]])
        notes += [_leak(samples[index], held, split) for index in sorted(set(family) - set(kept))]
        chosen |= dict.fromkeys(kept, split)
        if split == "train" and not any(samples[index].model_labelled for index in family):
            (training if given else free).append(family)
    chosen |= _hold_out(samples, free, shares, seed)
    chosen |= _hold_out(samples, training, {split: shares[split] for split in carve}, seed)
    return dataset.having((replace(samples[index], split=chosen[index]) for index in sorted(chosen)), notes)


def _may_join(sample: Sample, split: Split) -> bool:
    return sample.split == split or (sample.split is None and not (sample.model_labelled and split != "train"))


def _leak(sample: Sample, relative: Sample, split: Split) -> str:
    tie = f"shares the source group {sample.group} with" if sample.group == relative.group != "" else "duplicates"
    return f"left out {sample.image} ({sample.split or 'model-labelled'}): it {tie} {relative.image} ({split})"


def _hold_out(
    samples: Sequence[Sample], families: list[Family], shares: Mapping[Split, float], seed: int
) -> dict[int, Split]:
    counts = class_counts(samples[index] for family in families for index in family)
    by_class = defaultdict(list)
    for family in families:
        class_ids = (class_id for index in family for class_id in samples[index].class_ids)
        by_class[rarest_class(class_ids, counts)].append(family)

    def lot(family: Family) -> bytes:
        # By content, so that the split depends on neither file names nor their order.
        return hashlib.sha256(f"{seed} {min(samples[index].sha256 for index in family)}".encode()).digest()

    chosen: dict[int, Split] = {}
    for pool in by_class.values():
        pool.sort(key=lot)
        total = sum(map(len, pool))
        # So that no class is held out whole, nor any kind of it.
        first_runs = [family for family in pool if any(samples[index].group.endswith(f"{_RUN}0") for index in family)]
        for family in first_runs or [max(pool, key=len)]:
            pool.remove(family)
        for split, share in shares.items():
            wanted = max(1, round(total * share)) if share else 0
            while pool and wanted > 0:
                family = pool.pop()
                chosen |= dict.fromkeys(family, split)
                wanted -= len(family)
    return chosen
