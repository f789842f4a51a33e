"""What a trained backbone makes of a classifier's photos, seen in several ways, and of their look-alikes."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from PIL import Image

from k210_host.base.arrays import Floats
from k210_host.learning.rejection import Features
from k210_host.vision.augment import random_view, spread, views_of, with_camera_effects
from k210_host.vision.preprocess import preprocess
from k210_tools.networks.mobilenet import Folded, MobileNet
from k210_tools.train.processes import quickest_cpu_type
from k210_tools.train.views import look_alikes

if TYPE_CHECKING:
    from k210_tools.train.classifier import ClassifierTask

LOOK_ALIKE_LEAST_AREA = 0.5
MOST_PHOTOS_OF_A_CLASS = 120
MOST_PHOTOS_WITH_LOOK_ALIKES = 400
RIDGE, START_LOGIT = 1.0, 8.0


def chosen_photos(task: "ClassifierTask") -> np.ndarray:
    """Indices into the training samples: by class, then by name, and evenly spread where a class has very many."""
    by_name = np.array(sorted(range(len(task.class_ids)), key=lambda index: task.data.train[index].image))
    classes = (by_name[task.class_ids[by_name] == class_id] for class_id in np.unique(task.class_ids))
    return np.concatenate([photos[spread(len(photos), MOST_PHOTOS_OF_A_CLASS)] for photos in classes])


def folded(backbone: MobileNet) -> list[Folded]:
    return [unit.folded() for unit in backbone.conv_units()]


def features_of(task: "ClassifierTask", backbone: MobileNet) -> tuple[Features, Features]:
    """From the backbone as it is, and as it began. Without pretrained weights both are the first."""
    chosen, rng = chosen_photos(task), np.random.default_rng(task.recipe.seed)
    class_ids = task.class_ids[chosen]
    foods = np.flatnonzero(class_ids != task.background_id)
    imitated = foods[spread(len(foods), MOST_PHOTOS_WITH_LOOK_ALIKES)]
    pooled = _pooling(task, backbone, [folded(backbone), *([task.anchor.layers] if task.anchor else [])])

    def photo(at: int) -> Image.Image:
        return task.photos[task.data.train[chosen[at]].image]

    views = np.stack([pooled(views_of(photo(at), task.size, rng)) for at in range(len(chosen))], 1)
    crops = (random_view(photo(at), task.size, LOOK_ALIKE_LEAST_AREA, rng) for at in imitated)
    others = np.stack([pooled([with_camera_effects(one, rng) for one in look_alikes(crop, rng)]) for crop in crops], 1)
    now, at_start = (
        Features(views[at], class_ids, others[at], imitated, len(task.labels), task.background_id) for at in (0, -1)
    )
    return now, at_start


def plain_features(task: "ClassifierTask", backbone: MobileNet, layers: Sequence[Folded]) -> Floats:
    """A row for each training photo."""
    pooled = _pooling(task, backbone, [layers])
    pictures = (preprocess(task.photos[sample.image], *task.size).transpose(1, 2, 0) for sample in task.data.train)
    return np.concatenate([pooled([picture])[0] for picture in pictures])


def linear_start(features: Floats, class_ids: np.ndarray, classes: int) -> tuple[Floats, Floats]:
    """Weights and biases by ridge regression, in which every class weighs the same."""
    weights = 1 / np.bincount(class_ids)[class_ids]
    centre = np.average(features, 0, weights)
    weighted = (features - centre).T * weights / weights.sum()
    covariance = weighted @ (features - centre)
    covariance += (RIDGE * covariance.diagonal().mean() + 1e-9) * np.eye(len(covariance))
    solved = START_LOGIT * np.linalg.solve(covariance, weighted @ np.eye(classes)[class_ids])
    return solved.T, -centre @ solved


def _pooling(
    task: "ClassifierTask", backbone: MobileNet, versions: Sequence[Sequence[Folded]]
) -> Callable[[list[np.ndarray]], Floats]:
    """From pictures to [versions, pictures, channels]. The versions share the frozen units."""
    quick, shared = quickest_cpu_type(), backbone.frozen_units
    versions = [[Folded(*(part.detach().to(quick) for part in layer)) for layer in layers] for layers in versions]

    def pooled(pictures: list[np.ndarray]) -> Floats:
        early = backbone.run_as(task.inputs(np.stack(pictures)).to(quick), versions[0][:shared])
        maps = (backbone.run_as(early, layers, shared) for layers in versions)
        return np.stack([one.mean((2, 3), dtype=torch.float32).numpy() for one in maps])

    return pooled
