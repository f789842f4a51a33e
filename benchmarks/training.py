"""Default training on real photos: how well its models name, reject and learn. It takes about 20 CPU minutes."""

import json
import os
import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks.harness import Row, run_host
from k210_host.base.cores import map_on_cores
from k210_host.bundle.store import load_bundle
from k210_host.demo import BUNDLE_FOLDER
from k210_host.inference.decision import decide
from k210_host.inference.loading import bundle_model
from k210_host.vision.augment import spread
from k210_host.vision.images import find_images, open_rgb

CLASS_SETS = (
    ("apple", "banana", "kiwi", "orange", "pepper", "tomato"),
    ("avocado", "carrots", "lemon", "onion", "pear", "potato"),
    ("cucumber", "lime", "mango", "melon", "mushroom", "peach"),
)
NEW_FOODS = ("avocado", "carrots", "lemon", "mushroom", "pear", "potato", "cucumber", "mango", "onion", "pineapple")
NEW_TO_THE_DEMO = ("avocado", "kiwi", "mushroom", "onion", "lime", "peach")
LABEL_OF_FOLDER = {"carrots": "carrot"}
WEIGHTS = "models/imagenet_mobilenet_v1/mobilenet_v1_0.75_192_quant.npz"
PHOTOS_TO_TRAIN, PHOTOS_TO_LEARN = 40, 20


def copied(sources: Sequence[Path], folder: Path, most: int = 10_000) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for at in spread(len(sources), most):
        shutil.copyfile(sources[at], folder / sources[at].name)


def grocery(reference: Path, split: str, name: str) -> list[Path]:
    folder = next((folder for folder, label in LABEL_OF_FOLDER.items() if label == name), name)
    return sorted((reference / "data/grocery" / split / folder).glob("*.jpg"))


def label_of(photo: Path, names: Collection[str]) -> str:
    folder = photo.parent.name
    return folder if folder in names else LABEL_OF_FOLDER.get(folder, folder)


def lone_fruit(reference: Path, folder: Path) -> Path:
    for name in ("apple", "banana", "orange"):
        splits = (reference / "data/fruit_voc" / split for split in ("train", "dev"))
        copied([photo for split in splits for photo in sorted(split.glob(f"{name}_*.jpg"))], folder / name)
    return folder


def decisions(folder: Path, photos: Sequence[Path]) -> list[tuple[str, str, bool]]:
    """Each photo's label, the class that INT8 ranks first, and whether the board would accept that."""
    model = bundle_model(load_bundle(folder), ["int8"])
    network, names = model.networks["int8"], model.manifest.names
    scores = map_on_cores(lambda photo: network.probabilities(network.run(model.pixels(open_rgb(photo)))), photos)
    made = (decide(one, model.manifest) for one in scores)
    pairs = zip(photos, made, strict=True)
    return [(label_of(photo, names), names[one.class_id], one.accepted) for photo, one in pairs]


def percent(case: str, outcomes: Iterable[bool]) -> Row:
    values = list(outcomes)
    return Row(f"{case}, of {len(values)}", 100 * sum(values) / len(values), "%")


def right(case: str, found: Iterable[tuple[str, str, bool]], names: Collection[str]) -> Row:
    hits = (accepted and label == said for label, said, accepted in found if label in names)
    return percent(f"{case}: right and accepted", hits)


def cpu_s(*words: object) -> tuple[float, dict[str, Any]]:
    """Windows does not count the time of child processes, so there it is 0."""
    before = sum(os.times()[2:4])
    result = json.loads(run_host(*words, "--json"))
    return sum(os.times()[2:4]) - before, result


def trained(reference: Path, data: Path, run: Path) -> Iterator[Row]:
    negatives = ("--negatives", reference / "data/empty_scenes")
    seconds, result = cpu_s("train", data, *negatives, "--weights", reference / WEIGHTS, "-o", run)
    yield Row(f"{run.name}: training", seconds, "CPU s")
    yield Row(f"{run.name}: kmodel", result["kmodel_bytes"], "bytes")
    yield Row(f"{run.name}: threshold", result["thresholds"]["score"], "")
    if estimate := result.get("rejection_estimate"):
        share = 100 * estimate["held_out_accepted"] / estimate["held_out_photos"]
        yield Row(f"{run.name}: other food accepted, as train estimates", share, "%")
    yield Row(f"{run.name}: {result['metric']}", 100 * result[f"int8_{result['metric']}"], "%")


def six_classes(reference: Path, scratch: Path, names: Sequence[str]) -> Iterator[Row]:
    data, run = scratch / f"{names[0]} photos", scratch / names[0]
    for name in names:
        copied(grocery(reference, "train", name), data / "train" / name, PHOTOS_TO_TRAIN)
        copied(grocery(reference, "dev", name), data / "dev" / name)
    yield from trained(reference, data, run)
    found = decisions(run, find_images(reference / "data/grocery/dev"))
    yield right(run.name, found, names)
    yield percent(f"{run.name}: other produce accepted", (taken for label, _, taken in found if label not in names))
    if "banana" in names:
        found = decisions(run, find_images(lone_fruit(reference, scratch / "lone")))
        yield percent(f"{run.name}: top-1 on lone fruit", (label == said for label, said, _ in found))


def learning(reference: Path, scratch: Path, bundle: Path, foods: Sequence[str]) -> Iterator[Row]:
    """One food at a time, from 20 photos."""
    names = load_bundle(bundle).manifest.names
    old = [photo for name in names for photo in grocery(reference, "dev", name)]
    yield right(f"{bundle.name} before learning", decisions(bundle, old), names)
    for food in foods:
        photos, learnt = scratch / f"only {food}", scratch / f"{bundle.name} and {food}"
        copied(grocery(reference, "train", food), photos / food, PHOTOS_TO_LEARN)
        seconds, result = cpu_s("learn", "--photos", photos, "--bundle", bundle, "-o", learnt)
        yield Row(f"{learnt.name}: learning, with {result['blocks_changed']} blocks changed", seconds, "CPU s")
        yield right(f"{learnt.name}, the new food", decisions(learnt, grocery(reference, "dev", food)), [food])
        yield right(f"{learnt.name}, the old foods", decisions(learnt, old), names)


def demo(reference: Path, scratch: Path) -> Iterator[Row]:
    """The figures of its model card, and those of lone fruit before and after it learns 20 photos of each."""
    names, data = load_bundle(BUNDLE_FOLDER).manifest.names, reference / "data"
    found = decisions(BUNDLE_FOLDER, find_images(data / "grocery/dev"))
    yield right("demo", found, names)
    yield percent("demo: other produce accepted", (taken for label, _, taken in found if label not in names))
    for folder in ("grocery/unknown/dev", "empty_scenes/dev"):
        yield percent(
            f"demo: {folder} accepted", (one[2] for one in decisions(BUNDLE_FOLDER, find_images(data / folder)))
        )
    for folder in sorted(lone_fruit(reference, scratch / "lone").iterdir()):
        photos, taught, learnt = find_images(folder), scratch / f"lone {folder.name}", scratch / f"demo {folder.name}"
        copied(photos, taught / folder.name, PHOTOS_TO_LEARN)
        run_host("learn", "--photos", taught, "-o", learnt)
        rest = [photo for photo in photos if not (taught / folder.name / photo.name).exists()]
        for state, bundle in (("before", BUNDLE_FOLDER), ("after", learnt)):
            yield right(f"demo, lone {folder.name} {state} learning", decisions(bundle, rest), names)


def measure(reference: Path, scratch: Path) -> Iterator[Row]:
    for names in CLASS_SETS:
        yield from six_classes(reference, scratch, names)
    yield from learning(reference, scratch, scratch / CLASS_SETS[0][0], NEW_FOODS)
    yield from learning(reference, scratch, BUNDLE_FOLDER, NEW_TO_THE_DEMO)
    yield from demo(reference, scratch)
    yield from trained(reference, reference / "data/grocery", scratch / "all 34")
    yield from trained(reference, reference / "data/fruit_voc", scratch / "detector")
