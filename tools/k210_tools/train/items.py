"""The items in a classifier's training photos, and the lessons that are taken from them."""

from collections.abc import Sequence
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from PIL import Image

from k210_firmware.k210_items import crop_region
from k210_host.base.arrays import Floats
from k210_host.base.cores import map_on_cores
from k210_host.bundle.manifest import Thresholds
from k210_host.bundle.store import FINDER_NAME, Bundle, load_bundle, write_bundle
from k210_host.demo import BUNDLE_FOLDER
from k210_host.inference.items import BoxPx, cropped, crops_of, finder_of
from k210_host.learning.examples import Embedder
from k210_host.learning.fitting import fit_head
from k210_host.learning.head import NO_OWNER, THRESHOLD, unit
from k210_host.learning.head_files import kmodel_with, onnx_with
from k210_host.learning.lessons import Lessons, Start, State, lessons_of
from k210_host.learning.names import means_unknown
from k210_host.vision.augment import spread
from k210_host.vision.preprocess import Pixels, centre_crop_box, preprocess
from k210_tools.data.dataset import Sample
from k210_tools.networks.classifiers import EMBEDDING_SIZE
from k210_tools.train.pictures import PhotoCache
from k210_tools.train.surfaces import any_surface, without_food

MOST_LESSONS_OF_A_CLASS = 150
# Photos of foods nearly all show an item. Fewer than this share means classes of another kind, such as gestures.
LEAST_SHARE_WITH_ITEMS = 0.75
_FILLS_WINDOW = 0.8
# A box is no piece of its photo's food if its likeness to that food is this far under that of the photo's best box.
_STRAY_GAP = 0.3
_PHOTOS_OF_A_MEAN = 40
_LOOSE_CHANCE, _MOST_GROWTH = 0.35, 1.5
_BARE_TRIES, _BARE_SIDES, _NO_FOOD_LESSONS = 6, (0.15, 0.45), 64


class TrainingItems:
    """Without a finder, each photo is one item."""

    def __init__(
        self,
        samples: Sequence[Sample],
        class_ids: np.ndarray,
        background_id: int | None,
        size: tuple[int, int],
        wants_finder: bool,
    ) -> None:
        self._samples, self._class_ids, self._background_id, self._size = samples, class_ids, background_id, size
        self._photos, self._demo = PhotoCache(round(1.5 * max(size))), load_bundle(BUNDLE_FOLDER)
        self._boxes: dict[Path, list[BoxPx]] = {}
        window = self._demo.manifest.input.width, self._demo.manifest.input.height
        self._finder = finder_of(self._demo) if wants_finder and size == window else None
        self.account = f"not used, since it takes {window[0]}x{window[1]}" if wants_finder else "not used"
        if self._finder:
            foods = [sample for sample, class_id in zip(samples, class_ids, strict=True) if class_id != background_id]
            found = sum(map(bool, map_on_cores(self._boxes_of, foods)))
            self.account = f"finds an item in {found:,} of {len(foods):,} photos"
            if found < LEAST_SHARE_WITH_ITEMS * len(foods):
                self._finder, self.account = None, f"not used, since it {self.account}; the whole picture is named"
        self.model_size = (self._finder.settings.crop_px,) * 2 if self._finder else size
        self._strays: dict[Path, list[BoxPx]] = {}
        for class_id in set(class_ids.tolist()) - {background_id} if self._finder else ():
            self._find_strays(list(compress(samples, class_ids == class_id)))

    @property
    def has_finder(self) -> bool:
        return self._finder is not None

    def _find_strays(self, photos: Sequence[Sample]) -> None:
        """The largest thing in a photo may be the knot of a bag, or a hand. The food is what its other photos show."""
        photos = sorted((photo for photo in photos if self._boxes_of(photo)), key=lambda photo: photo.image)
        if crowded := [photo for photo in photos if len(self._boxes_of(photo)) > 1]:
            embedder = Embedder(self._demo)

            def embeddings(photo: Sample, most: int | None = None) -> Floats:
                window, boxes = self._window(photo), self._boxes_of(photo)
                crops = (cropped(window, box, self.model_size[0], boxes) for box in boxes[:most])
                return np.stack([embedder.embedding(crop) for crop in crops])

            usual = (photos[at] for at in spread(len(photos), _PHOTOS_OF_A_MEAN))
            food = unit(np.concatenate(list(map_on_cores(partial(embeddings, most=1), usual))).mean(0))
            for photo, seen in zip(crowded, map_on_cores(embeddings, crowded), strict=True):
                is_stray = seen @ food < max(seen @ food) - _STRAY_GAP
                self._strays[photo.image] = list(compress(self._boxes_of(photo), is_stray))

    def _food_boxes(self, sample: Sample) -> list[BoxPx]:
        return [box for box in self._boxes_of(sample) if box not in self._strays.get(sample.image, ())]

    def _window(self, sample: Sample) -> Pixels:
        return preprocess(self._photos[sample.image], *self._size)

    def _boxes_of(self, sample: Sample) -> list[BoxPx]:
        """The largest first."""
        if self._finder and sample.image not in self._boxes:
            boxes = self._finder.boxes(self._window(sample))
            self._boxes[sample.image] = sorted(boxes, key=lambda box: -box[2] * box[3])
        return self._boxes[sample.image] if self._finder else []

    def shows_nothing(self, sample: Sample) -> bool:
        return self.has_finder and not self._boxes_of(sample)

    def main_crops(self, sample: Sample) -> list[Pixels]:
        if not self._finder:
            return [self._window(sample)]
        box = next(iter(self._food_boxes(sample)), (0, 0, *self._size))
        return crops_of(self._window(sample), box, self.model_size[0], self._boxes_of(sample))

    def any_item(self, sample: Sample, rng: np.random.Generator) -> tuple[Image.Image, bool]:
        """The part of the photo around one of its items, and whether that is all of it."""
        photo, boxes = self._photos[sample.image], self._food_boxes(sample)
        if not boxes or np.prod(boxes[0][2:]) > _FILLS_WINDOW * np.prod(self._size):
            return photo, True
        box = np.array(boxes[rng.integers(len(boxes))])
        if rng.random() < _LOOSE_CHANCE:
            # The finder may take in a bag, or the next piece, as well.
            growth = rng.uniform(0, _MOST_GROWTH, 2) * box[2:].max()
            box += np.concatenate([-growth * rng.random(2), growth]).astype(int)
        return self._around(photo, tuple(box.tolist())), False

    def no_food(self, sample: Sample, rng: np.random.Generator) -> Image.Image:
        """A made-up crop of what the finder may box by mistake: on a bare part of the photo's table, or a drawn one."""
        if rng.random() < 0.5 and (box := self._bare_box(sample, rng)):
            return without_food(self._around(self._photos[sample.image], box).resize(self.model_size), rng)
        return without_food(any_surface(self.model_size, rng), rng)

    def _bare_box(self, sample: Sample, rng: np.random.Generator) -> BoxPx | None:
        boxes = np.array(self._boxes_of(sample))
        for _ in range(_BARE_TRIES if len(boxes) else 0):
            side = int(rng.uniform(*_BARE_SIDES) * min(self._size))
            x, y = rng.integers(np.subtract(self._size, side)).tolist()
            is_apart = (boxes[:, :2] > (x + side, y + side)) | (boxes[:, :2] + boxes[:, 2:] < (x, y))
            if is_apart.any(1).all():
                return x, y, side, side
        return None

    def _around(self, photo: Image.Image, box: BoxPx) -> Image.Image:
        left, top, right, _ = centre_crop_box(photo.size, *self._size)
        x, y, width, height = np.array(crop_region(box, *self._size)) * (right - left) / self._size[0]
        return photo.crop((left + x, top + y, left + x + width, top + y + height))

    def taught(self, draft: Bundle, is_near_demo: bool) -> Bundle:
        """The compiled namer, joined by the finder and by the head that its own embeddings of the photos give.

        An embedding that is still near the demo's keeps the demo's prototypes, nameless, to refuse other food with.
        """
        demo = lessons_of(self._demo) if is_near_demo and self._finder else None
        start = demo.start if demo else Start()
        embedder, chosen = Embedder(draft), self._lesson_photos()
        taken = list(map_on_cores(lambda at: embedder.lesson(self.main_crops(self._samples[at])), chosen))
        owners = {key: self._owner(at) for at, (key, _) in zip(chosen, taken, strict=True)}
        rng = np.random.default_rng(0)
        samples = (self._samples[at] for at in np.resize(chosen, _NO_FOOD_LESSONS * self.has_finder))
        crops = [[np.asarray(self.no_food(sample, rng)).transpose(2, 0, 1)] for sample in samples]
        made_up = dict(map_on_cores(embedder.lesson, crops))
        owners |= dict.fromkeys(made_up, NO_OWNER)
        state = State(draft.manifest.labels, owners, (NO_OWNER,) * len(start.kinds), change="trained")
        lessons = Lessons(size=EMBEDDING_SIZE, start=start, by_key=dict(taken) | made_up, history=(state,))
        head, (width, height) = fit_head(lessons), self._size
        manifest = replace(
            draft.manifest,
            input=replace(draft.manifest.input, width=width, height=height),
            finder=self._finder.settings if self._finder else None,
            thresholds=Thresholds(THRESHOLD, tuned=True),
        )
        assert draft.onnx_path
        models = kmodel_with(draft.kmodel_path.read_bytes(), head), onnx_with(draft.onnx_path.read_bytes(), head)
        finder = self._demo.member(FINDER_NAME) if self._finder else None
        return write_bundle(draft.folder, manifest, *models, force=True, finder=finder, lessons=lessons.encoded())

    def _lesson_photos(self) -> list[int]:
        """A photo in which the finder sees nothing would teach its table."""
        by_name = sorted(range(len(self._samples)), key=lambda at: self._samples[at].image)
        chosen = []
        for class_id in np.unique(self._class_ids):
            own = [
                at for at in by_name if self._class_ids[at] == class_id and not self.shows_nothing(self._samples[at])
            ]
            chosen += [own[at] for at in spread(len(own), MOST_LESSONS_OF_A_CLASS)] if own else []
        return chosen

    def _owner(self, at: int) -> int:
        is_negative = self._class_ids[at] == self._background_id
        is_item = self._finder and any(map(means_unknown, self._samples[at].image.parts[-3:-1]))
        return NO_OWNER if is_negative and is_item else int(self._class_ids[at])
