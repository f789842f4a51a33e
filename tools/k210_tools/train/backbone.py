"""Where a task's backbone starts from."""

from collections.abc import Callable
from typing import Any

import numpy as np

from k210_host.base.errors import InputError
from k210_tools.networks.mobilenet import Backbone, mobilenet_units
from k210_tools.networks.mobilenet_weights import DEMO, GOOGLE_WEIGHTS, RANDOM, load_pretrained
from k210_tools.train.recipe import Recipe
from k210_tools.train.task import Task

WIDTH_FROM_SCRATCH = 0.5
# The first layers take a third of the time of a step, for edges and colours that any photos have.
FROZEN_UNITS, FROZEN_NAMER_UNITS = 7, 4
STATISTICS_PHOTOS = 64


def detector_weights() -> str:
    """Google's make a better detector than the demo's, but Hugging Face cannot be reached from everywhere."""
    try:
        load_pretrained(GOOGLE_WEIGHTS)
    except InputError:
        return DEMO
    return GOOGLE_WEIGHTS


class BackboneStart:
    """--weights and --width, resolved. Only a MobileNet has a width, so that option alone asks for Google's."""

    def __init__(self, recipe: Recipe, default: Callable[[], str] = lambda: DEMO) -> None:
        self.source = source = recipe.weights or (GOOGLE_WEIGHTS if recipe.width else default())
        self.pretrained = None if source == RANDOM else load_pretrained(source)
        self.width = self.pretrained.width if self.pretrained else recipe.width or WIDTH_FROM_SCRATCH
        if recipe.width not in (None, self.width):
            found = f"has width {self.width:g}, not {recipe.width:g}" if self.width else "is no MobileNet"
            raise InputError(f"{source} {found}; leave out --width, or pass --weights of that width or {RANDOM}")

    def backbone(self) -> Backbone:
        return self.pretrained.backbone() if self.pretrained else Backbone(mobilenet_units(self.width or 0))

    @property
    def frozen_units(self) -> int:
        return 0 if not self.pretrained else FROZEN_UNITS if self.width else FROZEN_NAMER_UNITS

    def load_into(self, backbone: Backbone, task: Task) -> None:
        if self.pretrained:
            rng = np.random.default_rng(task.recipe.seed)
            batch = task.batch(task.epoch_order(rng)[:STATISTICS_PHOTOS], rng, 0)
            backbone.start_from(self.pretrained.layers, task.inputs(batch.pictures))

    def facts(self) -> dict[str, Any]:
        return {"weights": self.source} | ({"width": self.width} if self.width else {})
