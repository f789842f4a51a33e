"""One network on the gate's photos."""

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np

from k210_host.base.arrays import Floats
from k210_host.base.cores import map_on_cores
from k210_host.inference.decision import NO_CLASS, Prediction, decide
from k210_host.inference.model import Model, Network
from k210_host.vision.boxes import Detections
from k210_tools.evaluate.precision import map50
from k210_tools.evaluate.running import prediction_of
from k210_tools.gate.photos import Photo

Wanted = Sequence[Set[int]]
"""For each photo, the answers that count as right."""


@dataclass(frozen=True)
class Trial:
    model: Model
    network: Network
    photos: Sequence[Photo]
    outputs: Sequence[Floats]

    @classmethod
    def run(cls, model: Model, network: Network, photos: Sequence[Photo]) -> "Trial":
        return cls(model, network, photos, list(map_on_cores(network.run, [photo.pixels for photo in photos])))

    @cached_property
    def predictions(self) -> list[Prediction]:
        return [prediction_of(self.model, self.network, output) for output in self.outputs]

    @cached_property
    def answers(self) -> list[int]:
        """The top class for each photo, whatever its score."""
        return [self.answer_to(output) for output in self.outputs]

    def answer_to(self, output: Floats) -> int:
        if not np.isfinite(output).all():
            return NO_CLASS
        return decide(prediction_of(self.model, self.network, output), self.model.manifest, 0).class_id

    @property
    def accepted(self) -> list[int]:
        """The class of each photo that the board's rule would accept."""
        decisions = (decide(prediction, self.model.manifest) for prediction in self.predictions)
        return [decision.class_id for decision in decisions if decision.accepted]

    @property
    def labels(self) -> Wanted:
        return [set(photo.sample.class_ids) for photo in self.photos]

    @property
    def as_wanted(self) -> Wanted:
        return [{answer} for answer in self.answers]

    def matches(self, wanted: Wanted) -> float:
        return sum(rights(self.answers, wanted)) / len(wanted)

    @property
    def accuracy(self) -> float:
        """Top-1, or a detector's mAP. Each class counts alike, so many photos of one cannot hide the others."""
        if self.model.manifest.detection is None:
            classes = np.array([photo.sample.class_id for photo in self.photos])
            return float(np.mean([np.mean(np.array(self.answers)[classes == one] == one) for one in set(classes)]))
        samples = [photo.sample for photo in self.photos]
        return map50(samples, cast(list[Detections], self.predictions), len(self.model.manifest.labels))


def rights(answers: Iterable[int], wanted: Wanted) -> list[bool]:
    return [answer in right for answer, right in zip(answers, wanted, strict=True)]
