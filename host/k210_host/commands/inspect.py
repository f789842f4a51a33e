"""host inspect"""

from importlib import import_module
from pathlib import Path
from typing import Any

import click

from k210_host.base.errors import InputError
from k210_host.base.files import read_bytes
from k210_host.base.limits import MAX_KMODEL_BYTES
from k210_host.bundle.store import MANIFEST_NAME, load_bundle
from k210_host.commands.bundle import bundle_summary
from k210_host.commands.options import EXISTING
from k210_host.commands.output import finish, json_option
from k210_host.kmodel.layout import LARGEST_HEAP_BYTES, LINE_BYTES, RAM_LINES, USUAL_HEAP_BYTES, shape_text
from k210_host.kmodel.listing import list_kmodel
from k210_host.kmodel.versions import EXPLANATIONS
from k210_host.views.tables import columns

_TITLES = {
    "node": "ONNX node",
    "kind": "kind",
    "on": "on",
    "output": "output",
    "bytes": "bytes",
    "kpu_ram_bytes": "KPU RAM",
}


@click.command("inspect")
@click.argument("model", type=EXISTING, default=".")
@json_option()
def command(model: Path) -> None:
    """Show the layers of a bundle, kmodel or ONNX file, where each runs, and the memory that it needs.

    Exits with 1 if a kmodel fails the structure check.
    """
    result: dict[str, Any]
    if model.is_dir() or model.name == MANIFEST_NAME:
        bundle = load_bundle(model)
        result = _list_file(bundle.kmodel_path) | {"task": bundle.manifest.task, "labels": bundle.manifest.names}
        title = bundle_summary(bundle)
    elif model.suffix.lower() == ".onnx":
        # The compiler belongs to the tools, which are loaded only by name and only when called for.
        result = import_module("k210_tools.compile.outline").list_onnx(model)
        title = f"{model}: " + ", ".join(f"{count} {kind}" for kind, count in result["onnx_nodes"].items())
    else:
        result, title = _list_file(model), str(model)
    parts = [title, result["obstacle"]] if "obstacle" in result else [title, _table(result["layers"]), _totals(result)]
    finish(result, "\n\n".join(parts), 1 if result.get("faults") else 0)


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
    return f"{value:,}" if isinstance(value, int) else str(value)


def _totals(result: dict[str, Any]) -> str:
    source = shape_text(result["input_shape"]) if result["input_shape"] else "a vector"
    sizes = " and ".join(f"{size:,}" for size in result["output_sizes"])
    values = "probabilities" if result["ends_in_softmax"] else "floats" if result["float_output"] else "bytes"
    lines = [
        f"{'Compiles to ' if 'onnx_nodes' in result else ''}kmodel V{result['version']}: "
        f"{result['file_bytes']:,} bytes, from {source} to {sizes} {values}",
        f"Heap: {result['heap_bytes']:,} bytes, with a main buffer of {result['main_buffer_bytes']:,} "
        f"(MaixPy leaves about {USUAL_HEAP_BYTES >> 20} MiB, or {LARGEST_HEAP_BYTES >> 20} in a minimum build)",
    ]
    if result["version"] == 4:
        return "\n".join([*lines, f"Note: {EXPLANATIONS[4]}"])
    lines.append(f"KPU RAM: {result['kpu_ram_bytes']:,} of {RAM_LINES * LINE_BYTES:,} bytes in the largest layer")
    lines.append(f"KPU work: {result['multiplies']:,} multiplies a frame")
    return "\n".join(
        [*lines, "Structure check: " + ("\n  ".join(["FAILED", *result["faults"]]) if result["faults"] else "passed")]
    )
