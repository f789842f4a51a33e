"""The classifier's training: the namer is tuned on the items in the photos, and then given a head from lessons."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from k210_host.base.arrays import Floats
from k210_host.base.errors import InputError
from k210_host.base.label_names import means_background
from k210_host.bundle.store import Bundle
from k210_host.demo import BUNDLE_FOLDER
from k210_host.learning.fitting import prototypes
from k210_host.learning.head import joined, unit
from k210_host.vision.augment import random_view, with_camera_effects
from k210_tools.compile.calibration import DEFAULT_COUNT
from k210_tools.data.dataset import Sample
from k210_tools.data.sampling import in_turn
from k210_tools.networks.classifiers import Classifier, PrototypeClassifier
from k210_tools.networks.mobilenet import Backbone, Folded
from k210_tools.networks.mobilenet_weights import weights_path
from k210_tools.teach.doubt import doubtful_labels
from k210_tools.train.backbone import BackboneStart
from k210_tools.train.embedding import fit_projection
from k210_tools.train.items import TrainingItems
from k210_tools.train.recipe import Recipe
from k210_tools.train.surfaces import on_a_surface
from k210_tools.train.task import BACKGROUND, Batch, Schedule, Task, TrainingData
from k210_tools.train.views import disguised, random_negative_view

LEAST_NEGATIVE_SHARE = 0.1
TEMPERATURE = 2.0
LEAST_STEPS, LEAST_PRETRAINED_STEPS = 300, 150
# An embedding that is tuned freely to a few classes forgets what sets other food apart, so a loss holds it near its
# start. Many photos do that by themselves, and need the freedom.
ANCHOR_WEIGHT_OF_ONE_PHOTO = 150.0
MOST_CLASSES_NEAR_START = 12
LONE_ITEM_CHANCE, NO_FOOD_CHANCE = 0.25, 0.16
HEAP_LEAST_AREA, ITEM_LEAST_AREA, LONE_ITEM_AREAS = 0.3, 0.7, (0.05, 0.5)
# Weights that bring no projection get one from this many pictures, in this many guises.
PROJECTION_PICTURES, PROJECTION_GUISES = 1024, 8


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
        self.class_ids = np.array([self.background_id if s.class_id is None else s.class_id for s in data.train])
        self.start = BackboneStart(recipe)
        self.items = TrainingItems(data.train, self.class_ids, self.background_id, self.size, recipe.finder)
        self.network = self.classifier = Classifier(self.start.backbone(), len(self.labels))
        self.anchor = None if recipe.overfit else self.start.pretrained
        self.classifier.backbone.freeze(self.start.frozen_units)
        self.classifier.backbone.keeps_statistics = self.anchor is not None
        if data.teacher:
            self.loss_name += "+distillation"

    @property
    def model_size(self) -> tuple[int, int]:
        return self.items.model_size

    def as_input(self, sample: Sample) -> np.ndarray:
        return self.items.main_crops(sample)[0]

    def default_schedule(self) -> Schedule:
        batch_size = 32
        epochs, learning_rate = (12, 4e-4) if self.anchor else (24, 1e-3) if self.start.pretrained else (40, 4e-3)
        steps_per_epoch = max(1, len(self.class_ids) // batch_size)
        least_steps = LEAST_PRETRAINED_STEPS if self.anchor else LEAST_STEPS
        return Schedule(max(epochs, least_steps // steps_per_epoch), batch_size, learning_rate)

    def initialise(self) -> None:
        self.start.load_into(self.classifier.backbone, self)
        if self.start.pretrained:
            # Random directions would send gradients that only disturb the pretrained features.
            weight, bias = self._first_projection
            self.classifier.projection.load_state_dict({"weight": weight, "bias": bias})
            embeddings = unit(self._first_features @ weight.flatten(1).numpy().T + bias.numpy())
            for class_id in np.unique(self.class_ids):
                self.classifier.directions.data[class_id] = torch.tensor(
                    unit(embeddings[self.class_ids == class_id].mean(0))
                )

    def _features(self, backbone: Backbone, layers: Sequence[Folded], pictures: Sequence[np.ndarray]) -> Floats:
        batches = (self.inputs(np.stack(pictures[at : at + 16])) for at in range(0, len(pictures), 16))
        return np.concatenate([backbone.run_as(batch, layers).mean((2, 3)).numpy() for batch in batches])

    @cached_property
    def _first_features(self) -> Floats:
        """Of each training photo. From random weights, they are those of the network as it now is."""
        backbone, pictures = self.classifier.backbone, [self.as_input(s).transpose(1, 2, 0) for s in self.data.train]
        return self._features(
            backbone, self.start.pretrained.layers if self.start.pretrained else backbone.folded(), pictures
        )

    @cached_property
    def _first_projection(self) -> Folded:
        assert self.start.pretrained
        return self.start.pretrained.projection or self._projection_for(self.start.pretrained.layers)

    def _projection_for(self, layers: Sequence[Folded]) -> Folded:
        rng = np.random.default_rng(self.recipe.seed)
        count = min(PROJECTION_PICTURES, 2 * PROJECTION_GUISES * len(self.class_ids))
        indices, guises = np.resize(self.epoch_order(rng), count), rng.integers(-4, PROJECTION_GUISES, count).clip(0)
        pictures = [self._picture(index, rng, guise) for index, guise in zip(indices, guises.tolist(), strict=True)]
        features = self._features(self.classifier.backbone, layers, pictures)
        return fit_projection(features, self.class_ids[indices] * PROJECTION_GUISES + guises)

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
        # A photo of a food in which no item is found would teach its table as that food.
        weights[~negative & [self.items.shows_nothing(sample) for sample in self.data.train]] = 0
        marks = (np.arange(len(order)) + 0.5) / len(order)
        return rng.permutation(order[np.searchsorted(np.cumsum(weights[order]) / weights.sum(), marks)])

    def batch(self, indices: np.ndarray, rng: np.random.Generator, progress: float) -> Batch:
        pictures, wanted = np.stack([self._picture(index, rng) for index in indices]), self.class_ids[indices]
        if self.items.has_finder and not self.recipe.overfit:
            for row in np.flatnonzero(rng.random(len(indices)) < NO_FOOD_CHANCE):
                pictures[row] = with_camera_effects(self.items.no_food(self.data.train[indices[row]], rng), rng)
                wanted[row] = len(self.labels)
        targets = {"class_ids": torch.from_numpy(wanted).long()}
        if teacher := self.data.teacher:
            masks = teacher.masks[indices] & (wanted < len(self.labels))[:, None]
            targets |= {"logits": torch.tensor(teacher.logits[indices]), "masks": torch.tensor(masks)}
        return Batch(pictures, targets)

    def compared(self, output: tuple[Tensor, Tensor, Tensor]) -> list[Tensor]:
        logits, embedding, early = output
        if self.anchor is None:
            return [logits]
        at_start = self.classifier.backbone.run_as(early, self.anchor.layers, self.start.frozen_units)
        weight, bias = (part.to(early.device) for part in self._first_projection)
        return [logits, embedding, functional.conv2d(at_start, weight, bias).mean((2, 3))]

    def loss(self, output: list[Tensor], targets: dict[str, Tensor]) -> dict[str, Tensor]:
        """The unknown's logit of 0 comes last, and is the right answer for a negative, real or made up."""
        logits, *embeddings = output
        wanted, unknown_id = targets["class_ids"], len(self.labels)
        if self.background_id is not None:
            wanted = wanted.masked_fill(wanted == self.background_id, unknown_id)
        terms = {"class": functional.cross_entropy(functional.pad(logits, (0, 1)), wanted)}
        if embeddings:
            drift = 1 - torch.cosine_similarity(embeddings[0], embeddings[1]).mean()
            terms["anchor"] = ANCHOR_WEIGHT_OF_ONE_PHOTO / len(self.class_ids) ** 0.5 * drift
        if self.data.teacher:
            terms["teacher"] = distillation_loss(logits, targets["logits"], targets["masks"])
        return terms

    def measure(self, network: nn.Module) -> dict[str, float]:
        known = [sample for sample in self.data.dev if sample.class_id not in (None, self.background_id)]
        outputs = self.outputs(network, map(self.as_input, known))
        right = [logits.argmax() == sample.class_id for logits, sample in zip(outputs, known, strict=True)]
        return {"top1": float(np.mean(right))}

    def outline(self) -> nn.Module:
        return self._with_head(self.classifier)

    def finished(self, network: nn.Module) -> nn.Module:
        trained = cast(Classifier, network)
        if not self.start.pretrained:
            # A projection that began at random leaves all pictures much alike.
            trained.projection.load_state_dict(self._projection_for(trained.backbone.folded())._asdict())
        return self._with_head(trained)

    def _with_head(self, trained: Classifier) -> nn.Module:
        """This head gives way to that of the lessons, once there is an integer network to take them with."""
        classes = len(self.labels)
        directions = trained.directions.detach().cpu().numpy()
        head = joined([prototypes(directions[[class_id]], class_id, classes) for class_id in range(classes)])
        return PrototypeClassifier(trained.backbone, trained.projection, head).eval()

    def calibration(self, scratch: Path) -> Sequence[Sample]:
        crops = []
        for at, sample in enumerate(in_turn(self.data.train)[:DEFAULT_COUNT]):
            crops.append(replace(sample, image=scratch / f"{at}.bmp"))
            Image.fromarray(self.as_input(sample).transpose(1, 2, 0)).save(crops[-1].image)
        return crops

    def completed(self, draft: Bundle) -> Bundle:
        is_held = self.anchor is not None and weights_path(self.start.source) == BUNDLE_FOLDER
        return self.items.taught(draft, is_held and len(self.labels) <= MOST_CLASSES_NEAR_START)

    def findings(self) -> dict[str, Any]:
        # Training has taught the backbone every label, the wrong ones too, so the layers that it began with judge them.
        names = [label.en for label in self.labels]
        return {"doubtful_labels": doubtful_labels(self.data.train, self._first_features, names)}

    def bundle_settings(self) -> dict[str, Any]:
        return {} if self.background_id is None else {"background": self.labels[self.background_id].en}

    def facts(self) -> dict[str, Any]:
        facts = self.start.facts() | {"finder": self.items.account}
        if teacher := self.data.teacher:
            facts |= {"teacher_rows_used": teacher.used, "teacher_rows_skipped": teacher.skipped}
        return facts

    def _picture(self, index: int, rng: np.random.Generator, guise: int = 0) -> np.ndarray:
        sample, size = self.data.train[index], self.model_size
        if self.recipe.overfit:
            return self.as_input(sample).transpose(1, 2, 0)
        part, fills_photo = self.items.any_item(sample, rng)
        view = random_negative_view if self.class_ids[index] == self.background_id else random_view
        if fills_photo and rng.random() < LONE_ITEM_CHANCE:
            area = np.exp(rng.uniform(*np.log(LONE_ITEM_AREAS)))
            picture = on_a_surface(random_view(part, size, area, rng, area), rng)
        else:
            picture = view(part, size, HEAP_LEAST_AREA if fills_photo else ITEM_LEAST_AREA, rng)
        return with_camera_effects(disguised(picture, guise), rng)


def distillation_loss(student: Tensor, teacher: Tensor, masks: Tensor) -> Tensor:
    """KL divergence (Hinton et al., 2015) among each row's masked classes alone. A row with no mask adds nothing.

    The student may have more classes than the teacher, at the end.
    """
    student_log, teacher_log = (
        functional.log_softmax((logits / TEMPERATURE).masked_fill(~masks, -1e9), dim=1)
        for logits in (student[:, : teacher.shape[1]], teacher)
    )
    return (teacher_log.exp() * (teacher_log - student_log) * masks).sum() * TEMPERATURE**2 / len(student)
