"""Reading and writing kmodel V3. A model that reads without error can be simulated safely."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from k210_host.base.errors import InputError
from k210_host.kmodel.convolution import Convolution
from k210_host.kmodel.cursor import Cursor
from k210_host.kmodel.layer import Layer, Span
from k210_host.kmodel.layout import MAIN_RAM_BYTES, RAM_LINES, round_up
from k210_host.kmodel.v3.layers import CPU_LAYERS, Concat, FullyConnected, QuantisedAdd, WindowPool
from k210_host.kmodel.versions import MAX_LAYERS, MAX_OUTPUTS, require_version

MAX_STEPS = 1 << 29
"""About a hundred times MobileNetV1-0.75 at 224; it keeps a crafted file from hanging the simulator."""


class Model(Struct, frozen=True):
    layers: tuple[Layer, ...]
    outputs: tuple[Span, ...]
    main_bytes: int

    @property
    def convolutions(self) -> list[Convolution]:
        return [layer for layer in self.layers if isinstance(layer, Convolution)]

    def producer(self, span: Span) -> Layer:
        """The last layer that writes the start of `span`."""
        for layer in reversed(self.layers):
            if any(written.start <= span.start < written.end for written in layer.writes):
                return layer
        raise InputError(f"no layer writes the output at offset {span.start:,} of the main buffer")

    def heap_bytes(self, file_bytes: int) -> int:
        """The runtime holds the file and the main buffer."""
        return file_bytes + self.main_bytes


class Body(NamedTuple):
    type: int
    start: int
    end: int


class Header(NamedTuple):
    weight_bytes: int
    main_bytes: int
    outputs: tuple[Span, ...]
    bodies: list[Body]


def read_header(data: bytes) -> Header:
    require_version(data, 3)
    cursor = Cursor(data)
    _, flags, arch, layer_count, _, main_bytes, output_count = cursor.unpack("7I")
    if arch or not (1 <= layer_count <= MAX_LAYERS and 1 <= output_count <= MAX_OUTPUTS):
        raise InputError(
            f"the header gives architecture {arch}, {layer_count:,} layers and {output_count:,} outputs; "
            f"a kmodel has architecture 0, 1 to {MAX_LAYERS} layers and 1 to {MAX_OUTPUTS} outputs"
        )
    outputs = tuple(Span(*pair) for pair in cursor.records("2I", output_count))
    sizes = cursor.records("2I", layer_count)
    bodies, position = [], cursor.position
    for layer_type, size in sizes:
        bodies.append(Body(layer_type, position, position + size))
        position += size
    return Header(1 if flags & 1 else 2, main_bytes, outputs, bodies)


def read_model(data: bytes) -> Model:
    header = read_header(data)
    if header.main_bytes > MAIN_RAM_BYTES:
        raise InputError(f"the model asks for {header.main_bytes:,} bytes of RAM, and a K210 has {MAIN_RAM_BYTES:,}")
    model = Model(tuple(_read_layers(data, header)), header.outputs, header.main_bytes)
    # Some vendor files lack the padding of their last body.
    if header.bodies[-1].end >= len(data) + 8:
        raise InputError(f"the file has {len(data):,} of its {header.bodies[-1].end:,} bytes; it is cut short")
    if not isinstance(model.layers[0], Convolution | FullyConnected):
        raise InputError(f"the first layer is {model.layers[0].NAME}; it must be a convolution or fully connected")
    for output in model.outputs:
        _check_span(output, model.main_bytes, model.producer(output).OUT_BYTES)
    if sum(layer.steps for layer in model.layers) > MAX_STEPS:
        raise InputError("the model asks for far more work a frame than a K210 can do; the file is damaged")
    return model


def write_model(model: Model) -> bytes:
    first_body = 28 + 8 * (len(model.outputs) + len(model.layers))
    sizes, bodies = bytearray(), bytearray()
    for layer in model.layers:
        start = first_body + len(bodies)
        body = layer.pack(start)
        size = round_up(start + len(body), 8) - start
        sizes += struct.pack("<2I", layer.TYPE, size)
        bodies += body.ljust(size, b"\0")
    eight_bit = all(layer.weight_bytes == 1 for layer in model.convolutions)
    header = struct.pack("<7I", 3, eight_bit, 0, len(model.layers), 0, model.main_bytes, len(model.outputs))
    return header + b"".join(struct.pack("<2I", *output) for output in model.outputs) + sizes + bodies


def _read_layers(data: bytes, header: Header) -> Iterator[Layer]:
    for index, body in enumerate(header.bodies):
        cursor = Cursor(data, body.start, body.end)
        try:
            layer: Layer
            if body.type == Convolution.TYPE:
                layer = Convolution.read(cursor, header.weight_bytes)
            elif body.type in CPU_LAYERS:
                layer = CPU_LAYERS[body.type].read(cursor)
            else:
                raise InputError("no K210 runtime implements this type")
            _check_fields(layer)
            _check_memory(layer, header.main_bytes)
        except InputError as error:
            raise InputError(f"layer {index} (type {body.type}): {error}") from error
        yield layer


def _check_fields(layer: Layer) -> None:
    match layer:
        case FullyConnected() if layer.activation > 2:
            raise InputError(f"there is no activation {layer.activation}")
        case QuantisedAdd() if not all(
            0 <= n < 64 for n in (layer.source_shift, layer.other_shift, layer.target_shift)
        ):
            raise InputError("a shift is outside 0 to 63")
        case WindowPool() if layer.out_channels != layer.channels or not layer.steps:
            raise InputError("the window is empty, or the channel count changes")
        case Concat() if layer.parts > MAX_OUTPUTS:
            raise InputError(f"{layer.parts:,} parts is over the limit of {MAX_OUTPUTS}")


def _check_memory(layer: Layer, main_bytes: int) -> None:
    for span in layer.reads:
        _check_span(span, main_bytes, layer.IN_BYTES)
    for span in layer.writes:
        _check_span(span, main_bytes, layer.OUT_BYTES)
    for feature_map in (layer.kpu_target, layer.kpu_source if isinstance(layer, Convolution) else None):
        if feature_map and feature_map.end_line > RAM_LINES:
            raise InputError(f"a map ends at line {feature_map.end_line:,} of KPU RAM, which has {RAM_LINES:,}")


def _check_span(span: Span, main_bytes: int, value_bytes: int) -> None:
    if not span.size or span.end > main_bytes or span.start % value_bytes or span.size % value_bytes:
        raise InputError(
            f"{span.size:,} bytes at offset {span.start:,} are not whole values inside the "
            f"{main_bytes:,}-byte main buffer"
        )
