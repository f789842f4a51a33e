"""Finds what would fail on the chip although it simulates: load counts, strides, DMA sizes, alignment, data flow."""

from collections.abc import Iterator

import numpy as np

from k210_host.base.errors import InputError
from k210_host.kmodel import layout, v4
from k210_host.kmodel.container import Body, Model, read_header, read_model
from k210_host.kmodel.convolution import ALIGNMENTS, RECORD, Convolution
from k210_host.kmodel.layers import FullyConnected, QuantisedAdd
from k210_host.kmodel.layout import FeatureMap, Pool, Shape, round_up, shape_text
from k210_host.kmodel.registers import ARITHMETIC_FIELDS, channels_per_load, structural_registers
from k210_host.kmodel.versions import identify

_SET_BY_RUNTIME = ("int_en", "send_data_out")


def check_structure(data: bytes) -> list[str]:
    """Every fault found; an empty list is a pass. Of a V4 file, only the outer layout is checked."""
    try:
        if identify(data) == 4:
            v4.read_outline(data)
            return []
        model = read_model(data)
    except InputError as error:
        return [str(error)]
    found = [*_kpu_flow_faults(model), *_main_flow_faults(model)]
    for index, (layer, body) in enumerate(zip(model.layers, read_header(data).bodies, strict=True)):
        found += [(index, fault) for fault in _alignment_faults(data, body)]
        if isinstance(layer, Convolution):
            found += [(index, fault) for fault in _convolution_faults(layer)]
    faults = [f"layer {index} ({model.layers[index].NAME}): {fault}" for index, fault in sorted(found)]
    if (heap_bytes := model.heap_bytes(len(data))) > layout.MAIN_RAM_BYTES:
        faults.append(f"the model needs {heap_bytes:,} bytes of RAM, and a K210 has {layout.MAIN_RAM_BYTES:,}")
    return faults


def limit_faults(source: Shape, out_channels: int, kernel: int, depthwise: bool, pool: Pool) -> Iterator[str]:
    """Why the KPU cannot run a convolution of this geometry, and what to change."""
    channels, height, width = source
    target = (out_channels, height // pool.stride, width // pool.stride)
    if max(channels, out_channels) > layout.MAX_CHANNELS:
        yield f"{max(channels, out_channels):,} channels is over the KPU's {layout.MAX_CHANNELS:,}; use fewer"
        return
    if min(target[1:]) < layout.MIN_SIDE:
        yield f"a {shape_text(target[1:])} map is under the KPU's 4x4; use a larger input or one stride less"
    if width > layout.MAX_WIDTH or height > layout.MAX_HEIGHT:
        yield (
            f"a map {width} wide and {height} high is over the KPU's {layout.MAX_WIDTH} by {layout.MAX_HEIGHT}; "
            "use a smaller input"
        )
    elif target[1] * target[2] > 1 << 16:
        yield f"a {shape_text(target[1:])} output is over the KPU's 65,536 pixels; use a smaller input or a stride"
    if depthwise and pool:
        yield "a depthwise layer cannot pool; pool in the 1x1 convolution after it"
    if (loads := -(-out_channels // channels_per_load(channels, out_channels, kernel, depthwise))) > layout.MAX_LOADS:
        yield f"its weights need {loads} loads and the KPU allows {layout.MAX_LOADS}; use fewer channels or depthwise"
    if (lines := FeatureMap(0, *source).lines + FeatureMap(0, *target).lines) > layout.RAM_LINES:
        yield (
            f"its input and output need {lines * layout.LINE_BYTES:,} bytes of KPU RAM, which has "
            f"{layout.RAM_LINES * layout.LINE_BYTES:,}; use a smaller input or fewer channels"
        )


def _convolution_faults(layer: Convolution) -> Iterator[str]:
    source, target = layer.kpu_source, layer.kpu_target
    yield from limit_faults(source.shape, target.channels, layer.kernel, layer.depthwise, layer.pool)
    if source.overlaps(target):
        yield "its input and output overlap in KPU RAM"
    expected = structural_registers(source, target, layer.kernel, layer.depthwise, layer.pool, layer.weight_bytes)
    for name, value in expected.items():
        if layer.registers[name] != value and name not in ARITHMETIC_FIELDS + _SET_BY_RUNTIME:
            yield f"register field {name} is {layer.registers[name]} and should be {value}"


def _alignment_faults(data: bytes, body: Body) -> Iterator[str]:
    if body.end % 8:
        yield f"its body ends at offset {body.end:,}, which is not a multiple of 8"
    if body.type == Convolution.TYPE:
        for (name, alignment), offset in zip(ALIGNMENTS.items(), RECORD.unpack_from(data, body.start)[2:], strict=True):
            if offset % alignment:
                yield f"the offset of its {name}, {offset:,}, is not a multiple of {alignment}"


def _kpu_flow_faults(model: Model) -> Iterator[tuple[int, str]]:
    first = model.layers[0]
    held = [first.kpu_source] if isinstance(first, Convolution) else []
    for index, layer in enumerate(model.layers):
        if isinstance(layer, Convolution) and not _is_held(layer.kpu_source, held):
            source = layer.kpu_source
            yield index, f"no earlier layer leaves a {shape_text(source.shape)} map at line {source.line} of KPU RAM"
        if target := layer.kpu_target:
            held = [target, *(other for other in held if not other.overlaps(target))]


def _is_held(source: FeatureMap, held: list[FeatureMap]) -> bool:
    """A layer may read several maps of one size that lie end to end, as one map with all their channels."""
    parts = {part.line: part for part in held if part.shape[1:] == source.shape[1:]}
    line, channels = source.line, source.channels
    while line in parts and channels > parts[line].channels:
        line, channels = parts[line].end_line, channels - parts[line].padded_channels
    return line in parts and channels == parts[line].channels


def _main_flow_faults(model: Model) -> Iterator[tuple[int, str]]:
    written = np.zeros(model.main_bytes, bool)
    for index, layer in enumerate(model.layers):
        is_input = index == 0 and isinstance(layer, FullyConnected)
        for span in layer.reads:
            written[span.start : span.end] |= is_input
            if not written[span.start : span.end].all():
                yield index, f"it reads {span.size:,} bytes at offset {span.start:,} that no earlier layer wrote"
        for span in layer.writes:
            written[span.start : span.end] = True
            in_words = isinstance(layer, Convolution | QuantisedAdd)
            if in_words and (span.start % 8 or round_up(span.end, 8) > model.main_bytes):
                yield index, "it writes 8 bytes at a time, to a block that is not aligned and rounded up to 8"
    for number, span in enumerate(model.outputs):
        if not written[span.start : span.end].all():
            yield len(model.layers) - 1, f"part of output {number} is never written"
