"""Two models side by side, on the classes that they share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from k210_host.base.errors import InputError
from k210_host.base.label_names import name_key
from k210_host.inference.model import Model
from k210_tools.data.dataset import Dataset, Sample, some_of
from k210_tools.evaluate.evaluate import evaluate_model, fitted_to
from k210_tools.evaluate.running import Progress


def compare(
    model: Model, other: Model, dataset: Dataset, as_camera: bool = False, on_photo: Progress | None = None
) -> dict[str, Any]:
    """Each model answers with all its classes, as on a board. Photos of a class that only one knows are left out."""
    if model.manifest.task != other.manifest.task:
        raise InputError(f"a {model.manifest.task} cannot be compared with a {other.manifest.task}")
    foods = [_foods(one) for one in (model, other)]
    shared = [name for key, name in foods[0].items() if key in foods[1]]
    if not shared:
        raise InputError(
            f"the models share no class: they know {' and '.join(some_of([*one.values()]) for one in foods)}"
        )
    unshared = {sample.image for one in (model, other) for sample in _of_other_foods(dataset, one, shared)}
    common = dataset.having(sample for sample in dataset.samples if sample.image not in unshared)
    networks = ({one.nearest_to_board: one.networks[one.nearest_to_board]} for one in (model, other))
    results = [
        evaluate_model(replace(one, networks=network), common, as_camera=as_camera, on_photo=on_photo)
        for one, network in zip((model, other), networks, strict=True)
    ]
    return {"classes": shared, "known": results[0]["known"], "unknown": results[0]["unknown"]} | {
        side: _figures(result) for side, result in zip(("this", "other"), results, strict=True)
    }


def _foods(model: Model) -> dict[str, str]:
    return {name_key(name): name for name in model.manifest.names if name != model.manifest.background}


def _of_other_foods(dataset: Dataset, model: Model, shared: Sequence[str]) -> list[Sample]:
    keys = set(map(name_key, shared))
    own = {model.manifest.names.index(name) for key, name in _foods(model).items() if key not in keys}
    return [sample for sample in fitted_to(model.manifest, dataset).samples if own.intersection(sample.class_ids)]


def _figures(result: dict[str, Any]) -> dict[str, Any]:
    precision = result["details_of"]
    total, each = ("map50", "ap50") if result["decoder"] else ("top1", "top1")
    return {
        total: result[f"{precision}_{total}"],
        **result["operating_point"],
        "per_class": {entry["label"]: entry[f"{precision}_{each}"] for entry in result["per_class"]},
    }
