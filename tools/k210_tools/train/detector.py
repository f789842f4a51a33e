"""What the tasks of all detectors share: composed scenes to train on, and mAP to measure."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np
from PIL import Image
from torch import nn

from k210_host.base.errors import InputError
from k210_host.vision.augment import with_camera_effects
from k210_host.vision.boxes import Detections, corners_of
from k210_tools.data.dataset import Sample, some_of
from k210_tools.detect.scenes import SceneComposer
from k210_tools.detect.targets import pad_targets
from k210_tools.evaluate.precision import map50
from k210_tools.networks.mobilenet import STRIDE
from k210_tools.train.pictures import PhotoCache
from k210_tools.train.recipe import Recipe
from k210_tools.train.task import Batch, Schedule, Task, TrainingData

BATCH_SIZE = 16
LEAST_EPOCHS = 30
OVERFIT_STEPS = 300


class DetectorTask(Task):
    metric = "map50"
    least_steps: ClassVar[int]
    learning_rate: ClassVar[float]

    def __init__(self, recipe: Recipe, data: TrainingData) -> None:
        super().__init__(recipe, data)
        if any(side % STRIDE for side in self.size):
            raise InputError(f"a detector's --size must be a multiple of {STRIDE}, not {self.size[0]}x{self.size[1]}")
        if unboxed := [sample.image for sample in (*data.train, *data.dev) if not sample.boxes and not sample.negative]:
            raise InputError(
                f"a detector needs boxes, and these photos have none: {some_of(unboxed)}; "
                "draw them with `host prelabel`, or train a classifier"
            )
        self.photos = PhotoCache(round(1.25 * max(self.size)))
        self.objects = [_objects_of(sample) for sample in data.train]
        if not any(map(len, self.objects)):
            raise InputError("every box in the train split is marked difficult or as a crowd, so none can be learnt")
        negatives = [index for index, sample in enumerate(data.train) if sample.negative]
        self.composer = SceneComposer(self._photo, self.objects, negatives, self.size)

    @abstractmethod
    def fitted(self, photo: Image.Image) -> tuple[np.ndarray, np.ndarray]:
        """A photo as evaluation shows it, uint8 [C,H,W], and its corners in that picture as fractions, [2, 2]."""

    @abstractmethod
    def detect(self, output: np.ndarray) -> Detections:
        """Every box that counts towards mAP, in the input's pixels."""

    def default_schedule(self) -> Schedule:
        steps_per_epoch = max(1, len(self.objects) // BATCH_SIZE)
        steps = OVERFIT_STEPS if self.recipe.overfit else self.least_steps
        return Schedule(max(LEAST_EPOCHS, steps // steps_per_epoch), BATCH_SIZE, self.learning_rate)

    def batch(self, indices: np.ndarray, rng: np.random.Generator, progress: float) -> Batch:
        pictures, objects = zip(*(self._scene(index, rng) for index in indices), strict=True)
        return Batch(np.stack(pictures), pad_targets(objects)._asdict())

    def measure(self, network: nn.Module) -> dict[str, float]:
        found = []
        for sample in self.data.dev:
            picture, frame = self.fitted(self.photos[sample.image])
            detections = self.detect(next(self.outputs(network, [picture])))
            fractions = (detections.corners_px.reshape(-1, 2, 2) / self.size - frame[0]) / (frame[1] - frame[0])
            found.append(detections._replace(corners_px=fractions.reshape(-1, 4).clip(0, 1)))
        return {"map50": map50(self.data.dev, found, len(self.labels))}

    def _photo(self, index: int) -> Image.Image:
        return self.photos[self.data.train[index].image]

    def _scene(self, index: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        if not self.recipe.overfit:
            scene, objects = self.composer.compose(index, rng)
            return with_camera_effects(scene, rng), objects
        picture, frame = self.fitted(self._photo(index))
        objects = self.objects[index].copy()
        objects[:, :4] = objects[:, :4] * np.tile(frame[1] - frame[0], 2) + np.tile(frame[0], 2)
        return picture.transpose(1, 2, 0), objects


def _objects_of(sample: Sample) -> np.ndarray:
    rows = np.array([box[:5] for box in sample.boxes if not box.difficult]).reshape(-1, 5)
    return np.column_stack([corners_of(rows[:, :4]), rows[:, 4]])
