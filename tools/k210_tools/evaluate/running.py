"""Every network of a model over every photo."""

from collections.abc import Callable
from typing import NamedTuple

from PIL import Image

from k210_host.base.cores import try_on_cores
from k210_host.base.errors import InputError
from k210_host.inference.decision import Prediction
from k210_host.inference.model import Model, Precision
from k210_host.judging.diagnosis import experiments
from k210_host.judging.diagnosis.experiments import prediction_of
from k210_host.vision import rgb565
from k210_host.vision.images import open_rgb
from k210_host.vision.preprocess import Pixels
from k210_tools.data.collages import is_collage
from k210_tools.data.dataset import Dataset, Sample, some_of

SCORE_FLOOR = experiments.SCORE_FLOOR

Progress = Callable[[int, int], None]
"""Called with the number of photos done, and of all photos."""


class Run(NamedTuple):
    dataset: Dataset
    """The photos that could be read."""
    predictions: dict[Precision, list[Prediction]]
    collages: list[bool]


def photo_for(model: Model, sample: Sample) -> Image.Image:
    """Decoding all of a phone's photo would take ten times as long as the model does."""
    return open_rgb(sample.image, at_least_px=4 * max(model.size))


def as_board_pixels(pixels: Pixels) -> Pixels:
    """A grey model's camera gives whole bytes, so it loses nothing."""
    return rgb565.reduce(pixels) if len(pixels) == 3 else pixels


def run_model(model: Model, dataset: Dataset, as_camera: bool = False, on_photo: Progress | None = None) -> Run:
    def predict(sample: Sample) -> tuple[dict[Precision, Prediction], bool]:
        photo = photo_for(model, sample)
        pixels = as_board_pixels(model.pixels(photo)) if as_camera else model.pixels(photo)
        found = {name: prediction_of(model, net, net.run(pixels), photo.size) for name, net in model.networks.items()}
        return found, is_collage(photo)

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
    predictions = {name: [found[name] for found, _ in results] for name in model.networks}
    return Run(dataset.having(kept, notes), predictions, [collage for _, collage in results])
