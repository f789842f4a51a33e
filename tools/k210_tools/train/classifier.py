"""The classifier: MobileNetV1 with a fresh head, a background class for the negatives, and perhaps a teacher."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from k210_host.base.errors import InputError
from k210_host.base.label_names import means_background
from k210_host.bundle.manifest import Label, Thresholds
from k210_host.bundle.store import Bundle
from k210_host.vision.preprocess import preprocess
from k210_tools.data.dataset import Sample
from k210_tools.networks.mobilenet import STRIDE, MobileNetClassifier
from k210_tools.train.augment import with_camera_effects
from k210_tools.train.backbone import BackboneStart
from k210_tools.train.pictures import PhotoCache
from k210_tools.train.recipe import Recipe
from k210_tools.train.task import Batch, Schedule, Task, TrainingData
from k210_tools.train.thresholds import tune_classifier
from k210_tools.train.views import random_negative_view, random_view

BACKGROUND = Label("background", "背景")
LEAST_NEGATIVE_SHARE = 0.15
LABEL_SMOOTHING = 0.1
TEMPERATURE = 2.0
LEAST_STEPS = 300

# Most of a run sees small, tight crops. They cost half as much, and show things at the size that a whole photo does.
SMALL_PHASE_SHARE = 0.8
SMALL_PHASE_SCALE = 5 / 7
SMALL_PHASE_LEAST_AREA = 0.25
FULL_PHASE_LEAST_AREA = 0.5


class ClassifierTask(Task):
    metric = "top1"
    losses = ("cross-entropy",)

    def __init__(self, recipe: Recipe, data: TrainingData) -> None:
        super().__init__(recipe, data)
        if any(sample.class_id is None and not sample.negative for sample in data.train):
            raise InputError("these photos have boxes, not one class each; choose a detector with --network")
        self.background_id = next((n for n, label in enumerate(data.labels) if means_background(label.en)), None)
        if self.background_id is None and any(sample.negative for sample in data.train):
            self.background_id, self.labels = len(data.labels), (*data.labels, BACKGROUND)
        if len(self.labels) < 2:
            raise InputError("a classifier needs a second class, or photos of other things given with --negatives")
        self.class_ids = np.array([self._class_of(sample) for sample in data.train])
        self.start = BackboneStart(recipe)
        self.network = self.classifier = MobileNetClassifier(self.start.width, len(self.labels))
        self.classifier.backbone.freeze(self.start.frozen_units)
        self.photos = PhotoCache(round(1.5 * max(self.size)))
        if data.teacher:
            self.loss_name += "+distillation"

    def default_schedule(self) -> Schedule:
        batch_size = 32
        epochs, learning_rate = (24, 1e-3) if self.start.pretrained else (40, 4e-3)
        steps_per_epoch = max(1, len(self.class_ids) // batch_size)
        return Schedule(max(epochs, LEAST_STEPS // steps_per_epoch), batch_size, learning_rate)

    def initialise(self) -> None:
        self.start.load_into(self.classifier.backbone, self)

    def epoch_order(self, rng: np.random.Generator) -> np.ndarray:
        """A class's share goes with the square root of its size, so that rare ones are seen and not learnt by heart."""
        order = rng.permutation(len(self.class_ids))
        if self.recipe.overfit:
            return order
        weights = np.bincount(self.class_ids)[self.class_ids] ** -0.5
        negative = self.class_ids == self.background_id
        if negative.any():
            share = max(LEAST_NEGATIVE_SHARE, negative.mean())
            weights[negative] = weights[~negative].sum() * share / (1 - share) / negative.sum()
        marks = (np.arange(len(order)) + 0.5) / len(order)
        return rng.permutation(order[np.searchsorted(np.cumsum(weights[order]) / weights.sum(), marks)])

    def batch(self, indices: np.ndarray, rng: np.random.Generator, progress: float) -> Batch:
        small = progress < SMALL_PHASE_SHARE and not self.recipe.overfit
        pictures = np.stack([self._picture(index, small, rng) for index in indices])
        targets = {"class_ids": torch.from_numpy(self.class_ids[indices]).long()}
        if teacher := self.data.teacher:
            targets |= {"logits": torch.tensor(teacher.logits[indices]), "masks": torch.tensor(teacher.masks[indices])}
        return Batch(pictures, targets)

    def loss(self, output: Tensor, targets: dict[str, Tensor]) -> dict[str, Tensor]:
        terms = {"class": functional.cross_entropy(output, targets["class_ids"], label_smoothing=LABEL_SMOOTHING)}
        if self.data.teacher:
            terms["teacher"] = distillation_loss(output, targets["logits"], targets["masks"])
        return terms

    def measure(self, network: nn.Module) -> dict[str, float]:
        known = [sample for sample in self.data.dev if sample.class_id is not None]
        outputs = self.outputs(network, (preprocess(self.photos[sample.image], *self.size) for sample in known))
        right = [logits.argmax() == sample.class_id for logits, sample in zip(outputs, known, strict=True)]
        return {"top1": float(np.mean(right))}

    def bundle_settings(self) -> dict[str, Any]:
        return {} if self.background_id is None else {"background": self.labels[self.background_id].en}

    def tune(self, bundle: Bundle) -> Thresholds:
        return tune_classifier(bundle, self.data.dev)

    def facts(self) -> dict[str, Any]:
        facts: dict[str, Any] = {"width": self.start.width, "weights": self.start.source}
        if teacher := self.data.teacher:
            facts |= {"teacher_rows_used": teacher.used, "teacher_rows_skipped": teacher.skipped}
        return facts

    def _class_of(self, sample: Sample) -> int | None:
        return self.background_id if sample.class_id is None else sample.class_id

    def _picture(self, index: int, small: bool, rng: np.random.Generator) -> np.ndarray:
        photo = self.photos[self.data.train[index].image]
        if self.recipe.overfit:
            return preprocess(photo, *self.size).transpose(1, 2, 0)
        view = random_negative_view if self.class_ids[index] == self.background_id else random_view
        if not small:
            return with_camera_effects(view(photo, self.size, FULL_PHASE_LEAST_AREA, rng), rng)
        width, height = (round(side * SMALL_PHASE_SCALE / STRIDE) * STRIDE for side in self.size)
        return with_camera_effects(view(photo, (width, height), SMALL_PHASE_LEAST_AREA, rng), rng)


def distillation_loss(student: Tensor, teacher: Tensor, masks: Tensor) -> Tensor:
    """KL divergence (Hinton et al., 2015) among each row's masked classes alone. A row with no mask adds nothing.

    The student may have more classes than the teacher, at the end.
    """
    student_log, teacher_log = (
        functional.log_softmax((logits / TEMPERATURE).masked_fill(~masks, -1e9), dim=1)
        for logits in (student[:, : teacher.shape[1]], teacher)
    )
    return (teacher_log.exp() * (teacher_log - student_log) * masks).sum() * TEMPERATURE**2 / len(student)
