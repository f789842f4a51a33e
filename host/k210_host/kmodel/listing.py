"""A kmodel's layers, memory and time, as plain data."""

from typing import Any

from msgspec.structs import asdict

from k210_host.kmodel.checker import check_structure
from k210_host.kmodel.convolution import Convolution
from k210_host.kmodel.layer import Layer
from k210_host.kmodel.layout import LINE_BYTES, shape_text
from k210_host.kmodel.memory import (
    BUILDS,
    CANMV_BUILDS,
    Build,
    fit_text,
    fits,
    fitting_builds,
    has_second_buffer,
    needed_bytes,
    obstacle,
)
from k210_host.kmodel.summary import Summary, summarise
from k210_host.kmodel.timing import forward_seconds, frames_per_second, work_by_layer
from k210_host.kmodel.v3.container import read_header, read_model
from k210_host.kmodel.v4.graph import read_graph


def list_kmodel(data: bytes) -> dict[str, Any]:
    summary, work = summarise(data), work_by_layer(data)
    rows, convolutions = _v3_rows(data) if summary.version == 3 else _v4_rows(data)
    forward_s, builds = forward_seconds(data), fitting_builds(summary)
    return asdict(summary) | {
        "main_buffer_bytes": summary.heap_bytes - summary.file_bytes,
        "kpu_ram_bytes": max(map(_kpu_ram_bytes, convolutions), default=0),
        "multiplies": sum(layer.multiplies for layer in convolutions),
        "layers": [row | {"ms": round(1000 * each.seconds, 3)} for row, each in zip(rows, work, strict=True)],
        "forward_ms": round(1000 * forward_s, 2),
        **list_fit(summary, forward_s),
        "faults": check_structure(data) or ([] if builds else [fit_text(summary)]),
    }


def list_fit(summary: Summary, work_s: float) -> dict[str, Any]:
    """`work_s` is the models' time for one frame."""
    return {
        "needed_heap_bytes": needed_bytes(summary),
        "builds": [_build_row(summary, build, work_s) for build in (*BUILDS, *CANMV_BUILDS)],
    }


def _build_row(summary: Summary, build: Build, forward_s: float) -> dict[str, Any]:
    does_fit, rate = fits(summary, build), frames_per_second(forward_s, has_second_buffer(summary, build))
    return {
        "name": build.name,
        "image": build.image,
        "heap_bytes": build.heap_bytes,
        "needed_heap_bytes": needed_bytes(summary, runtime=build.runtime),
        "loads": build.takes_v4 or summary.version == 3,
        "obstacle": obstacle(summary, build),
        "fits": does_fit,
        "frames_per_second": round(rate, 1) if does_fit else None,
    }


def _v3_rows(data: bytes) -> tuple[list[dict[str, Any]], list[Convolution]]:
    model, bodies = read_model(data), read_header(data).bodies
    rows = [_row(layer) | {"bytes": body.end - body.start} for layer, body in zip(model.layers, bodies, strict=True)]
    return rows, model.convolutions


def _row(layer: Layer) -> dict[str, Any]:
    if not isinstance(layer, Convolution):
        values = sum(span.size for span in layer.writes) // layer.OUT_BYTES
        shape = layer.kpu_target.shape if layer.kpu_target else (values,)
        return {"kind": layer.NAME, "on": "CPU", "output": shape_text(shape)}
    pool = f", pool {layer.pool.name.lower().replace('_', ' ')}" if layer.pool else ""
    return {
        "kind": f"{layer.kernel}x{layer.kernel} {'depthwise' if layer.depthwise else layer.NAME}{pool}",
        "on": "KPU",
        "output": shape_text(layer.kpu_target.shape),
        "kpu_ram_bytes": _kpu_ram_bytes(layer),
    }


def _kpu_ram_bytes(layer: Convolution) -> int:
    return (layer.kpu_source.lines + layer.kpu_target.lines) * LINE_BYTES


def _v4_rows(data: bytes) -> tuple[list[dict[str, Any]], list[Convolution]]:
    rows, convolutions = [], []
    for operation in read_graph(data).operations:
        if layer := operation.options.get("layer"):
            convolutions.append(layer)
            row = _row(layer)
        else:
            shape = (operation.target or operation.sources[0]).shape
            row = {"on": "CPU" if operation.target else "KPU", "output": shape_text(shape)}
        rows.append(row | {"kind": operation.name, "bytes": operation.body_bytes})
    return rows, convolutions
