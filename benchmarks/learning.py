"""`host learn` with default settings, on real photos that the demo never trained on. It takes three CPU minutes."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

import yaml

from benchmarks.harness import Row
from benchmarks.real_photos import FRUITS, answers, copied, host, inferred, loose, no_food, percent
from k210_host.demo import BUNDLE_FOLDER
from k210_host.vision.images import find_images, open_rgb
from k210_tools.pretrain.sources import tabletop_boxes

Foods = Mapping[str, Sequence[Path]]
PHOTOS = 20
GROCERIES = ("avocado", "carrots", "kiwi", "lemon", "mushroom", "onion", "pepper", "pineapple")
# An item's view is a square this many times its labelled box, so it holds some table and parts of its neighbours.
VIEW = 1.5
MOST_VIEWS_OF_A_FOOD = 40


def counter(data: Path, scratch: Path) -> Iterator[Row]:
    for fruit in FRUITS:
        bundle = taught({fruit: loose(data, "train", fruit)}, scratch / fruit)
        others = [photo for other in FRUITS if other != fruit for photo in loose(data, "dev", other)]
        own, foreign, things = answers(bundle, loose(data, "dev", fruit), others, no_food(data))
        yield percent(f"counter, {fruit} taught: right and accepted", (one == fruit for one in own))
        yield percent(f"counter, {fruit} taught: the other two under a wrong name", foreign)
        yield percent(f"counter, {fruit} taught: rubbish and hands accepted", things)


def taught(foods: Foods, scratch: Path) -> Path:
    for name, photos in foods.items():
        # A food that is refused stays untaught, and is scored like the rest.
        with suppress(RuntimeError):
            host("learn", name, "--photos", copied(photos, scratch / name, PHOTOS), "-o", scratch / "bundle")
    return scratch / "bundle"


def scored(case: str, bundle: Path, known: Foods, unknown: Sequence[Path]) -> Iterator[Row]:
    *said, strange = answers(bundle, *known.values(), unknown)
    pairs = [(name, answer) for name, own in zip(known, said, strict=True) for answer in own]
    yield percent(f"{case}: right", (name == answer for name, answer in pairs))
    yield percent(f"{case}: wrong", (answer not in (name, None) for name, answer in pairs))
    yield percent(f"{case}: unknown foods misnamed", strange)


def tabletop(data: Path, scratch: Path) -> Iterator[Row]:
    """Lone items of one series teach, and items of another series test. The demo trained on neither."""
    names = yaml.safe_load((data / "tabletop/data.yaml").read_text())["names"]
    lone, views, earlier = defaultdict(list), defaultdict(list), defaultdict(list)
    for photo in find_images(data / "tabletop"):
        boxes = tabletop_boxes(photo)
        if re.search("IMG_0[34]", photo.name):
            lone[names[boxes[0][0]]] += [photo] * (len(boxes) == 1)
            continue
        for number, (kind, box) in enumerate(boxes):
            (views if re.search("IMG_(69|70)", photo.name) else earlier)[names[kind]].append((photo, number, box))
    lone = {name: lone[name] for name in sorted(views) if len(lone[name]) >= 3}
    shown = {name: _views(views[name], scratch / "views") for name in lone}
    strange = [name for name in earlier if name not in views and "milk" not in name]
    unknown = [photo for name in strange for photo in _views(earlier[name], scratch / "views")]
    case, bundle = f"tabletop, {len(lone)} foods taught", taught(lone, scratch / "all")
    yield from scored(case, bundle, shown, unknown)
    # The neighbours in a view are named too, and are often cut off by its edge.
    there = {photo.stem: {names[kind] for kind, _ in tabletop_boxes(photo)} for photo in find_images(data / "tabletop")}
    named = [
        (item["label"], there[Path(view["image"]).stem.rpartition("-")[0]])
        for view in inferred(bundle, [*chain(*shown.values()), *unknown])
        for item in view["items"]
    ]
    yield percent(f"{case}: boxes named as a food that is absent", (name and name not in own for name, own in named))
    for half in (0, 1):
        known = {name: lone[name] for name in list(lone)[half::2]}
        rest = [photo for name in shown if name not in known for photo in shown[name]]
        bundle = taught(known, scratch / f"half {half}")
        yield from scored(f"tabletop, only {', '.join(known)}", bundle, {name: shown[name] for name in known}, rest)


def _views(items: list[tuple[Path, int, tuple[float, float, float, float]]], folder: Path) -> list[Path]:
    folder.mkdir(exist_ok=True)
    paths = []
    for path, number, (left, top, right, bottom) in items[:: -(-len(items) // MOST_VIEWS_OF_A_FOOD)]:
        photo, side = open_rgb(path), min(1, VIEW * max(right - left, bottom - top))
        x, y = (min(1 - side, max(0, (one + other - side) / 2)) for one, other in ((left, right), (top, bottom)))
        across, down = (
            round(224 * (middle - edge) / side) for middle, edge in (((left + right) / 2, x), ((top + bottom) / 2, y))
        )
        paths.append(folder / f"{path.stem}-{number}@{across},{down}.png")
        region = x * photo.width, y * photo.height, (x + side) * photo.width, (y + side) * photo.height
        photo.resize((224, 224), box=region).save(paths[-1])
    return paths


def groceries(data: Path, scratch: Path) -> Iterator[Row]:
    """Other specimens, in other shops. The demo trained on these kinds, though not on the photos that test."""
    train, dev = (
        {name: find_images(data / "grocery" / split / name) for name in GROCERIES} for split in ("train", "dev")
    )
    unknown = [photo for photo in find_images(data / "grocery/dev") if photo.parent.name not in GROCERIES]
    yield from scored("grocery, 8 foods taught", taught(train, scratch / "grocery"), dev, unknown[::2])


def hundred_foods(data: Path, scratch: Path) -> tuple[Path, float]:
    """A bundle that has learnt 100 foods, and the CPU seconds that the last one took."""
    kinds = [*sorted((data / "grocery/train").iterdir()), *sorted((data / "fruits360/train").iterdir())]
    for number, kind in enumerate(kinds[:99]):
        copied(find_images(kind), scratch / "photos" / f"{number} {kind.name}", PHOTOS)
    host("learn", "--photos", scratch / "photos", "-o", scratch / "bundle")
    last = copied(loose(data, "train", "orange"), scratch / "last", PHOTOS)
    return scratch / "bundle", host("learn", "orange", "--photos", last, "-o", scratch / "bundle")[1]


def demo(data: Path) -> Iterator[Row]:
    fruit = [loose(data, "dev", name) for name in FRUITS]
    surfaces = [*find_images(data / "counter_empty"), *find_images(data / "empty_scenes/dev")]
    *said, things, bare = answers(BUNDLE_FOLDER, *fruit, no_food(data), surfaces)
    for name, own in zip(FRUITS, said, strict=True):
        yield percent(f"the demo untaught, counter {name}: right and accepted", (one == name for one in own))
        yield percent(f"the demo untaught, counter {name}: wrong", (one not in (name, None) for one in own))
    yield percent("the demo untaught: rubbish and hands accepted", things)
    yield percent("the demo untaught: bare surfaces and rooms accepted", bare)


def measure(reference: Path, scratch: Path) -> Iterator[Row]:
    for part in (counter, tabletop, groceries):
        yield from part(reference / "data", scratch)
    yield from demo(reference / "data")
    yield Row("learning the hundredth food", hundred_foods(reference / "data", scratch / "hundred")[1], "CPU s")
