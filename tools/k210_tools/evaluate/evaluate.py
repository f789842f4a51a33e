"""One evaluation, as the JSON object that `host eval` prints."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec

from k210_host.base.errors import InputError
from k210_host.bundle.manifest import Manifest
from k210_host.bundle.seen import seen_among
from k210_host.bundle.store import Bundle
from k210_host.inference.items import cropped, finder_of
from k210_host.inference.loading import bundle_model
from k210_host.inference.model import Model
from k210_host.judging.diagnosis.causes import Names, conclude
from k210_host.judging.diagnosis.experiments import SCORE_FLOOR, without_finder
from k210_tools.data.dataset import Dataset, Sample, some_of
from k210_tools.data.relabel import relabel
from k210_tools.evaluate.classifier import classifier_figures
from k210_tools.evaluate.detector import detector_figures
from k210_tools.evaluate.diagnosis import finding_of
from k210_tools.evaluate.precision import MATCH_IOU
from k210_tools.evaluate.running import Progress, photo_for, run_model
from k210_tools.evaluate.shares import by_source, collage_figures, photo_counts

FORMAT_VERSION = 1
RESULT_NAME, PAGE_NAME = "eval.json", "eval.html"
REPORT_NAMES = (RESULT_NAME, PAGE_NAME, "thresholds.png", "confusion.png")
HEADLINE_KEYS = ("fp32_top1", "int8_top1", "fp32_top5", "int8_top5", "agreement", "fp32_map50", "int8_map50")
_MAP_SETTINGS = {"match_iou": MATCH_IOU, "score_floor": SCORE_FLOOR}


def evaluate(bundle: Bundle, dataset: Dataset, on_photo: Progress | None = None) -> dict[str, Any]:
    return evaluate_model(bundle_model(bundle), dataset, on_photo=on_photo)


def evaluate_model(
    model: Model,
    dataset: Dataset,
    *,
    as_camera: bool = False,
    layers: bool = False,
    names: Names | None = None,
    on_photo: Progress | None = None,
) -> dict[str, Any]:
    """A figure that this model or this data cannot give is None. With `names`, it says why a model fails."""
    manifest = model.manifest
    run = run_model(model, fitted_to(manifest, dataset), as_camera, on_photo)
    dataset, samples = run.dataset, run.dataset.samples
    figures = (detector_figures if manifest.detection else classifier_figures)(run, manifest, model.nearest_to_board)
    seen = model.bundle.seen_entries() if model.bundle else ()
    finding = finding_of(model, samples, run.predictions) if names else None
    return {
        "format": FORMAT_VERSION,
        "task": manifest.task,
        **dict.fromkeys(HEADLINE_KEYS),
        "images": len(samples),
        **photo_counts(samples, manifest),
        "seen_before": len(seen_among(seen, (sample.image for sample in samples))) if seen else 0,
        "data_sha256": dataset.sha256,
        "model_sha256": manifest.sha256,
        "labels": manifest.names,
        "input": msgspec.to_builtins(manifest.input) | {"fit": model.fit, "rgb565": as_camera},
        "thresholds": msgspec.to_builtins(manifest.thresholds),
        "decoder": manifest.detection and msgspec.to_builtins(manifest.detection) | _MAP_SETTINGS,
        "details_of": model.nearest_to_board,
        **figures,
        "by_source": by_source(samples, run.predictions[model.nearest_to_board], manifest),
        "collages": collage_figures(samples, run.collages, run.predictions[model.nearest_to_board], manifest),
        "diagnosis": msgspec.to_builtins(conclude(finding, names)) if finding and names else None,
        "layers": _layer_errors(model, samples) if layers else [],
        "notes": list(dataset.notes),
    }


def fitted_to(manifest: Manifest, dataset: Dataset) -> Dataset:
    """In the model's class order, and without what cannot be a measure of it."""
    dataset = relabel(dataset, manifest.labels)
    notes = []
    if others := dataset.other_classes:
        if not any(sample.class_ids for sample in dataset.samples):
            raise InputError(
                f"the data has {some_of(others)}, and the model has none of them: it knows {some_of(manifest.names)}"
            )
        notes.append(f"the model has no class for these, so they count as unknowns: {some_of(others, 50)}")
    kept = []
    for sample in dataset.samples:
        if sample.model_labelled:
            notes.append(f"left out {sample.image}: it is model-labelled")
        elif manifest.detection or not sample.boxes:
            kept.append(sample)
        elif sample.class_id is not None or len(set(sample.class_ids)) == 1:
            class_id = sample.class_ids[0] if sample.class_id is None else sample.class_id
            kept.append(replace(sample, class_id=class_id, boxes=()))
        else:
            notes.append(f"left out {sample.image}: it shows several classes, and a classifier names one")
    if not kept:
        raise InputError(f"no photo can measure this model: {some_of(notes, 3) or 'the split is empty'}")
    return dataset.having(kept, notes)


def _layer_errors(model: Model, samples: Sequence[Sample]) -> Sequence[object]:
    if model.bundle is None or len(model.networks) < 2:
        return []
    # It brings onnx, which takes longer to import than a kmodel takes on fifty photos.
    from k210_tools.compile.check.layer_errors import PICTURES_USED, layer_errors

    spread = samples[:: -(-len(samples) // PICTURES_USED)]
    pictures = [model.pixels(photo_for(model, sample)) for sample in spread]
    if finder := finder_of(model.bundle):
        pictures = [cropped(one, box, finder.settings.crop_px) for one in pictures for box in finder.boxes(one)[:1]]
    return layer_errors(without_finder(model.bundle), pictures) if pictures else []
