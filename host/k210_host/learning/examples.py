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
from k210_host.inference.items import BoxPx, cropped, finder_of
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


class Embedder:
    """The bundle's finder, and its namer as far as the embedding."""

    def __init__(self, bundle: Bundle) -> None:
        self._view, self._finder = BoardModel(bundle.manifest, {}), finder_of(bundle)
        self._namer = Simulator(embedding_model(bundle.kmodel_path.read_bytes()))

    def window(self, picture: Image.Image | Path) -> Pixels:
        photo = open_rgb(picture, at_least_px=4 * max(self._view.size)) if isinstance(picture, Path) else picture
        return self._view.pixels(as_rgb(photo))

    def crops(self, window: Pixels, box: BoxPx | None = None) -> list[Pixels]:
        """The largest item first. A model without a finder is shown the whole window."""
        if self._finder is None:
            return [window]
        boxes = [box] if box else sorted(self._finder.boxes(window), key=lambda one: -one[2] * one[3])
        return [cropped(window, one, self._finder.settings.crop_px) for one in boxes]

    def embedding(self, crop: Pixels) -> Floats:
        return self._namer.run(crop)[0].ravel()

    def lesson(self, crop: Pixels) -> tuple[str, Lesson]:
        """And its key. Both depend on the crop alone, so the same photo always gives the same lesson."""
        digest = hashlib.sha256(crop.tobytes()).digest()[:10]
        picture, thumbnail = Image.fromarray(crop.transpose(1, 2, 0)), io.BytesIO()
        others = (view.transpose(2, 0, 1) for view in views_of(picture, np.random.default_rng(list(digest))))
        embeddings = np.stack([self.embedding(view) for view in (crop, *others)])
        picture.thumbnail((THUMBNAIL_PX, THUMBNAIL_PX))
        picture.save(thumbnail, "JPEG", quality=80)
        return digest.hex(), Lesson(len(embeddings), embeddings.astype("<f2").tobytes(), thumbnail.getvalue())


def take_lessons(embedder: Embedder, examples: Sequence[Example], is_food: bool) -> Taken:
    """Of one food, from the largest item in each picture. Where there is no food, every item is a lesson."""

    def lessons_in(example: Example) -> list[tuple[str, Lesson, bytes]]:
        window = embedder.window(example.picture)
        if is_food and np.percentile(window.max(0), 99) < _LEAST_BRIGHTNESS:
            raise InputError("too dark")
        crops = embedder.crops(window, example.box)
        if not crops:
            raise InputError("no item in view")
        look = look_of(Image.fromarray(window.transpose(1, 2, 0))) if is_food and not example.box else b""
        return [(*embedder.lesson(crop), look) for crop in (crops[:1] if is_food else crops)]

    taken, looks = Taken({}, [], Counter()), {}
    for example, found in zip(examples, try_on_cores(lessons_in, examples), strict=True):
        if isinstance(found, InputError):
            taken.left_out[str(found)] += 1
            continue
        for key, lesson, look in found:
            taken.left_out.update([_COPY] * (key in taken.lessons))
            taken.lessons[key], looks[key] = lesson, look
        if isinstance(example.picture, Path):
            taken.files.append(example.picture)
    _leave_out(taken, _copies({key: looks[key] for key in sorted(looks) if looks[key]}), _COPY)
    _leave_out(taken, _odd_ones(taken.lessons) if is_food else [], "unlike all the others")
    return taken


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
