"""The two detectors that the board runs. They share a network, scenes and a schedule; only the map differs."""

import math
from abc import abstractmethod
from dataclasses import asdict
from functools import cached_property
from typing import Any, get_args

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from k210_host.bundle.manifest import Thresholds
from k210_host.bundle.store import Bundle, update_manifest
from k210_host.inference.loading import bundle_model
from k210_host.inference.model import detect_with
from k210_host.vision import rgb565
from k210_host.vision.boxes import Detections
from k210_host.vision.detect import detect
from k210_host.vision.preprocess import Fit, preprocess
from k210_tools.data.dataset import Dataset
from k210_tools.detect import yolo2
from k210_tools.detect.anchors import ANCHOR_COUNT, audit_assignment, cluster_anchors, sizes_in_cells
from k210_tools.detect.dfl import anchor_free_loss
from k210_tools.detect.targets import Targets
from k210_tools.detect.threshold import choose_threshold
from k210_tools.evaluate.evaluate import evaluate_model
from k210_tools.evaluate.running import SCORE_FLOOR
from k210_tools.networks.kpu_detector import KpuDetector
from k210_tools.networks.mobilenet import STRIDE
from k210_tools.train.backbone import BackboneStart, detector_weights
from k210_tools.train.detector import DetectorTask
from k210_tools.train.recipe import Recipe
from k210_tools.train.task import TrainingData

NMS_IOU = 0.45
PRIOR_LOGIT = -4.5
ANCHOR_SCENES = 1000
# The published gains favour tight boxes. A board is judged on naming things, with boxes that need only be near.
CLASS_EMPHASIS = 3.0


class BoardDetectorTask(DetectorTask):
    least_steps = 1300
    learning_rate = 1e-3

    def __init__(self, recipe: Recipe, data: TrainingData) -> None:
        super().__init__(recipe, data)
        self.columns, self.rows = (side // STRIDE for side in self.size)
        self.start = BackboneStart(recipe, detector_weights)
        self.network = self.detector = KpuDetector(self.start.backbone(), self.prior())
        self.detector.backbone.freeze(self.start.frozen_units)

    @abstractmethod
    def prior(self) -> Tensor:
        """Each output channel's starting value: nearly every cell is background, and training should begin so."""

    def initialise(self) -> None:
        self.start.load_into(self.detector.backbone, self)

    def fitted(self, photo: Image.Image) -> tuple[np.ndarray, np.ndarray]:
        return preprocess(photo, *self.size, fit="stretch"), np.array([[0, 0], [1, 1]])

    def detect(self, output: np.ndarray) -> Detections:
        settings = self.bundle_settings()
        anchors = settings.get("anchors", ())
        return detect(settings["decoder"], output, anchors, SCORE_FLOOR, NMS_IOU, self.size, len(self.labels))

    def completed(self, draft: Bundle) -> Bundle:
        model = bundle_model(draft, ["int8"])
        curve = evaluate_model(model, Dataset(self.labels, tuple(self.data.dev)), as_camera=True)["threshold_curve"]
        # Evaluation stretches a photo and the camera crops it, and an empty scene must stay empty both ways.
        empty_scenes = (sample.image for sample in self.data.dev if sample.negative)
        pictures = (preprocess(image, *self.size, fit=fit) for image in empty_scenes for fit in get_args(Fit))
        outputs = (model.networks["int8"].run(rgb565.reduce(picture)) for picture in pictures)
        scores = (detect_with(draft.manifest, output, SCORE_FLOOR).scores.max(initial=0) for output in outputs)
        threshold = choose_threshold(curve, float(max(scores, default=0)))
        return update_manifest(draft, thresholds=Thresholds(threshold, tuned=True))

    def facts(self) -> dict[str, Any]:
        return self.start.facts()


class AnchorFreeTask(BoardDetectorTask):
    losses = ("task-aligned",)

    def prior(self) -> Tensor:
        # With this many bins any cell reaches across the whole picture.
        bins = max(self.rows, self.columns) + 1
        near_sides_first = -0.5 * torch.arange(bins)
        return torch.cat([near_sides_first.repeat(4), torch.full((len(self.labels),), PRIOR_LOGIT)])

    def loss(self, output: Tensor, targets: dict[str, Tensor]) -> dict[str, Tensor]:
        terms = anchor_free_loss([output], Targets(**targets), len(self.labels), self.size)
        return terms | {"class": CLASS_EMPHASIS * terms["class"]}

    def bundle_settings(self) -> dict[str, Any]:
        return {"decoder": "dfl", "nms": NMS_IOU}


class Yolo2Task(BoardDetectorTask):
    losses = tuple(yolo2.LOSSES)

    @property
    def class_scores(self) -> str:
        return self.recipe.class_scores or "softmax"

    def prior(self) -> Tensor:
        # Either way, each class starts with an even share.
        even = -math.log(max(1, len(self.labels) - 1)) if self.class_scores == "sigmoid" else 0
        return torch.tensor([0, 0, 0, 0, PRIOR_LOGIT, *[even] * len(self.labels)]).repeat(ANCHOR_COUNT)

    @cached_property
    def anchors(self) -> list[tuple[float, float]]:
        """Clustered from the labelled boxes and from training's scenes, whose mosaics make things smaller."""
        rng = np.random.default_rng(self.recipe.seed)
        shown = rng.permutation(len(self.objects))[: 0 if self.recipe.overfit else ANCHOR_SCENES]
        objects = [*self.objects, *(self.composer.compose(index, rng)[1] for index in shown)]
        anchors = cluster_anchors(sizes_in_cells(objects, self.rows, self.columns))
        return [(round(width, 3), round(height, 3)) for width, height in anchors.clamp(min=0.01).tolist()]

    def loss(self, output: Tensor, targets: dict[str, Tensor]) -> dict[str, Tensor]:
        anchors = output.new_tensor(self.anchors)
        return yolo2.LOSSES[self.loss_name](output, Targets(**targets), anchors, self.class_scores)

    def bundle_settings(self) -> dict[str, Any]:
        return {"decoder": self.class_scores, "anchors": self.anchors, "nms": NMS_IOU}

    def facts(self) -> dict[str, Any]:
        audit = audit_assignment(self.objects, torch.tensor(self.anchors), self.rows, self.columns)
        return super().facts() | {"anchors_cells": self.anchors, "assignment": asdict(audit)}
