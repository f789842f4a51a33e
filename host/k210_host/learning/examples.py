"""From pictures to lessons: which item each shows, how the namer sees it, and which pictures teach nothing."""

import hashlib
import io
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from k210_host.base.arrays import Floats
from k210_host.base.cores import try_on_cores
from k210_host.base.errors import InputError
from k210_host.bundle.manifest import Label
from k210_host.bundle.store import Bundle
from k210_host.inference.items import BoxPx, crops_of, finder_of
from k210_host.inference.model import BoardModel
from k210_host.kmodel.simulator import Simulator
from k210_host.learning.head import unit
from k210_host.learning.head_files import embedding_model
from k210_host.learning.lessons import Lesson
from k210_host.vision.augment import views_of
from k210_host.vision.images import as_rgb, open_rgb
from k210_host.vision.looks import alike, look_of
from k210_host.vision.preprocess import Pixels

THUMBNAIL_PX = 64
_COPY = "a copy of another"
# Of 255: the level that the brightest hundredth of a picture must reach.
_LEAST_BRIGHTNESS = 40
_LEAST_GUESS_LIKENESS = 0.6
# A photo is odd if nothing else in a set of at least this many is so much as this like it.
_ENOUGH_TO_COMPARE, _ODD_LIKENESS = 8, 0.35


class Example(NamedTuple):
    label: str | Label | None
    """None for an item that is no known food."""
    picture: Image.Image | Path
    box: BoxPx | None = None
    """Where the item is, if the picture is the camera's window. Otherwise the finder says."""


class Taken(NamedTuple):
    lessons: dict[str, Lesson]
    files: list[Path]
    left_out: Counter[str]
    """How many pictures teach nothing, by the cause."""


class _Found(NamedTuple):
    lessons: dict[str, Lesson]
    is_sure: bool
    look: bytes


class Embedder:
    """The bundle's finder, and its namer as far as the embedding."""

    def __init__(self, bundle: Bundle) -> None:
        self._view, self._finder = BoardModel(bundle.manifest, {}), finder_of(bundle)
        self._namer = Simulator(embedding_model(bundle.kmodel_path.read_bytes()))

    def window(self, picture: Image.Image | Path) -> Pixels:
        photo = open_rgb(picture, at_least_px=4 * max(self._view.size)) if isinstance(picture, Path) else picture
        return self._view.pixels(as_rgb(photo))

    def items(self, window: Pixels, box: BoxPx | None = None) -> tuple[list[list[Pixels]], bool]:
        """The crops of each item, the largest first, and whether the finder is sure of them.

        A model without a finder is shown the whole window.
        """
        if self._finder is None:
            return [[window]], True
        boxes, is_sure = ([box], True) if box else self._finder.boxes_or_guess(window)
        side_px = self._finder.settings.crop_px
        largest_first = sorted(boxes, key=lambda one: -one[2] * one[3])
        return [crops_of(window, one, side_px, boxes) for one in largest_first], is_sure

    def crops(self, window: Pixels, box: BoxPx | None = None) -> list[Pixels]:
        """One for each item."""
        return [crops[0] for crops in self.items(window, box)[0]]

    def embedding(self, crop: Pixels) -> Floats:
        return self._namer.run(crop)[0].ravel()

    def lesson(self, crops: Sequence[Pixels]) -> tuple[str, Lesson]:
        """And its key. Both depend on the item's crops alone, so the same photo always gives the same lesson."""
        digest = hashlib.sha256(crops[0].tobytes()).digest()[:10]
        pictures, thumbnail = [Image.fromarray(crop.transpose(1, 2, 0)) for crop in crops], io.BytesIO()
        others = (view.transpose(2, 0, 1) for view in views_of(pictures, np.random.default_rng(list(digest))))
        embeddings, picture = np.stack([self.embedding(view) for view in (*crops, *others)]), pictures[0]
        picture.thumbnail((THUMBNAIL_PX, THUMBNAIL_PX))
        picture.save(thumbnail, "JPEG", quality=80)
        return digest.hex(), Lesson(len(embeddings), embeddings.astype("<f2").tobytes(), thumbnail.getvalue())


def take_lessons(embedder: Embedder, examples: Sequence[Example], is_food: bool) -> Taken:
    """Of one food, from the largest item in each picture. Where there is no food, every item is a lesson."""

    def lessons_in(example: Example) -> _Found:
        window = embedder.window(example.picture)
        if is_food and np.percentile(window.max(0), 99) < _LEAST_BRIGHTNESS:
            raise InputError("too dark")
        items, is_sure = embedder.items(window, example.box)
        look = look_of(Image.fromarray(window.transpose(1, 2, 0))) if is_food and not example.box else b""
        return _Found(dict(map(embedder.lesson, items[:1] if is_food else items)), is_sure, look)

    results, taken = list(try_on_cores(lessons_in, examples)), Taken({}, [], Counter())
    looks: dict[str, bytes] = {}
    sure = [one for found in results if isinstance(found, _Found) and found.is_sure for one in found.lessons.values()]
    for example, found in zip(examples, results, strict=True):
        if isinstance(found, InputError) or not (found.lessons and (not is_food or _shows_food(found, sure))):
            taken.left_out[str(found) if isinstance(found, InputError) else "no item in view"] += 1
            continue
        taken.left_out.update(_COPY for key in found.lessons if key in taken.lessons)
        taken.lessons.update(found.lessons)
        looks |= dict.fromkeys(found.lessons, found.look)
        if isinstance(example.picture, Path):
            taken.files.append(example.picture)
    _leave_out(taken, _copies({key: looks[key] for key in sorted(looks) if looks[key]}), _COPY)
    _leave_out(taken, _odd_ones(taken.lessons) if is_food else [], "unlike all the others")
    return taken


def _shows_food(found: _Found, sure: list[Lesson]) -> bool:
    """The finder also guesses at a bare table, so a guess must be like an item that it was sure of."""
    (lesson,) = found.lessons.values()
    return found.is_sure or any(other.vectors[0] @ lesson.vectors[0] >= _LEAST_GUESS_LIKENESS for other in sure)


def _leave_out(taken: Taken, keys: list[str], cause: str) -> None:
    for key in keys:
        del taken.lessons[key]
        taken.left_out[cause] += 1


def _copies(looks: dict[str, bytes]) -> list[str]:
    matches = alike([*looks.values()], [*looks.values()]) if looks else []
    return [key for at, (key, same) in enumerate(zip(looks, matches, strict=True)) if min(same, default=at) < at]


def _odd_ones(lessons: dict[str, Lesson]) -> list[str]:
    """Such as a photo in which the largest thing is a hand. A set that is mostly odd is just varied."""
    if len(lessons) < _ENOUGH_TO_COMPARE:
        return []
    photos = unit(np.stack([lesson.vectors.mean(0) for lesson in lessons.values()]))
    nearest = (photos @ photos.T - 2 * np.eye(len(photos))).max(1)
    odd = [key for key, likeness in zip(lessons, nearest, strict=True) if likeness < _ODD_LIKENESS]
    return odd if 4 * len(odd) <= len(lessons) else []
