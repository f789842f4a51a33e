"""From what the user names to an evaluation: the model, the photos to measure it on, and a model to compare with."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from k210_host.base.errors import InputError
from k210_host.base.label_names import name_key
from k210_host.bundle.manifest import Label
from k210_host.inference.loading import Given, load_model
from k210_host.judging.diagnosis.causes import Names
from k210_tools.data.dataset import Dataset
from k210_tools.data.layout import Remap
from k210_tools.data.read import read_dataset, read_negatives
from k210_tools.evaluate.comparison import compare
from k210_tools.evaluate.evaluate import evaluate_model


class Choice(NamedTuple):
    """Which photos."""

    data: Path
    split: str | None
    negatives: Sequence[Path]
    remap: Remap

    def read(self, labels: Sequence[Label]) -> Dataset:
        dataset = self._part(read_dataset(self.data, labels, self.remap), self.data)
        for folder in self.negatives:
            extra = read_negatives(folder, self.remap)
            extra = extra if all(sample.split is None for sample in extra.samples) else self._part(extra, folder)
            dataset = dataset.having([*dataset.samples, *extra.samples], extra.notes)
        return dataset

    def _part(self, dataset: Dataset, path: Path) -> Dataset:
        if self.split is None:
            return dataset.part_for("dev")
        part = dataset.having(sample for sample in dataset.samples if self.split in ("all", sample.split))
        if not part.samples:
            raise InputError(f"{path} has no {self.split} split")
        return part


def evaluate_path(
    path: Path,
    given: Given,
    photos: Choice,
    other_path: Path | None,
    as_camera: bool,
    layers: bool,
    on_step: Callable[[str, int, int], None],
) -> dict[str, Any]:
    model, other = load_model(path, given), load_model(other_path) if other_path else None
    known = {name_key(name) for name in model.manifest.names}
    more = [label for label in other.manifest.labels if name_key(label.en) not in known] if other else []
    dataset = photos.read([*model.manifest.labels, *more])
    names = Names(photos=str(photos.data), model_file="" if model.bundle else str(path)).of(model.bundle)
    on_photo = partial(on_step, "Running")
    result = evaluate_model(model, dataset, as_camera=as_camera, layers=layers, names=names, on_photo=on_photo)
    if other:
        comparison = compare(model, other, dataset, as_camera, partial(on_step, "Comparing"))
        result["comparison"] = {"other_model": str(other_path), **comparison}
    return result
