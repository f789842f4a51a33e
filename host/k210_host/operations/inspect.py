"""What a model is made of, and whether a board can run it."""

from importlib import import_module
from pathlib import Path
from typing import Any

from k210_host.base.errors import InputError
from k210_host.base.files import read_bytes
from k210_host.base.limits import MAX_KMODEL_BYTES
from k210_host.bundle.describe import board_summary
from k210_host.bundle.settings import camera_window
from k210_host.bundle.store import Bundle
from k210_host.kmodel.listing import list_fit, list_kmodel
from k210_host.kmodel.memory import fit_text, fitting_builds
from k210_host.kmodel.timing import CROP_S
from k210_host.readers.source_files import is_source_model


def inspect_file(path: Path) -> dict[str, Any]:
    if is_source_model(path):
        # The compiler belongs to the tools, which are loaded only by name and only when called for.
        return dict(import_module("k210_tools.compile.outline").list_onnx(path))
    return _list_file(path)


def inspect_bundle(bundle: Bundle) -> dict[str, Any]:
    """With a finder, the heap and the builds are those of both models, and the frame rate is for one item in view."""
    manifest = bundle.manifest
    result = _list_file(bundle.kmodel_path)
    result.update(task=manifest.task, labels=manifest.names)
    try:
        both = board_summary(bundle)
        camera_window(manifest.input.width, manifest.input.height)
    except InputError as error:
        result["faults"].append(str(error))
        return result
    if bundle.finder_path:
        finder = _list_file(bundle.finder_path)
        result |= list_fit(both, (finder["forward_ms"] + result["forward_ms"]) / 1000 + CROP_S)
        result["finder"] = {key: value for key, value in finder.items() if key not in ("builds", "needed_heap_bytes")}
        result["faults"] += [f"the finder: {fault}" for fault in finder["faults"]]
        if not (result["faults"] or fitting_builds(both)):
            result["faults"].append(fit_text(both))
    return result


def _list_file(path: Path) -> dict[str, Any]:
    data = read_bytes(path, MAX_KMODEL_BYTES)
    try:
        return list_kmodel(data)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
