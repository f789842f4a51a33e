"""`host train` with default settings, on real photos. It takes about 20 CPU minutes."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.harness import Row
from benchmarks.real_photos import FRUITS, answers, copied, host, loose, percent
from k210_host.vision.images import find_images

CLASS_SETS = (
    ("apple", "banana", "kiwi", "orange", "pepper", "tomato"),
    ("avocado", "carrots", "lemon", "onion", "pear", "potato"),
    ("cucumber", "lime", "mango", "melon", "mushroom", "peach"),
    ("cabbage", "garlic", "pineapple", "plum", "pomegranate"),
)
PHOTOS_OF_A_KIND = 40


def trained(data: Path, run: Path, *options: object) -> Iterator[Row]:
    result, seconds = host("train", data, "-o", run, *options)
    yield Row(f"{run.name}: training", seconds, "CPU s")
    yield Row(f"{run.name}: {result['metric']}", 100 * result[f"int8_{result['metric']}"], "%")


def few_kinds(data: Path, scratch: Path, names: Sequence[str]) -> Iterator[Row]:
    photos, run = scratch / f"{names[0]} photos", scratch / f"{names[0]} set"
    for name in names:
        copied(find_images(data / "grocery/train" / name), photos / "train" / name, PHOTOS_OF_A_KIND)
        copied(find_images(data / "grocery/dev" / name), photos / "dev" / name)
    yield from trained(photos, run)
    dev = find_images(data / "grocery/dev")
    said = list(zip((photo.parent.name for photo in dev), *answers(run, dev), strict=True))
    yield percent(f"{run.name}: right and accepted", (name == answer for name, answer in said if name in names))
    yield percent(f"{run.name}: other produce accepted", (answer for name, answer in said if name not in names))


def all_groceries(data: Path, scratch: Path) -> Iterator[Row]:
    yield from trained(data / "grocery", scratch / "grocery")
    said = answers(scratch / "grocery", *(loose(data, "dev", fruit) for fruit in FRUITS))
    for fruit, own in zip(FRUITS, said, strict=True):
        yield percent(f"grocery: loose counter {fruit} right and accepted", (one == fruit for one in own))


def counter(data: Path, scratch: Path) -> Iterator[Row]:
    yield from trained(data / "counter", scratch / "counter")
    dev, surfaces = find_images(data / "counter/dev"), find_images(data / "counter_empty")
    said, bare, rooms = answers(scratch / "counter", dev, surfaces, find_images(data / "empty_scenes/dev"))
    yield percent(
        "counter: right and accepted", (one == photo.parent.name for one, photo in zip(said, dev, strict=True))
    )
    yield percent("counter: bare surfaces accepted", bare)
    yield percent("counter: rooms accepted", rooms)


def detector(data: Path, scratch: Path) -> Iterator[Row]:
    yield from trained(data / "fruit_voc", scratch / "detector", "--negatives", data / "empty_scenes")


def measure(reference: Path, scratch: Path) -> Iterator[Row]:
    for names in CLASS_SETS:
        yield from few_kinds(reference / "data", scratch, names)
    for part in (all_groceries, counter, detector):
        yield from part(reference / "data", scratch)
