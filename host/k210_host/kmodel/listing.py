"""A kmodel's layers and memory, as plain data."""

from typing import Any

from msgspec.structs import asdict

from k210_host.kmodel import v4
from k210_host.kmodel.checker import check_structure
from k210_host.kmodel.container import read_header, read_model
from k210_host.kmodel.convolution import Convolution
from k210_host.kmodel.layers import Layer
from k210_host.kmodel.layout import LINE_BYTES, shape_text
from k210_host.kmodel.summary import summarise


def list_kmodel(data: bytes) -> dict[str, Any]:
    summary = summarise(data)
    details = _v3_details(data) if summary.version == 3 else _v4_details(data)
    return asdict(summary) | details | {"faults": check_structure(data)}


def _v3_details(data: bytes) -> dict[str, Any]:
    model, bodies = read_model(data), read_header(data).bodies
    rows = [_row(layer) | {"bytes": body.end - body.start} for layer, body in zip(model.layers, bodies, strict=True)]
    return {
        "main_buffer_bytes": model.main_bytes,
        "kpu_ram_bytes": max(row.get("kpu_ram_bytes", 0) for row in rows),
        "multiplies": sum(layer.multiplies for layer in model.convolutions),
        "layers": rows,
    }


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
        "kpu_ram_bytes": (layer.kpu_source.lines + layer.kpu_target.lines) * LINE_BYTES,
    }


def _v4_details(data: bytes) -> dict[str, Any]:
    outline = v4.read_outline(data)
    rows = [
        {"kind": node.name, "on": "KPU" if node.on_kpu else "CPU", "bytes": node.body_bytes} for node in outline.nodes
    ]
    return {"main_buffer_bytes": outline.main_bytes, "layers": rows}
