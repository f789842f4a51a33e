"""Finds what would go wrong on a board although it simulates: what the KPU cannot do, and what MaixPy does wrongly."""

from collections.abc import Iterator

import numpy as np

from k210_host.base.errors import InputError
from k210_host.kmodel import layout
from k210_host.kmodel.convolution import ALIGNMENTS, RECORD, Convolution
from k210_host.kmodel.layer import Layer, Span
from k210_host.kmodel.layout import FeatureMap, Pool, Shape, round_up, shape_text
from k210_host.kmodel.registers import ARITHMETIC_FIELDS, channels_per_load, structural_registers
from k210_host.kmodel.v3 import layers
from k210_host.kmodel.v3.container import Body, Model, read_header, read_model
from k210_host.kmodel.v4.graph import Graph, read_graph
from k210_host.kmodel.versions import identify

MAX_CPU_LAYERS_IN_A_ROW = 28
"""Each calls the next, with 896 bytes of a 32 KiB stack that the Python code above them also uses."""
_MAX_V4_OUTPUTS = 16
_MAX_LISTED_FLOATS = 512 * 1024 // 40
"""Floats go in as a Python list, at 40 bytes each of a 512 KiB heap."""
_SET_BY_RUNTIME = ("int_en", "send_data_out")
_COMPILE_AGAIN = "compile the model again with `host compile`"
_PADDED = layout.MIN_SIDE**2
_LOST_BYTE = f"that MaixPy does not copy from layer {{}}, whose width is a multiple of 64; {_COMPILE_AGAIN}"

Faults = Iterator[tuple[int, str]]
"""Each with the index of its layer."""


def check_structure(data: bytes) -> list[str]:
    """Every fault found; an empty list is a pass."""
    try:
        model = read_graph(data) if identify(data) == 4 else read_model(data)
    except InputError as error:
        return [str(error)]
    if isinstance(model, Graph):
        names, found = [operation.name for operation in model.operations], _v4_faults(model)
    else:
        names, found = [layer.NAME for layer in model.layers], _v3_faults(model, data)
    faults = [f"layer {index} ({names[index]}): {fault}" for index, fault in sorted(found)]
    if (heap_bytes := len(data) + model.main_bytes) > layout.MAIN_RAM_BYTES:
        faults.append(f"the model needs {heap_bytes:,} bytes of RAM, and a K210 has {layout.MAIN_RAM_BYTES:,}")
    return faults


def _v3_faults(model: Model, data: bytes) -> Faults:
    yield from _kpu_flow_faults(model)
    yield from _main_flow_faults(model)
    in_a_row = 0
    for index, (layer, body) in enumerate(zip(model.layers, read_header(data).bodies, strict=True)):
        own = _convolution_faults(layer) if isinstance(layer, Convolution) else _cpu_faults(layer, model, index)
        yield from ((index, fault) for fault in (*_alignment_faults(data, body), *own))
        in_a_row = 0 if isinstance(layer, Convolution) else in_a_row + 1
        if in_a_row == MAX_CPU_LAYERS_IN_A_ROW + 1:
            yield index, f"more than {MAX_CPU_LAYERS_IN_A_ROW} CPU layers in a row overflow MaixPy's stack"
    if model.convolutions and (last := model.convolutions[-1]).copy_to is None:
        at = max(index for index, layer in enumerate(model.layers) if layer is last)
        yield at, "it is the last on the KPU and its result is not fetched, which can hang kpu.forward"
    for number, span in enumerate(model.outputs):
        if model.producer(span).OUT_BYTES != model.layers[-1].OUT_BYTES:
            yield len(model.layers) - 1, f"MaixPy reads every output as this layer's type, and output {number} is not"


def _v4_faults(graph: Graph) -> Faults:
    if not graph.input.is_bytes and graph.input.values > _MAX_LISTED_FLOATS:
        yield 0, f"it takes {graph.input.values:,} floats, and MaixPy gives a picture only as bytes; {_COMPILE_AGAIN}"
    for index, operation in enumerate(graph.operations):
        options = operation.options
        if layer := options.get("layer"):
            yield from ((index, fault) for fault in _convolution_faults(layer))
        if options.get("lost"):
            yield index, f"MaixPy copies whole words, and so loses the last {options['lost']} bytes"
        if operation.name == "transposed conv2d" and options["bias"].any():
            yield index, "MaixPy leaves its bias out"
    if len(graph.outputs) > _MAX_V4_OUTPUTS:
        yield len(graph.operations) - 1, f"MaixPy takes {_MAX_V4_OUTPUTS} outputs, not {len(graph.outputs)}"


def _cpu_faults(layer: Layer, model: Model, index: int) -> Iterator[str]:
    if isinstance(layer, layers.FullyConnected) and layer.activation and not _is_clamped_later(layer, model, index):
        yield f"MaixPy ignores its {('ReLU', 'ReLU6')[layer.activation - 1]}; {_COMPILE_AGAIN}"
    if isinstance(layer, layers.WindowPool) and (
        (layer.out_width - 1) * layer.stride_x - layer.padding_x > layer.width
        or (layer.out_height - 1) * layer.stride_y - layer.padding_y > layer.height
    ):
        yield "a window starts past the edge of its map, where MaixPy reads other memory"
    if layer.writes and _overwrites_its_input(layer, layer.writes[0]):
        yield "it overwrites its input before it has read all of it"


def _is_clamped_later(dense: layers.FullyConnected, model: Model, index: int) -> bool:
    """Whether its result goes only to a quantize layer whose range does the activation's work."""
    (result,) = dense.writes
    for later in model.layers[index + 1 :]:
        if any(span.start < result.end and result.start < span.end for span in later.reads):
            if not isinstance(later, layers.Quantize) or later.bias < 0:
                return False
            if dense.activation == 2 and later.bias + 255 * later.scale > 6.001:
                return False
        # A block is reused only once its result is dead.
        if any(span.start < result.end and result.start < span.end for span in later.writes):
            return True
    return all(model.producer(output) is not dense for output in model.outputs)


def _overwrites_its_input(layer: Layer, target: Span) -> bool:
    """The runtime works forward, a value at a time, so some layers can write behind what they still have to read."""
    at = target.start
    for source in layer.reads:
        if isinstance(layer, layers.Concat):
            safe = source.start == at or source.start >= at + source.size
            at += source.size
        elif isinstance(layer, layers.Shaped | layers.FullyConnected):
            safe = False
        else:
            safe = source.start - target.start >= max(0, target.size - source.size - layer.OUT_BYTES + layer.IN_BYTES)
        if not safe and source.start < target.end and target.start < source.end:
            return True
    return False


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


def _kpu_flow_faults(model: Model) -> Faults:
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


def _main_flow_faults(model: Model) -> Faults:
    """Each byte of the main buffer holds 0 once it is rightly written, and until then the reason why it is not."""
    reasons = ["", "that no earlier layer wrote"]
    state = np.ones(model.main_bytes, np.uint16)
    padded: set[FeatureMap] = set()

    def spoil(where: slice, reason: str) -> None:
        state[where] = len(reasons)
        reasons.append(reason)

    for index, layer in enumerate(model.layers):
        for span in layer.reads:
            if index == 0:
                state[span.start : span.end] = 0
            if worst := state[span.start : span.end : _PADDED if isinstance(layer, layers.RemovePadding) else 1].max():
                yield index, f"it reads {span.size:,} bytes at offset {span.start:,}, with some {reasons[worst]}"
        is_padded = isinstance(layer, layers.AddPadding)
        if isinstance(layer, Convolution) and layer.kpu_source in padded:
            is_padded = True
            if layer.kernel > 1 or layer.pool:
                yield index, "it mixes in the pixels around a padded vector, which hold whatever was there before"
        if target := layer.kpu_target:
            padded = {other for other in padded if not other.overlaps(target)} | ({target} if is_padded else set())
        for span in layer.writes:
            if is_padded:
                spoil(slice(span.start, span.end), f"that layer {index} works out from the padding around a vector")
            state[span.start : span.end : _PADDED if is_padded else 1] = 0
            if isinstance(layer, Convolution) and layer.loses_last_byte:
                spoil(slice(span.end - 1, span.end), _LOST_BYTE.format(index))
            if isinstance(layer, layers.QuantisedAdd):
                spoil(slice(span.end, round_up(span.end, 8)), f"that layer {index} overwrote, as it writes in eights")
            in_words = isinstance(layer, Convolution | layers.QuantisedAdd)
            if in_words and (span.start % 8 or round_up(span.end, 8) > model.main_bytes):
                yield index, "it writes 8 bytes at a time, to a block that is not aligned and rounded up to 8"
    for number, span in enumerate(model.outputs):
        if worst := state[span.start : span.end].max():
            fault = "is never written" if worst == 1 else f"has bytes {reasons[worst]}"
            yield len(model.layers) - 1, f"part of output {number} {fault}"
