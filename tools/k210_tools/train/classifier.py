"""The classifier's training: a linear layer steers the backbone, perhaps with a teacher, and prototypes replace it."""

import copy
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from msgspec import to_builtins
from torch import Tensor, nn
from torch.nn import functional

from k210_host.base.arrays import Floats
from k210_host.base.errors import InputError
from k210_host.base.label_names import means_background
from k210_host.bundle.manifest import Thresholds
from k210_host.bundle.store import Bundle
from k210_host.learning.prototypes import Head, unit
from k210_host.learning.rejection import EMBEDDING_SIZE, fit
from k210_host.vision.augment import LONE_ITEM_LEAST_AREA, on_plain_surface, random_view, with_camera_effects
from k210_host.vision.preprocess import preprocess
from k210_tools.data.dataset import Sample
from k210_tools.networks.classifiers import MobileNetClassifier, PrototypeClassifier
from k210_tools.networks.mobilenet import STRIDE, UNITS
from k210_tools.teach.doubt import doubtful_labels
from k210_tools.train.backbone import BackboneStart
from k210_tools.train.features import features_of, folded, linear_start, plain_features
from k210_tools.train.pictures import PhotoCache
from k210_tools.train.recipe import Recipe
from k210_tools.train.task import BACKGROUND, Batch, Schedule, Task, TrainingData
from k210_tools.train.views import random_negative_view
from k210_tools.train.working_point import working_point

LEAST_NEGATIVE_SHARE = 0.15
LABEL_SMOOTHING = 0.1
TEMPERATURE = 2.0
LEAST_STEPS, LEAST_PRETRAINED_STEPS = 300, 150

# Features that are tuned freely to a few classes forget what sets other food apart, so a loss holds them near their
# start. Many classes do that by themselves, and need the freedom.
ANCHOR_WEIGHT_OF_ONE_CLASS = 11.0
ANCHORED_FROZEN_UNITS = 11
LONE_ITEM_CHANCE = 0.12

# Most of a run sees small, tight crops. They cost half as much, and show things at the size that a whole photo does.
SMALL_PHASE_SHARE = 0.8
SMALL_PHASE_SCALE = 5 / 7
SMALL_PHASE_LEAST_AREA = 0.25
FULL_PHASE_LEAST_AREA = 0.5


class ClassifierTask(Task):
    metric = "top1"
    losses = ("cross-entropy",)

    def __init__(self, recipe: Recipe, data: TrainingData, depth: int = UNITS) -> None:
        super().__init__(recipe, data, depth)
        if any(sample.class_id is None and not sample.negative for sample in data.train):
            raise InputError("these photos have boxes, not one class each; choose a detector with --network")
        self.background_id = next((n for n, label in enumerate(data.labels) if means_background(label.en)), None)
        if self.background_id is None and any(sample.negative for sample in data.train):
            self.background_id, self.labels = len(data.labels), (*data.labels, BACKGROUND)
        if len(self.labels) < 2:
            raise InputError("a classifier needs a second class, or photos of other things given with --negatives")
        self.class_ids = np.array([self._class_of(sample) for sample in data.train])
        self.start = BackboneStart(recipe)
        self.network = self.classifier = MobileNetClassifier(self.start.width, len(self.labels), depth)
        self.anchor = self.start.pretrained if depth == UNITS and not recipe.overfit else None
        self.classifier.backbone.freeze(ANCHORED_FROZEN_UNITS if self.anchor else self.start.frozen_units)
        self.classifier.backbone.keeps_statistics = self.anchor is not None
        self._findings: dict[str, Any] = {}
        self._threshold = Thresholds().score
        self.photos = PhotoCache(round(1.5 * max(self.size)))
        if data.teacher:
            self.loss_name += "+distillation"

    def default_schedule(self) -> Schedule:
        batch_size = 32
        epochs, learning_rate = (16, 6e-4) if self.anchor else (24, 1e-3) if self.start.pretrained else (40, 4e-3)
        steps_per_epoch = max(1, len(self.class_ids) // batch_size)
        least_steps = LEAST_PRETRAINED_STEPS if self.anchor else LEAST_STEPS
        return Schedule(max(epochs, least_steps // steps_per_epoch), batch_size, learning_rate)

    def initialise(self) -> None:
        self.start.load_into(self.classifier.backbone, self)
        if self.anchor:
            # A random layer would send gradients that only disturb the pretrained features.
            weights, biases = linear_start(self._features_at_start, self.class_ids, len(self.labels))
            self.classifier.head.load_state_dict({"weight": torch.tensor(weights), "bias": torch.tensor(biases)})

    @cached_property
    def _features_at_start(self) -> Floats:
        backbone = copy.deepcopy(self.classifier.backbone).cpu()
        return plain_features(self, backbone, self.anchor.layers if self.anchor else folded(backbone))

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

    def compared(self, output: tuple[Tensor, Tensor, Tensor]) -> list[Tensor]:
        logits, features, early = output
        if self.anchor is None:
            return [logits]
        at_start = self.classifier.backbone.run_as(early, self.anchor.layers, ANCHORED_FROZEN_UNITS)
        return [logits, features, at_start.mean((2, 3))]

    def loss(self, output: list[Tensor], targets: dict[str, Tensor]) -> dict[str, Tensor]:
        logits, *features = output
        terms = {"class": functional.cross_entropy(logits, targets["class_ids"], label_smoothing=LABEL_SMOOTHING)}
        if features:
            now, at_start = features
            drift = (now - at_start).square().mean() / at_start.square().mean().clamp(min=1e-6)
            terms["anchor"] = ANCHOR_WEIGHT_OF_ONE_CLASS / len(self.labels) ** 0.5 * drift
        if self.data.teacher:
            terms["teacher"] = distillation_loss(logits, targets["logits"], targets["masks"])
        return terms

    def measure(self, network: nn.Module) -> dict[str, float]:
        known = [sample for sample in self.data.dev if sample.class_id is not None]
        outputs = self.outputs(network, (preprocess(self.photos[sample.image], *self.size) for sample in known))
        right = [logits.argmax() == sample.class_id for logits, sample in zip(outputs, known, strict=True)]
        return {"top1": float(np.mean(right))}

    def outline(self) -> nn.Module:
        channels, classes = self.classifier.backbone.channels, len(self.labels)
        rng, size = np.random.default_rng(0), min(EMBEDDING_SIZE, channels)
        head = Head(unit(rng.standard_normal((classes, size))), np.arange(classes), classes, np.zeros(classes))
        centre, projection = rng.standard_normal(channels), rng.standard_normal((channels, size))
        return PrototypeClassifier(self.classifier.backbone, centre, projection, head)

    def finished(self, network: nn.Module) -> nn.Module:
        backbone = cast(MobileNetClassifier, network).backbone
        features, untrained = features_of(self, backbone)
        fitted = fit(features)
        self._threshold, estimate = working_point(features, fitted, untrained)
        self._findings["rejection_estimate"] = to_builtins(estimate)
        # Training has taught the backbone every label, the wrong ones too, so the layers that it began with judge them.
        names = [label.en for label in self.labels]
        self._findings["doubtful_labels"] = doubtful_labels(self.data.train, self._features_at_start, names)
        return PrototypeClassifier(backbone, *fitted).eval()

    def findings(self) -> dict[str, Any]:
        return self._findings

    def bundle_settings(self) -> dict[str, Any]:
        return {} if self.background_id is None else {"background": self.labels[self.background_id].en}

    def tune(self, bundle: Bundle) -> Thresholds:
        return Thresholds(self._threshold, tuned=True)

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
        width, height = (round(side * SMALL_PHASE_SCALE / STRIDE) * STRIDE if small else side for side in self.size)
        if rng.random() < LONE_ITEM_CHANCE:
            picture = on_plain_surface(view(photo, (width, height), LONE_ITEM_LEAST_AREA, rng), rng)
        else:
            picture = view(photo, (width, height), SMALL_PHASE_LEAST_AREA if small else FULL_PHASE_LEAST_AREA, rng)
        return with_camera_effects(picture, rng)


def distillation_loss(student: Tensor, teacher: Tensor, masks: Tensor) -> Tensor:
    """KL divergence (Hinton et al., 2015) among each row's masked classes alone. A row with no mask adds nothing.

    The student may have more classes than the teacher, at the end.
    """
    student_log, teacher_log = (
        functional.log_softmax((logits / TEMPERATURE).masked_fill(~masks, -1e9), dim=1)
        for logits in (student[:, : teacher.shape[1]], teacher)
    )
    return (teacher_log.exp() * (teacher_log - student_log) * masks).sum() * TEMPERATURE**2 / len(student)
