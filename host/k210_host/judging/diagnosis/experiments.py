"""Running a model on changed pictures, to find the change that brings its answers right."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from msgspec.structs import replace
from PIL import Image

from k210_firmware.k210_rule import TOP
from k210_host.base.arrays import Floats
from k210_host.base.cores import map_on_cores
from k210_host.bundle.counting import Counting
from k210_host.bundle.manifest import Manifest
from k210_host.bundle.store import Bundle
from k210_host.inference.decision import Prediction, decide, ranking
from k210_host.inference.items import ItemFinder, finder_of, main_scores, with_finder
from k210_host.inference.loading import bundle_model
from k210_host.inference.model import Model, Network, Precision, Size
from k210_host.judging.diagnosis.answers import Answer
from k210_host.judging.diagnosis.changes import NO_CHANGE, Change, as_bytes
from k210_host.vision.boxes import Detections
from k210_host.vision.images import open_rgb
from k210_host.vision.preprocess import Pixels

T = TypeVar("T")

SCORE_FLOOR = 0.01
_FAINTEST_BOX = 0.1
_WORKING_SIDE_PX = 640
_FIRST_TRIED = 6
_FINALISTS = 3
_LEAST_MENDED = 0.4
"""Of the wrong pictures."""
_LEAST_MENDED_OF_A_SCENE = 0.65
_LEAST_RISE = 0.15
"""In the right label's score, for each picture that comes right."""
_SURE_SIGMAS = 2.4
"""By the sign test, luck alone gives this lead less than one time in a hundred."""
_TIE = 0.9


class Example(NamedTuple):
    path: Path
    truth: frozenset[str]
    """The labels that are right. With none, nothing may be accepted."""


class Mend(NamedTuple):
    change: Change
    before: int
    after: int
    total: int
    score: float
    """The mean score of the right label."""


def spread(items: Sequence[T], most: int) -> list[T]:
    count = min(len(items), most)
    return [items[step * len(items) // count] for step in range(count)]


def is_sure(gained: int, lost: int) -> bool:
    return gained - lost >= _SURE_SIGMAS * math.sqrt(max(gained + lost, 1))


def answer_of(prediction: Prediction, manifest: Manifest) -> Answer:
    """A detector's boxes are in fractions of the picture."""
    names, background, accepted = manifest.labels, manifest.background_id, decide(prediction, manifest).accepted
    if isinstance(prediction, Detections):
        rows, best = np.argsort(-prediction.scores), dict[str, float]()
        for row in rows:
            best.setdefault(names[prediction.class_ids[row]].en, float(prediction.scores[row]))
        if not accepted and max(best.values(), default=0) < _FAINTEST_BOX:
            return Answer(False, list(best.items())[:TOP], nothing=True)
        corners = prediction.corners_px[rows[0]]
        return Answer(accepted, list(best.items())[:TOP], side=float((corners[2:] - corners[:2]).max()))
    if not np.isfinite(prediction).all():
        return Answer(False, ())
    if manifest.finder and not prediction.any():
        return Answer(False, (), nothing=True)
    ids = ranking(prediction, TOP)
    foods = [(names[one].en, float(prediction[one])) for one in ids if one != background]
    return Answer(accepted, foods, nothing=ids[0] == background)


def prediction_of(model: Model, network: Network, output: Floats, size: Size = (1, 1)) -> Prediction:
    """Probabilities, or every box over the score floor as fractions of the picture."""
    if model.manifest.detection is None:
        return network.probabilities(output)
    return model.detections(output, size, min(SCORE_FLOOR, model.manifest.thresholds.score)).rescaled(size, (1, 1))


def without_finder(bundle: Bundle) -> Bundle:
    """The namer alone, as a classifier of crops."""
    manifest, (width, height) = bundle.manifest, bundle.manifest.model_size
    contract = replace(manifest.input, width=width, height=height)
    return bundle._replace(manifest=replace(manifest, finder=None, input=contract, counting=Counting()))


class Bench:
    """A model, and pictures that are read once."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.picture = cache(_working_copy)
        uncropped = replace(model.manifest, input=replace(model.manifest.input, crop_ratio=1.0))
        self._uncropped = dataclasses.replace(model, manifest=uncropped)
        self._answers: dict[tuple[Precision, Path, str], Answer] = {}

    def answers(self, precision: Precision, paths: Iterable[Path], change: Change = NO_CHANGE) -> list[Answer]:
        keys = [(precision, path, change.text) for path in paths]
        new = [key for key in keys if key not in self._answers]
        found = map_on_cores(lambda key: self._answer(precision, self.picture(key[1]), change), new) if new else ()
        self._answers.update(zip(new, found, strict=True))
        return [self._answers[key] for key in keys]

    def _answer(self, precision: Precision, picture: Image.Image, change: Change) -> Answer:
        model = self._uncropped if change.uncropped else self.model
        picture = change.picture(picture)
        network, pixels = model.networks[precision], model.pixels(picture)

        def changed(values: Pixels) -> Pixels:
            return np.ascontiguousarray(
                as_bytes(change.pixels(values)) if precision == "int8" else change.pixels(values)
            )

        if network.items is None:
            return answer_of(prediction_of(model, network, network.run(changed(pixels)), picture.size), model.manifest)
        # A range is the namer's own, and whatever else is wrong with a picture, the finder sees too.
        if change.cause == "range" and model.bundle:
            namer = self._namers[precision]
            network = with_finder(namer._replace(run=lambda crop: namer.run(changed(crop))), model.bundle, self._finder)
        else:
            pixels = np.ascontiguousarray(as_bytes(change.pixels(pixels)))
        assert network.items
        items = network.items(pixels)
        answer = answer_of(main_scores(items, len(model.manifest.labels)), model.manifest)
        return answer._replace(side=max(items[0].box[2:]) / max(model.size)) if items else answer

    @cached_property
    def _namers(self) -> dict[Precision, Network]:
        assert self.model.bundle
        return bundle_model(without_finder(self.model.bundle), list(self.model.networks)).networks

    @cached_property
    def _finder(self) -> ItemFinder | None:
        return finder_of(self.model.bundle) if self.model.bundle else None

    def mends(
        self,
        precision: Precision,
        scored: Sequence[tuple[Example, Answer]],
        changes: Iterable[Change],
        threshold: float,
        must_be_sure: bool,
    ) -> list[Mend]:
        """The change that does most good, then those of other causes that do about as much. The earlier wins a tie."""
        wrong = [example for example, answer in scored if not answer.names(example.truth, threshold)]
        right = [example for example, answer in scored if answer.names(example.truth, threshold)]
        if not wrong or (must_be_sure and not is_sure(len(wrong), 0)):
            return []

        def tried(change: Change, examples: Sequence[Example]) -> tuple[int, float]:
            pairs = list(zip(examples, self.answers(precision, (one.path for one in examples), change), strict=True))
            named = sum(answer.names(one.truth, threshold) for one, answer in pairs)
            return named, sum(answer.score_of(one.truth) for one, answer in pairs)

        # Most changes mend so few of the first pictures that the rest need not be run.
        first, changes = spread(wrong, _FIRST_TRIED), list(changes)
        promise = {change.text: tried(change, first) for change in changes}
        hopeful = [change for change in changes if 3 * promise[change.text][0] >= len(first)]
        finalists = sorted(hopeful, key=lambda change: -promise[change.text][1])[:_FINALISTS]
        found, before = [], tried(NO_CHANGE, wrong)[1]
        # The frames of one scene are nearly one picture, which some change may well tip over by luck.
        least_mended = _LEAST_MENDED if len({example.truth for example, _ in scored}) > 1 else _LEAST_MENDED_OF_A_SCENE
        for change in (change for change in changes if change in finalists):
            gained, score = tried(change, wrong)
            if gained < least_mended * len(wrong) or score - before < _LEAST_RISE * gained:
                continue
            kept, more = tried(change, right)
            lost = len(right) - kept
            helps = is_sure(gained, lost) if must_be_sure else gained - lost >= max(min(2, len(scored)), gained / 2)
            if helps and not self._says_it_of_anything(precision, change, wrong):
                found.append(Mend(change, len(right), gained + kept, len(scored), (score + more) / len(scored)))
        best = max((mend.score for mend in found), default=0)
        by_cause: dict[str, Mend] = {}
        for mend in found:
            earlier = by_cause.get(mend.change.cause)
            if mend.score >= _TIE * best and (earlier is None or mend.score > earlier.score):
                by_cause[mend.change.cause] = mend
        return list(by_cause.values())

    def gap(self, precision: Precision, theirs: Sequence[tuple[Example, Answer]], change: Change = NO_CHANGE) -> float:
        """How far our scores are from those that another ranked, summed over a picture's classes."""
        some = spread(theirs, _FIRST_TRIED)
        pairs = zip(some, self.answers(precision, (example.path for example, _ in some), change), strict=True)
        gaps = (abs(score - ours.score_of({label})) for (_, was), ours in pairs for label, score in was.ranking)
        return sum(gaps) / len(some)

    def _says_it_of_anything(self, precision: Precision, change: Change, wrong: Sequence[Example]) -> bool:
        """A wrecked input gives one class for any picture, which looks like a mend if that class is the one wanted."""
        if change.cause not in ("layout", "range") or len({example.truth for example in wrong}) > 1:
            return False
        controls = _without_the_item(self.picture(wrong[0].path))
        said = [self._answer(precision, one, change).label in wrong[0].truth for one in controls]
        return 2 * sum(said) >= len(said)


def _without_the_item(picture: Image.Image) -> Iterator[Image.Image]:
    """The picture cut into tiles and shuffled, in other colours. It keeps its texture, and shows no food."""
    tiles = np.asarray(picture.resize((224, 224))).reshape(8, 28, 8, 28, 3).swapaxes(1, 2).reshape(64, 28, 28, 3)
    for seed, colours in enumerate(([1, 2, 0], [2, 0, 1], [1, 0, 2], [0, 2, 1])):
        shuffled = np.random.default_rng(seed).permutation(tiles)[..., colours]
        yield Image.fromarray(shuffled.reshape(8, 8, 28, 28, 3).swapaxes(1, 2).reshape(224, 224, 3))


def _working_copy(path: Path) -> Image.Image:
    picture = open_rgb(path, at_least_px=_WORKING_SIDE_PX)
    picture.thumbnail((2 * _WORKING_SIDE_PX, _WORKING_SIDE_PX))
    return picture
