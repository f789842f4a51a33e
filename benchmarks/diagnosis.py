"""How often the diagnosis names a planted cause first, and whether it names one on a healthy run.

Each run is a real `host eval`, or a real `host accept` on a virtual board. A plant counts only if it does harm: if it
fails a scene that passed, or takes a fifth of the photos from right to wrong. A confusion is between two of a model's
own foods, shown under their right names. The diagnosis was tuned on the train splits, and the figures are from dev.
"""

import json
import shutil
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from click.testing import CliRunner
from msgspec.structs import replace
from PIL import Image, ImageFilter

from benchmarks.harness import Row
from k210_host.bundle.store import load_bundle, update_manifest
from k210_host.commands.main import cli
from k210_host.demo import BUNDLE_FOLDER
from k210_host.vision.images import open_rgb
from k210_host.vision.preprocess import centre_crop_box

SIDE_PX = 224
PHOTOS_A_CLASS = 8
HARM = 0.2
LOOKALIKES = (("orange", "satsumas"), ("peach", "nectarine"), ("orange", "red-grapefruit"), ("lemon", "lime"))
Spoil = Callable[[Image.Image], Image.Image]
_numbers = count()


class Subject(NamedTuple):
    name: str
    bundle: Path
    photos: dict[str, list[Path]]
    lookalikes: Sequence[tuple[Path, dict[str, list[Path]]]]
    """Each is a bundle, and photos of two of its foods."""
    high_threshold: float
    strange: dict[str, list[Path]]
    """Real photos of its foods, of a kind that it did not learn from."""


class Run(NamedTuple):
    subject: str
    what: str
    planted: str | None
    named: str | None
    evidence: str


def host(*words: object) -> dict[str, Any]:
    result = CliRunner().invoke(cli, [*map(str, words), "--json"], catch_exceptions=False)
    if result.exit_code == 2:
        raise RuntimeError(result.output)
    return dict(json.loads(result.stdout))


def _dark(picture: Image.Image) -> Image.Image:
    noise = np.random.default_rng(0).normal(0, 1.5, (SIDE_PX, SIDE_PX, 3))
    return Image.fromarray((np.asarray(picture) * 0.09 + noise).clip(0, 255).astype(np.uint8))


def _small(picture: Image.Image) -> Image.Image:
    table = Image.new(
        "RGB", picture.size, picture.getpixel((0, 0)) if np.median(np.asarray(picture)) > 230 else (190, 185, 175)
    )
    table.paste(picture.resize((30, 30), Image.Resampling.LANCZOS), (120, 80))
    return table


def _interleaved(picture: Image.Image) -> Image.Image:
    return Image.fromarray(np.asarray(picture).reshape(3, SIDE_PX, SIDE_PX).transpose(1, 2, 0))


SPOILS: dict[str, tuple[str, Spoil]] = {
    "red and blue swapped": ("bgr", lambda picture: Image.merge("RGB", picture.split()[::-1])),
    "interleaved pixels": ("layout", _interleaved),
    "a tenth of the light": ("dark", _dark),
    "out of focus": ("blurred", lambda picture: picture.filter(ImageFilter.GaussianBlur(7))),
    "far away": ("small", _small),
    "upside down": ("upside_down", lambda picture: picture.rotate(180)),
    "a camera without colour": ("unfamiliar", lambda picture: picture.convert("L").convert("RGB")),
}


def staged(photos: dict[str, list[Path]], spoil: Spoil = lambda picture: picture) -> Path:
    """A folder for each label, of camera-sized pictures."""
    root = Path(f"photos{next(_numbers)}")
    for label, paths in photos.items():
        (root / label).mkdir(parents=True)
        for index, path in enumerate(paths):
            photo = open_rgb(path)
            window = photo.resize((SIDE_PX, SIDE_PX), Image.Resampling.BILINEAR, centre_crop_box(photo.size, 1, 1))
            spoil(window).save(root / label / f"{index}.png", compress_level=0)
    return root


def changed(bundle: Path, threshold: float | None = None, order: Callable[[list[Any]], list[Any]] = list) -> Path:
    copy = load_bundle(Path(shutil.copytree(bundle, f"bundle{next(_numbers)}")))
    thresholds = replace(copy.manifest.thresholds, score=threshold or copy.manifest.thresholds.score)
    return update_manifest(copy, thresholds=thresholds, labels=tuple(order(list(copy.manifest.labels)))).folder


def _swapping(first: str, second: str) -> Callable[[list[Any]], list[Any]]:
    def order(labels: list[Any]) -> list[Any]:
        by_name = {label.en: label for label in labels}
        return [by_name[{first: second, second: first}.get(label.en, label.en)] for label in labels]

    return order


def _run(subject: Subject, what: str, planted: str | None, result: dict[str, Any]) -> Run:
    found = result["diagnosis"] or {}
    return Run(subject.name, what, planted, found.get("cause"), found.get("evidence", ""))


def _first(subject: Subject, start: int = 0, step: int = 1, each: int = PHOTOS_A_CLASS) -> dict[str, list[Path]]:
    return {label: paths[start::step][:each] for label, paths in subject.photos.items()}


def eval_runs(subject: Subject, faulty: Sequence[tuple[str, str, Path]]) -> Iterator[Run]:
    photos = _first(subject)
    sound, bundle = staged(photos), subject.bundle

    def shares(result: dict[str, Any]) -> tuple[float, float]:
        return result["operating_point"]["right_accepted"], result["fp32_top1"] or 0

    before = shares(host("eval", bundle, sound))
    plants: list[tuple[str, str, tuple[object, ...]]] = [
        *((what, cause, (bundle, staged(photos, spoil))) for what, (cause, spoil) in SPOILS.items()),
        *((what, cause, (other, sound)) for what, cause, other in faulty),
        ("two labels swapped", "label_order", (changed(bundle, order=_swapping("apple", "banana")), sound)),
        ("labels moved by one", "label_order", (changed(bundle, order=lambda old: old[1:] + old[:1]), sound)),
        ("a high threshold", "threshold", (bundle, sound, "--threshold", subject.high_threshold)),
        ("photos of another kind", "unfamiliar", (bundle, staged(subject.strange))),
    ]
    if load_bundle(bundle).onnx_path:
        for mean, std in ((0, 1), (0, 1 / 255), ("0.485,0.456,0.406", "0.229,0.224,0.225")):
            plants.append((f"mean {mean}, std {std}", "range", (bundle, sound, "--mean", mean, "--std", std)))
    for what, cause, words in plants:
        result = host("eval", *words)
        if max(np.subtract(before, shares(result))) >= HARM:
            yield _run(subject, f"eval, {what}", cause, result)


def healthy_runs(subject: Subject) -> Iterator[Run]:
    """Sets of every size. One on which the model gets under 60% is not healthy, whatever the reason."""
    for start, step, each in ((0, 1, 8), (1, 2, 3), (0, 2, 5), (2, 3, 4), (1, 3, 6), (0, 3, 2), (0, 1, 20), (3, 4, 4)):
        result = host("eval", subject.bundle, staged(_first(subject, start, step, each)))
        if result["operating_point"]["right_accepted"] >= 0.6:
            yield _run(subject, f"eval, {each} photos a class", None, result)


def flashed(bundle: Path) -> tuple[Path, str]:
    host("flash", bundle, "--port", port := f"sim:board{next(_numbers)}")
    return bundle, f"{port}?noise=2"


def accepted(bundle: Path, folder: Path) -> dict[str, str | None]:
    results = host("infer", bundle, *sorted(folder.glob("*/*")))["images"]
    return {"/".join(Path(one["image"]).parts[-2:]): one["accepted"] for one in results}


def _accept(
    subject: Subject, what: str, cause: str, board: tuple[Path, str], scene: str, camera: Path
) -> Iterator[Run]:
    result = host("accept", "--scene", scene, "--port", board[1], "--camera", camera, "--frames", 10)
    if not result["passed"]:
        yield _run(subject, f"accept {scene}, {what}", cause, result)


def confusion_runs(subject: Subject) -> Iterator[Run]:
    """`eval` counts if a fifth of the two foods' photos get the other's name. `accept` is shown the first that does."""
    for bundle, photos in subject.lookalikes:
        (first, second), folder = photos, staged(photos)
        what, other = f"{first} and {second} in {bundle}", {first: second, second: first}
        named = accepted(bundle, folder)
        mixed_up = [name for name, label in named.items() if label == other[name.partition("/")[0]]]
        if len(mixed_up) >= HARM * len(named):
            yield _run(subject, f"eval, {what}", "confusion", host("eval", bundle, staged(_first(subject) | photos)))
        for name in mixed_up[:1]:
            yield from _accept(subject, what, "confusion", flashed(bundle), name.partition("/")[0], folder / name)


def accept_runs(subject: Subject, faulty: Sequence[tuple[str, str, Path]], empty: Path) -> Iterator[Run]:
    """One still item, as in front of a real camera: the first photo that the model knows until the fault is planted."""
    accept = partial(_accept, subject)
    photos = _first(subject, each=4)
    sound, board = staged(photos), flashed(subject.bundle)
    known = [name for name, label in accepted(subject.bundle, sound).items() if label == name.partition("/")[0]]
    known.sort(key=lambda name: name.partition("/")[::-1])

    def first_lost(what: str, cause: str, on: tuple[Path, str], folder: Path, skip: int = 0) -> Iterator[Run]:
        now = accepted(on[0], folder)
        lost = [name for name in known if now[name] != name.partition("/")[0]]
        for name in lost[skip % max(1, len(lost)) :][:1]:
            yield from accept(what, cause, on, name.partition("/")[0], folder / name)

    for number, (what, (cause, spoil)) in enumerate(SPOILS.items()):
        if cause != "layout":  # A real camera's picture is in order, and only the model reads it wrongly.
            yield from first_lost(what, cause, board, staged(photos, spoil), number)
    swapped = changed(subject.bundle, order=_swapping("apple", "banana"))
    strict = changed(subject.bundle, subject.high_threshold)
    for what, cause, bundle in [
        *faulty,
        ("two labels swapped", "label_order", swapped),
        ("a high threshold", "threshold", strict),
    ]:
        yield from first_lost(what, cause, flashed(bundle), sound)
    yield from accept("photos of another kind", "unfamiliar", board, "banana", staged(subject.strange) / "banana")
    rooms = staged({"rooms": sorted(empty.iterdir())[:20]})
    for name, taken_for in accepted(subject.bundle, rooms).items():
        if taken_for:
            (rooms / name).unlink()
    yield from accept("a low threshold", "threshold", flashed(changed(subject.bundle, 0.1)), "empty", rooms)
    for name, fault in zip(known, ("bgr", "layout", "range", "non-finite"), strict=False):
        broken = board[0], f"{board[1]}&fault={fault}"
        yield from accept(f"a board with the fault {fault}", "board", broken, name.partition("/")[0], sound / name)


def subjects(reference: Path, split: str) -> Iterator[tuple[Subject, list[tuple[str, str, Path]]]]:
    """Each model, with the kmodels that were wrongly compiled from it."""
    data, grocery, fruit = (
        reference / "data",
        reference / "models/grocery_mobilenet",
        reference / "models/public/fruit3",
    )

    def heaps(*names: str) -> dict[str, list[Path]]:
        return {name: sorted((data / "grocery" / split / name).glob("*.jpg"))[::-1] for name in names}

    counter = {
        name: sorted((data / "counter" / split / name).glob("*_bag_*"))[::3][:PHOTOS_A_CLASS]
        for name in ("apple", "banana", "orange")
    }
    labels, usual = ("--labels", grocery / "labels.txt"), ("--mean", 0.5, "--std", 0.5)
    host("bundle", grocery / "nncase.v3.kmodel", *labels, "--onnx", grocery / "model.onnx", *usual, "-o", "grocery")
    photos = heaps("apple", "banana", "pepper", "tomato")
    calibration = {name: sorted((data / "grocery/train" / name).glob("*.jpg"))[:3] for name in photos}
    faulty = []
    for what, cause, spoil, options in (
        ("compiled for BGR", "bgr", lambda picture: picture, (*usual, "--bgr")),
        ("compiled with mean 0 and std 1/255", "range", lambda picture: picture, ("--mean", 0, "--std", 1 / 255)),
        (
            "calibrated on blank photos",
            "quantisation",
            lambda picture: picture.point(lambda level: 120 + level // 24),
            usual,
        ),
    ):
        output, folder = Path(f"compiled-{cause}"), staged(calibration, spoil)
        host(
            "compile",
            grocery / "model.onnx",
            *labels,
            *options,
            "--calibration",
            folder,
            "--skip-range-check",
            "-o",
            output,
        )
        faulty.append((what, cause, output))
    pairs = [{name: paths[: 2 * PHOTOS_A_CLASS] for name, paths in heaps(*pair).items()} for pair in LOOKALIKES]
    yield (
        Subject("grocery", Path("grocery"), photos, [(Path("grocery"), two) for two in pairs], 0.9995, counter),
        faulty,
    )

    host(
        "bundle",
        fruit / "yolov2.kmodel",
        "--labels",
        fruit / "classes.txt",
        "--anchors",
        fruit / "anchors.txt",
        "-o",
        "fruit3",
    )
    lone = {name: sorted((data / "fruit_voc" / split).glob(f"{name}_*.jpg")) for name in ("apple", "banana", "orange")}
    round_ones = {name: lone[name] for name in ("apple", "orange")}
    yield Subject("fruit3", Path("fruit3"), lone, [(Path("fruit3"), round_ones)], 0.85, counter), []

    shutil.copytree(BUNDLE_FOLDER, "demo")
    taught = []
    for two, misfiled in product(pairs, (0, 3)):
        # `heaps` begins at the other end, so no taught photo is shown again.
        lessons = {
            name: sorted((data / "grocery/train" / name).glob("*.jpg"))[:PHOTOS_A_CLASS] for name in photos | two
        }
        first, second = (lessons[name] for name in two)
        first[:misfiled], second[:misfiled] = second[:misfiled], first[:misfiled]
        taught.append((Path(f"taught{next(_numbers)}-{misfiled}-misfiled"), two))
        host("learn", "--photos", staged(lessons), "-o", taught[-1][0])
    yield Subject("demo", Path("demo"), photos, taught, 0.999, counter), []


def runs(reference: Path, split: str, only: Sequence[str] = ()) -> Iterator[Run]:
    for subject, faulty in subjects(reference, split):
        if subject.name in (only or [subject.name]):
            yield from healthy_runs(subject)
            yield from eval_runs(subject, faulty)
            yield from confusion_runs(subject)
            yield from accept_runs(subject, faulty, reference / "data/empty_scenes" / split)


def measure(reference: Path, scratch: Path, split: str = "dev", only: Sequence[str] = ()) -> Iterator[Row]:
    planted, right, healthy, claimed = Counter[str](), Counter[str](), 0, 0
    for run in runs(reference, split, only):
        if run.named != run.planted:
            print(f"{run.subject}, {run.what}: {run.named}, not {run.planted}. {run.evidence}", file=sys.stderr)
        if run.planted is None:
            healthy, claimed = healthy + 1, claimed + (run.named is not None)
            continue
        planted.update([run.planted, run.subject, "all"])
        right.update([run.planted, run.subject, "all"] * (run.named == run.planted))
    for name in sorted(planted, key=lambda name: (name == "all", name)):
        yield Row(f"the right cause comes first: {name}", right[name], f"of {planted[name]}")
    yield Row("a cause is claimed on a healthy run", claimed, f"of {healthy}")
