"""`host infer`."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import click
from PIL import Image

from k210_firmware.k210_rule import TOP, UNKNOWN, UNKNOWN_ITEM_REASON
from k210_host.base.arrays import Floats
from k210_host.base.cores import try_on_cores
from k210_host.base.errors import InputError
from k210_host.base.files import refuse_overwrite, replacing
from k210_host.base.tables import columns
from k210_host.commands.model_options import model_options
from k210_host.commands.options import EXISTING, PATH, force_option
from k210_host.commands.output import finish, json_option
from k210_host.inference.decision import Prediction, decide, ranking, reason_for
from k210_host.inference.drawing import draw_boxes
from k210_host.inference.items import as_detections, main_scores
from k210_host.inference.loading import Given, as_on_board, load_model, load_raw
from k210_host.inference.model import Model
from k210_host.kmodel.layout import shape_text
from k210_host.vision.boxes import Detections
from k210_host.vision.images import find_images, open_rgb, stored_geometry

_SIDEWAYS = (5, 6, 7, 8)
"""EXIF orientations."""


@click.command()
@click.argument("model_path", metavar="MODEL", type=EXISTING)
@click.argument("images", nargs=-1, required=True)
@click.option("--output", "-o", type=PATH, metavar="DIR", help="Save the boxes, drawn on each photo.")
@click.option("--fp32", is_flag=True, help="Run a bundle's ONNX model in place of its kmodel.")
@click.option("--as-eval", is_flag=True, help="Prepare photos as host eval does: a detector sees all of each.")
@model_options
@force_option
@json_option()
def command(
    model_path: Path, images: tuple[str, ...], output: Path | None, fp32: bool, as_eval: bool, force: bool, **given: Any
) -> None:
    """Run a bundle, kmodel, ONNX or TFLite file on photos, folders or globs, and show its items or its top 5.

    A bundle's kmodel sees each photo as its board would, cropped to the camera's window.
    """
    photos = list(dict.fromkeys(photo for entry in images for photo in find_images(entry)))
    if not output and (run := load_raw(model_path, Given(**given))):
        _finish(photos, lambda photo: _raw(photo, run(open_rgb(photo))), task=None)
    model = load_model(model_path, Given(**given), ["fp32" if fp32 else "int8"])
    model = model if fp32 or as_eval else as_on_board(model)
    if output and not model.manifest.has_boxes:
        raise InputError("--output draws boxes, and this model gives none")
    drawings = _drawing_paths(photos, output, force) if output else {}
    facts = {"task": model.manifest.task, "precision": model.nearest_to_board}
    _finish(photos, lambda photo: _infer(model, photo, drawings.get(photo)), **facts)


def _finish(photos: list[Path], work: Callable[[Path], dict[str, Any]], **facts: Any) -> NoReturn:
    outcomes = try_on_cores(work, photos)
    results = [
        {"image": photo, "error": str(outcome)} if isinstance(outcome, InputError) else outcome
        for photo, outcome in zip(photos, outcomes, strict=True)
    ]
    status = InputError.exit_status if any("error" in result for result in results) else 0
    finish({**facts, "images": results}, "\n".join(map(_text, results)), status)


def _drawing_paths(photos: list[Path], folder: Path, force: bool) -> dict[Path, Path]:
    paths, seen = {}, Counter[str]()
    for photo in photos:
        seen[photo.stem.casefold()] += 1
        count = seen[photo.stem.casefold()]
        paths[photo] = folder / f"{photo.stem}.boxes{count if count > 1 else ''}.jpg"
        refuse_overwrite(paths[photo], force)
    return paths


def _infer(model: Model, path: Path, drawing: Path | None) -> dict[str, Any]:
    manifest, network = model.manifest, model.networks[model.nearest_to_board]
    # A large photo is decoded at a fraction of its size, as for eval. Its boxes are still in its own pixels.
    pixels, names = model.pixels(open_rgb(path, at_least_px=4 * max(model.size))), manifest.names
    (width, height), orientation = stored_geometry(path)
    size = (height, width) if orientation in _SIDEWAYS else (width, height)
    prediction: Prediction
    details: dict[str, Any] = {}
    if manifest.detection:
        prediction = found = model.detections(network.run(pixels), size, manifest.thresholds.score)
        details["boxes"] = _boxes(found, names)
        found = found.select((-found.scores).argsort())
    elif network.items:
        items = network.items(pixels)
        prediction, found = main_scores(items, len(names)), model.in_photo(as_detections(items), size)
    else:
        prediction, found = network.probabilities(network.run(pixels)), None
    decision = decide(prediction, manifest)
    label = names[decision.class_id] if decision.accepted else None
    if not isinstance(prediction, Detections):
        top = ranking(prediction, TOP)
        details["top5"] = [{"label": names[i], "class_id": i, "score": float(prediction[i])} for i in top]
    if found is None:
        details["items"] = [{"label": label, "score": decision.score, "box": [0, 0, *size]}]
    else:
        details |= {"items": _items(found, names), "drawing": drawing}
        if drawing:
            _save(draw_boxes(open_rgb(path), found, names), drawing)
    return {"image": path, "accepted": label, "reason": reason_for(decision.letter, bool(manifest.finder)), **details}


def _items(found: Detections, names: list[str]) -> list[dict[str, Any]]:
    return [
        {"label": None if class_id == UNKNOWN else names[class_id], "score": score, "box": list(map(round, corners))}
        for corners, score, class_id in zip(*(column.tolist() for column in found), strict=True)
    ]


def _raw(path: Path, outputs: list[Floats]) -> dict[str, Any]:
    return {
        "image": path,
        "outputs": [{"shape": output.shape, "values": output.ravel().tolist()} for output in outputs],
    }


def _raw_text(result: dict[str, Any]) -> str:
    rows = [
        [f"  {number}", shape_text(output["shape"]), *(f"{pick(output['values']):.4g}" for pick in (min, max))]
        for number, output in enumerate(result["outputs"])
    ]
    advice = "raw outputs; --json gives their values, and --anchors or --decoder reads them as boxes"
    return f"{result['image']}: {advice}\n{columns(['  output', 'shape', 'lowest', 'highest'], rows, left=2)}"


def _boxes(detections: Detections, names: list[str]) -> list[dict[str, Any]]:
    rows = zip(*(column.tolist() for column in detections.select((-detections.scores).argsort())), strict=True)
    return [
        {"label": names[class_id], "class_id": class_id, "score": score, "xyxy": [round(edge, 1) for edge in corners]}
        for corners, score, class_id in rows
    ]


def _save(picture: Image.Image, path: Path) -> None:
    with replacing(path) as scratch:
        picture.save(scratch, "JPEG", quality=90)


def _text(result: dict[str, Any]) -> str:
    if "error" in result:
        return f"Error: {result['error']}"
    if "outputs" in result:
        return _raw_text(result)
    lines = [f"{result['image']}: {result['accepted'] or 'UNKNOWN (' + result['reason'] + ')'}"]
    rows = [
        [f"  {item['label'] or UNKNOWN_ITEM_REASON}", f"{item['score']:.3f}", *item.get("box", ())]
        for item in result["items" if "drawing" in result else "top5"]
    ]
    if rows:
        lines.append(columns(["  label", "score", "left", "top", "right", "bottom"][: len(rows[0])], rows))
    if result.get("drawing"):
        lines.append(f"  drawn in {result['drawing']}")
    return "\n".join(lines)
