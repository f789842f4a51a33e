"""host inspect"""

from importlib import import_module
from pathlib import Path
from typing import Any

import click

from k210_host.base.errors import InputError
from k210_host.base.files import read_bytes
from k210_host.base.limits import MAX_KMODEL_BYTES
from k210_host.base.tables import columns
from k210_host.bundle.describe import check_fit
from k210_host.bundle.settings import camera_window
from k210_host.bundle.store import MANIFEST_NAME, load_bundle
from k210_host.commands.bundle import bundle_summary
from k210_host.commands.options import EXISTING
from k210_host.commands.output import finish, json_option
from k210_host.kmodel.layout import LINE_BYTES, RAM_LINES, shape_text
from k210_host.kmodel.listing import list_kmodel
from k210_host.kmodel.summary import summarise
from k210_host.readers.source_files import is_source_model

_TITLES = {
    "node": "ONNX node",
    "kind": "kind",
    "on": "on",
    "output": "output",
    "bytes": "bytes",
    "kpu_ram_bytes": "KPU RAM",
    "ms": "ms",
}


@click.command("inspect")
@click.argument("model", type=EXISTING, default=".")
@json_option()
def command(model: Path) -> None:
    """Show the layers of a bundle, kmodel, ONNX or TFLite file, the firmware builds that it fits, and its speed.

    Exits with 1 if the model cannot run on a board.
    """
    result: dict[str, Any]
    is_source = is_source_model(model)
    if model.is_dir() or model.name == MANIFEST_NAME:
        bundle = load_bundle(model)
        result = _list_file(bundle.kmodel_path) | {"task": bundle.manifest.task, "labels": bundle.manifest.names}
        title = bundle_summary(bundle)
        try:
            check_fit(bundle.manifest, summarise(bundle.kmodel_path.read_bytes()))
            camera_window(bundle.manifest.input.width, bundle.manifest.input.height)
        except InputError as error:
            result["faults"].append(str(error))
    elif is_source:
        # The compiler belongs to the tools, which are loaded only by name and only when called for.
        result = import_module("k210_tools.compile.outline").list_onnx(model)
        title = f"{model}: " + ", ".join(f"{count} {kind}" for kind, count in result["onnx_nodes"].items())
    else:
        result, title = _list_file(model), str(model)
    if "obstacle" in result:
        parts = [result["obstacle"]]
    else:
        parts = [_table(result["layers"]), _totals(result), _builds(result), _check(result["faults"])]
    finish(
        result,
        "\n\n".join([title, *result.get("notes", ()), *parts]),
        1 if result.get("faults") or "obstacle" in result else 0,
    )


def _list_file(path: Path) -> dict[str, Any]:
    data = read_bytes(path, MAX_KMODEL_BYTES)
    try:
        return list_kmodel(data)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _table(layers: list[dict[str, Any]]) -> str:
    keys = [key for key in _TITLES if any(key in layer for layer in layers)]
    rows = [[index, *(_cell(layer.get(key, "")) for key in keys)] for index, layer in enumerate(layers)]
    return columns(["", *(_TITLES[key] for key in keys)], rows, left=keys.index("on") + 2)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.2f}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def _totals(result: dict[str, Any]) -> str:
    source = shape_text(result["input_shape"]) if result["input_shape"] else "a vector"
    sizes = " and ".join(f"{size:,}" for size in result["output_sizes"])
    values = "floats" if result["float_output"] else "bytes"
    if result["ends_in_softmax"] or result["ends_in_sigmoid"]:
        values = "probabilities"
    return "\n".join(
        [
            f"{'Compiles to ' if 'onnx_nodes' in result else ''}kmodel V{result['version']}: "
            f"{result['file_bytes']:,} bytes, from {source} to {sizes} {values}",
            f"Heap: {result['heap_bytes']:,} bytes, with a main buffer of {result['main_buffer_bytes']:,}; "
            f"{-(-result['needed_heap_bytes'] // 1024):,} KiB with the LCD and the camera",
            f"KPU RAM: {result['kpu_ram_bytes']:,} of {RAM_LINES * LINE_BYTES:,} bytes in the largest layer",
            f"KPU work: {result['multiplies']:,} multiplies a frame",
            f"Time: about {result['forward_ms']:.1f} ms a frame (an estimate, not a measurement on a board)",
        ]
    )


def _builds(result: dict[str, Any]) -> str:
    def verdict(build: dict[str, Any]) -> str:
        if build["fits"]:
            return f"fits, about {build['frames_per_second']:g} frames a second"
        return str(build["obstacle"] or "does not fit")

    rows = [
        [
            build["name"],
            *(f"{-(-build[key] // 1024):,} KiB" for key in ("heap_bytes", "needed_heap_bytes")),
            verdict(build),
        ]
        for build in result["builds"]
    ]
    return columns(["Firmware build", "free heap", "needed", "this model"], rows, left=4)


def _check(faults: list[str]) -> str:
    return "Structure check: " + ("\n  ".join(["FAILED", *faults]) if faults else "passed")
