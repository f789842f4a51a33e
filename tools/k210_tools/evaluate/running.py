"""Every network of a model over every photo."""

from collections.abc import Callable
from typing import NamedTuple

from k210_host.base.arrays import Floats
from k210_host.base.cores import try_on_cores
from k210_host.base.errors import InputError
from k210_host.inference.decision import Prediction
from k210_host.inference.model import Model, Network, Precision, Size
from k210_host.vision import rgb565
from k210_host.vision.images import open_rgb
from k210_host.vision.preprocess import Pixels
from k210_tools.data.dataset import Dataset, Sample, some_of

SCORE_FLOOR = 0.01

Progress = Callable[[int, int], None]
"""Called with the number of photos done, and of all photos."""


class Run(NamedTuple):
    dataset: Dataset
    """The photos that could be read."""
    predictions: dict[Precision, list[Prediction]]


def as_board_pixels(pixels: Pixels) -> Pixels:
    """A grey model's camera gives whole bytes, so it loses nothing."""
    return rgb565.reduce(pixels) if len(pixels) == 3 else pixels


def prediction_of(model: Model, network: Network, output: Floats, photo_size: Size = (1, 1)) -> Prediction:
    """Probabilities, or every box over the score floor as fractions of the photo."""
    if model.manifest.detection is None:
        return network.probabilities(output)
    return model.detections(output, photo_size, min(SCORE_FLOOR, model.manifest.thresholds.score)).rescaled(
        photo_size, (1, 1)
    )


def run_model(model: Model, dataset: Dataset, as_camera: bool = False, on_photo: Progress | None = None) -> Run:
    def predict(sample: Sample) -> dict[Precision, Prediction]:
        photo = open_rgb(sample.image)
        pixels = as_board_pixels(model.pixels(photo)) if as_camera else model.pixels(photo)
        return {name: prediction_of(model, net, net.run(pixels), photo.size) for name, net in model.networks.items()}

    kept, notes, results = [], [], []
    for done, (sample, result) in enumerate(zip(dataset.samples, try_on_cores(predict, dataset.samples), strict=True)):
        if isinstance(result, InputError):
            notes.append(f"left out: {result}")
        else:
            kept.append(sample)
            results.append(result)
        if on_photo:
            on_photo(done + 1, len(dataset.samples))
    if not kept:
        raise InputError(f"no photo could be run: {some_of(notes, 3)}" if notes else "there are no photos to run")
    return Run(dataset.having(kept, notes), {name: [result[name] for result in results] for name in model.networks})
