"""Lays ops out as a kmodel: every layer, address and size, with the numbers still blank."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from k210_host.kmodel.checker import MAX_CPU_LAYERS_IN_A_ROW
from k210_host.kmodel.convolution import Convolution
from k210_host.kmodel.layer import Layer, Span
from k210_host.kmodel.layout import MIN_SIDE, FeatureMap, round_up
from k210_host.kmodel.tables import pack_activation
from k210_host.kmodel.v3 import layers
from k210_host.kmodel.v3.container import Model
from k210_tools.compile import ops
from k210_tools.compile.activations import Floats
from k210_tools.compile.lay_out.placement import Block, kpu_map, kpu_source, pack, place_maps, spare_line
from k210_tools.compile.ops import Conv, Op

_PAUSE_MAP = FeatureMap(0, 1, MIN_SIDE, MIN_SIDE)
_ON_EACH_VALUE = {ops.Softmax: layers.Softmax, ops.Logistic: layers.Logistic, ops.Normalise: layers.L2Normalise}


class Assembly(NamedTuple):
    model: Model
    layer_of: dict[Op, int]
    """The index of the layer that computes each op. The other layers only move bytes."""


def assemble(order: list[Op]) -> Assembly:
    assembler = _Assembler(order)
    built: list[Layer] = []
    layer_of = {}
    for step, op in enumerate(order[1:-1], 1):
        # An op makes at most two CPU layers, and a pause begins with one.
        recent = built[3 - MAX_CPU_LAYERS_IN_A_ROW :]
        if recent and not isinstance(op, Conv) and not any(isinstance(layer, Convolution) for layer in recent):
            built += assembler.pause(op.sources[0], spare_line(order, step, _PAUSE_MAP.lines * 2))
        layer_of[op] = len(built)
        built += assembler.layers(op)
    return Assembly(Model(tuple(built), tuple(map(assembler.span, order[-1].sources)), assembler.main_bytes), layer_of)


def dense_table(weights: Floats, bias: Floats) -> bytes:
    return np.concatenate([weights.ravel(), bias]).astype("<f4").tobytes()


class _Assembler:
    def __init__(self, order: list[Op]) -> None:
        self._lines = place_maps(order)
        last_read = {source: step for step, op in enumerate(order) if not isinstance(op, Conv) for source in op.sources}
        blocks = {
            op: Block(round_up(_bytes(op), 8) + _padded_bytes(op), step, last_read.get(op, step))
            for step, op in enumerate(order[:-1])
            if op in last_read or not isinstance(op, Conv | ops.Picture)
        }
        self._offsets = dict(zip(blocks, pack(list(blocks.values())), strict=True))
        self.main_bytes = max(self._offsets[op] + block.size for op, block in blocks.items())

    def span(self, op: Op) -> Span:
        return Span(self._offsets[op], _bytes(op))

    def layers(self, op: Op) -> Iterator[Layer]:
        if isinstance(op, Conv):
            yield from self._kpu_layers(op)
            return
        target = self._offsets[op]
        yield _cpu_layer(op, list(map(self.span, op.sources)), target)
        if op in self._lines:
            channels, height, width = op.shape
            upload = layers.Upload(target, self._lines[op], width, height, channels)
            yield layers.AddPadding(target, self._lines[op], channels) if op.is_vector else upload

    def pause(self, source: Op, line: int | None) -> Iterator[Layer]:
        """A tiny convolution whose result is not used. MaixPy's stack grows with each CPU layer until a convolution.

        It is copied out, because after a model whose last convolution is not, MaixPy hangs in the next frame.
        """
        if line is not None:
            place = replace(_PAUSE_MAP, line=line)
            blanks = np.zeros((1, 1, 1, 1), np.uint8), bytes(8), pack_activation([])
            yield layers.AddPadding(self._offsets[source], line, 1)
            yield Convolution.build(place, place.end_line, *blanks, copy_to=self.main_bytes)
            self.main_bytes += place.size

    def _kpu_layers(self, op: Conv) -> Iterator[Layer]:
        source, channels = kpu_source(op, self._lines[op.sources[0]]), op.shape[0]
        copy_to = self._offsets.get(op)
        if copy_to is not None and op.is_vector:
            copy_to += round_up(channels, 8)
        weights = np.zeros((channels, 1 if op.depthwise else source.channels, op.kernel, op.kernel), np.uint8)
        blanks = (weights, bytes(8 * channels), pack_activation([]))
        yield Convolution.build(source, self._lines[op], *blanks, depthwise=op.depthwise, pool=op.pool, copy_to=copy_to)
        if copy_to is not None and op.is_vector:
            yield layers.RemovePadding(copy_to, self._offsets[op], channels)


def _bytes(op: Op) -> int:
    return op.size * (1 if op.in_bytes else 4)


def _padded_bytes(op: Op) -> int:
    """A vector leaves the KPU as a whole map, which gets the room after the vector's own."""
    return kpu_map(op).size if isinstance(op, Conv) and op.is_vector else 0


def _cpu_layer(op: Op, parts: list[Span], target: int) -> Layer:
    source, count = parts[0].start, op.sources[0].size
    channels, height, width = op.sources[0].shape
    match op:
        case ops.Dequantize():
            return layers.Dequantize(source, target, count, 1.0, 0.0)
        case ops.Quantize():
            return layers.Quantize(source, target, count, 1.0, 0.0)
        case ops.GlobalPool():
            return layers.GlobalAveragePool(source, target, height * width, channels)
        case ops.Dense():
            return layers.FullyConnected(source, target, count, op.shape[0], 0, bytes(4 * op.shape[0] * (count + 1)))
        case ops.MaxPool():
            return layers.QuantisedMaxPool(source, target, *op.sizes())
        case ops.AveragePool():
            return layers.AveragePool(source, target, *op.sizes())
        case ops.Resize():
            return layers.QuantisedResize(source, target, width, height, channels, op.shape[2], op.shape[1])
        case ops.Interleave():
            return layers.Flatten(source, target, width, height, channels)
        case ops.Join():
            return layers.Concat(target, len(parts), b"".join(struct.pack("<2I", *part) for part in parts))
        case ops.Part():
            return layers.QuantisedConcat(target, 1, struct.pack("<2I", source + op.start, op.size))
    return _ON_EACH_VALUE[type(op)](source, target, count)
