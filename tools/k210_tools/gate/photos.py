"""The board-acceptance photos, as the bytes that all three layers get."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from k210_host.base.cores import map_on_cores
from k210_host.base.errors import InputError
from k210_host.base.files import sha256_of
from k210_host.bundle.store import Bundle
from k210_host.inference.model import Model
from k210_host.vision.images import open_rgb
from k210_host.vision.preprocess import Pixels
from k210_tools.data.dataset import Dataset, Sample, some_of
from k210_tools.data.layout import Remap
from k210_tools.data.read import read_dataset
from k210_tools.data.sampling import in_turn
from k210_tools.evaluate.evaluate import fitted_to
from k210_tools.evaluate.running import as_board_pixels
from k210_tools.evaluate.shares import is_known

LEAST_PHOTOS = 5
_HOW_TO_GET_SOME = "give photos that the model has never seen with --data"


class Photo(NamedTuple):
    sample: Sample
    pixels: Pixels


def acceptance_set(bundle: Bundle, model: Model, data: Path | None, remap: Remap) -> Dataset:
    """From `data`, or else from the data that the bundle was trained on."""
    trained_on = bundle.manifest.origin.get("data")
    if data is None and not (trained_on and Path(trained_on).exists()):
        raise InputError(f"the gate needs board-acceptance photos; {_HOW_TO_GET_SOME}")
    dataset = read_dataset(data or Path(trained_on or ""), model.manifest.labels, remap)
    held_out = dataset.split("board_acceptance")
    if not held_out.samples and (data is None or len({sample.split for sample in dataset.samples}) > 1):
        raise InputError(f"{data or trained_on} has no board_acceptance split; {_HOW_TO_GET_SOME}")
    dataset = fitted_to(model, held_out if held_out.samples else dataset)
    refuse_known(bundle, (sample.image for sample in dataset.samples))
    return dataset


def refuse_known(bundle: Bundle, photos: Iterable[Path]) -> None:
    known = bundle.known_images()
    if seen := [photo for photo in photos if sha256_of(photo) in known]:
        raise InputError(
            f"{len(seen):,} photos trained, calibrated or tuned this model, so they prove nothing: {some_of(seen, 3)}"
        )


def choose_photos(model: Model, dataset: Dataset, count: int) -> list[Photo]:
    """Up to `count`, taken from the classes in turn."""
    manifest = model.manifest
    usable = [s for s in dataset.samples if is_known(s, manifest) and (s.boxes or not manifest.detection)]
    samples = in_turn(usable)[:count]
    if len(samples) < LEAST_PHOTOS:
        kind = "labelled boxes" if manifest.detection else "one of the model's classes"
        raise InputError(f"the gate needs at least {LEAST_PHOTOS} photos with {kind}, and there are {len(samples)}")
    pictures = map_on_cores(lambda sample: as_board_pixels(model.pixels(open_rgb(sample.image))), samples)
    return list(map(Photo, samples, pictures))
