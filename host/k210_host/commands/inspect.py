"""host inspect"""

from pathlib import Path
from typing import Any

import click

from k210_host.base.tables import columns
from k210_host.bundle.store import MANIFEST_NAME, load_bundle
from k210_host.commands.bundle import bundle_summary
from k210_host.commands.options import EXISTING
from k210_host.commands.output import finish, json_option
from k210_host.kmodel.layout import LINE_BYTES, RAM_LINES, shape_text
from k210_host.operations.inspect import inspect_bundle, inspect_file

_TITLES = {
    "node": "ONNX node",
    "kind": "kind",
    "on": "on",
    "output": "output",
    "bytes": "bytes",
    "kpu_ram_bytes": "KPU RAM",
    "ms": "ms",
}
_NAMER = "The namer, which runs for each item. The builds below are for both models, with one item in view:"


@click.command("inspect")
@click.argument("model", type=EXISTING, default=".")
@json_option()
def command(model: Path) -> None:
    """Show the layers of a bundle, kmodel, ONNX or TFLite file, the firmware builds that it fits, and its speed.

    Exits with 1 if the model cannot run on a board.
    """
    if model.is_dir() or model.name == MANIFEST_NAME:
        bundle = load_bundle(model)
        result, title = inspect_bundle(bundle), bundle_summary(bundle)
    else:
        result, title = inspect_file(model), str(model)
    if "onnx_nodes" in result:
        title += ": " + ", ".join(f"{count} {kind}" for kind, count in result["onnx_nodes"].items())
    if "obstacle" in result:
        parts = [result["obstacle"]]
    else:
        parts = [_table(result["layers"]), _totals(result), _builds(result), _check(result["faults"])]
    if finder := result.get("finder"):
        parts[:0] = ["The finder, which runs once a frame:", _table(finder["layers"]), _totals(finder), _NAMER]
    finish(
        result,
        "\n\n".join([title, *result.get("notes", ()), *parts]),
        1 if result.get("faults") or "obstacle" in result else 0,
    )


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
            f"Heap: {result['heap_bytes']:,} bytes, with a main buffer of {result['main_buffer_bytes']:,}",
            f"KPU RAM: {result['kpu_ram_bytes']:,} of {RAM_LINES * LINE_BYTES:,} bytes in the largest layer",
            f"KPU work: {result['multiplies']:,} multiplies a run",
            f"Time: about {result['forward_ms']:.1f} ms a run (an estimate, not a measurement on a board)",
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
    return columns(["Firmware build", "free heap", "needed with LCD and camera", "this model"], rows, left=4)


def _check(faults: list[str]) -> str:
    return "Structure check: " + ("\n  ".join(["FAILED", *faults]) if faults else "passed")
