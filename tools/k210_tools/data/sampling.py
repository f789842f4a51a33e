"""An order of samples in which any first few are a fair mix."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

from k210_tools.data.dataset import Sample


def in_turn(samples: Sequence[Sample]) -> list[Sample]:
    """Round-robin over the classes, and within each over its source groups."""
    counts = class_counts(samples)
    # Shuffled by name alone, so that the choice is the same wherever the photos are kept.
    shuffled = sorted(samples, key=lambda sample: hashlib.sha256(sample.image.name.encode(errors="replace")).digest())
    classes = _parted(shuffled, lambda sample: rarest_class(sample.class_ids, counts))
    return _interleaved(_interleaved(_parted(members, _source_of)) for members in classes)


def class_counts(samples: Iterable[Sample]) -> Counter[int]:
    """Photos of each class, or boxes where there are boxes."""
    return Counter(class_id for sample in samples for class_id in sample.class_ids)


def rarest_class(class_ids: Iterable[int], counts: Counter[int]) -> int | None:
    """The class that a photo of several stands for."""
    return min(class_ids, key=lambda class_id: (counts[class_id], class_id), default=None)


def _source_of(sample: Sample) -> Hashable:
    return sample.group or sample.image.parent


def _parted(samples: Iterable[Sample], key: Callable[[Sample], Hashable]) -> list[list[Sample]]:
    parts = defaultdict(list)
    for sample in samples:
        parts[key(sample)].append(sample)
    return list(parts.values())


def _interleaved(parts: Iterable[list[Sample]]) -> list[Sample]:
    turns = [(turn, sample) for part in parts for turn, sample in enumerate(part)]
    return [sample for _, sample in sorted(turns, key=lambda entry: entry[0])]
