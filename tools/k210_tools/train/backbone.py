"""Where a task's MobileNet backbone starts from."""

import numpy as np

from k210_host.base.errors import InputError
from k210_tools.networks.mobilenet import MobileNet
from k210_tools.networks.mobilenet_weights import DEFAULT_WEIGHTS, RANDOM, load_pretrained
from k210_tools.train.recipe import Recipe
from k210_tools.train.task import Task

WIDTH_FROM_SCRATCH = 0.5
# The stem and three blocks: a third of the time of a step, for edges and colours that any photos have.
FROZEN_UNITS = 7
STATISTICS_PHOTOS = 64


class BackboneStart:
    """--weights and --width, resolved."""

    def __init__(self, recipe: Recipe) -> None:
        self.source = source = recipe.weights or DEFAULT_WEIGHTS
        self.pretrained = None if source == RANDOM else load_pretrained(source)
        self.width = self.pretrained.width if self.pretrained else recipe.width or WIDTH_FROM_SCRATCH
        if recipe.width not in (None, self.width):
            raise InputError(
                f"{source} has width {self.width:g}, not {recipe.width:g}; "
                f"pass --weights of that width, or --weights {RANDOM}"
            )

    @property
    def frozen_units(self) -> int:
        return FROZEN_UNITS if self.pretrained else 0

    def load_into(self, backbone: MobileNet, task: Task) -> None:
        if self.pretrained:
            rng = np.random.default_rng(task.recipe.seed)
            batch = task.batch(task.epoch_order(rng)[:STATISTICS_PHOTOS], rng, 0)
            backbone.start_from(self.pretrained.layers, task.inputs(batch.pictures))
