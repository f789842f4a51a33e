"""One network on the gate's photos."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import cast

import numpy as np

from k210_host.base.arrays import Floats
from k210_host.base.cores import map_on_cores
from k210_host.inference.decision import NO_CLASS, Prediction, decide
from k210_host.inference.model import Model, Network
from k210_host.judging.diagnosis.answers import Answer
from k210_host.judging.diagnosis.experiments import Example, answer_of, prediction_of
from k210_host.judging.item_in_view import is_empty_view
from k210_host.vision.boxes import Detections
from k210_host.vision.images import open_rgb
from k210_tools.data.dataset import Sample
from k210_tools.evaluate.diagnosis import example_of
from k210_tools.evaluate.precision import map50
from k210_tools.gate.photos import Photo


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
    def answers(self) -> list[Answer]:
        return [answer_of(prediction, self.model.manifest) for prediction in self.predictions]

    @cached_property
    def tops(self) -> list[int]:
        """The top class for each photo, whatever its score."""
        finite = (np.isfinite(output).all() for output in self.outputs)
        pairs = zip(self.predictions, finite, strict=True)
        return [decide(found, self.model.manifest, 0).class_id if is_finite else NO_CLASS for found, is_finite in pairs]

    @property
    def samples(self) -> list[Sample]:
        return [photo.sample for photo in self.photos]

    @property
    def examples(self) -> list[Example]:
        return [example_of(sample, self.model.manifest) for sample in self.samples]

    def without_empty_views(self) -> "Trial":
        """Rejecting an empty view is no evidence about other food. An accepted photo always counts."""

        def is_kept(row: int) -> bool:
            if self.answers[row].accepted or self.model.manifest.finder:
                return not self.answers[row].nothing
            return not is_empty_view(open_rgb(self.photos[row].sample.image, at_least_px=224))

        every = range(len(self.photos))
        rows = list(compress(every, map_on_cores(is_kept, every)))
        return replace(self, photos=[self.photos[row] for row in rows], outputs=[self.outputs[row] for row in rows])

    def agreement(self, other: "Trial") -> float:
        return float(np.mean(np.equal(self.tops, other.tops)))

    @property
    def accuracy(self) -> float:
        """Top-1, or a detector's mAP. Each class counts alike, so many photos of one cannot hide the others."""
        if self.model.manifest.detection is None:
            classes = np.array([photo.sample.class_id for photo in self.photos])
            return float(np.mean([np.mean(np.array(self.tops)[classes == one] == one) for one in set(classes)]))
        return map50(self.samples, cast(list[Detections], self.predictions), len(self.model.manifest.labels))
