"""Lays ops out as a kmodel: every layer, address and size, with the numbers still blank."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from k210_host.base.errors import InputError
from k210_host.kmodel import layers
from k210_host.kmodel.container import Model, write_model
from k210_host.kmodel.convolution import Convolution
from k210_host.kmodel.layers import Layer, Span
from k210_host.kmodel.layout import LARGEST_HEAP_BYTES, round_up
from k210_host.kmodel.tables import pack_activation
from k210_tools.compile import ops
from k210_tools.compile.ops import Conv, Op
from k210_tools.compile.placement import kpu_map, kpu_source, place_maps

_DENSE_ACTIVATIONS = (ops.LINEAR, ops.RELU, ops.RELU6)


class Assembly(NamedTuple):
    model: Model
    layer_of: dict[Op, int]
    """The index of the layer that computes each op. The other layers only move bytes."""


def assemble(order: list[Op]) -> Assembly:
    assembler = _Assembler(order)
    built: list[Layer] = []
    layer_of = {}
    for op in order[1:]:
        layer_of[op] = len(built)
        built += assembler.layers(op)
    output = Span(assembler.offsets[order[-1]], 4 * math.prod(order[-1].shape))
    model = Model(tuple(built), (output,), assembler.main_bytes)
    _check_heap(model)
    return Assembly(model, layer_of)


def dense_table(weights: ops.Floats, bias: ops.Floats) -> bytes:
    return np.concatenate([weights.ravel(), bias]).astype("<f4").tobytes()


class _Assembler:
    def __init__(self, order: list[Op]) -> None:
        self._lines = place_maps(order)
        self._readers = ops.readers(order)
        self.offsets: dict[Op, int] = {}
        self.main_bytes = 0

    def layers(self, op: Op) -> Iterator[Layer]:
        if isinstance(op, Conv):
            yield from self._kpu_layers(op)
            return
        size = math.prod(op.shape)
        target = self.offsets[op] = self._reserve(size if op.in_bytes else 4 * size)
        yield _cpu_layer(op, self.offsets[op.sources[0]], target)
        if op in self._lines:
            channels, height, width = op.shape
            upload = layers.Upload(target, self._lines[op], width, height, channels)
            yield layers.AddPadding(target, self._lines[op], channels) if op.is_vector else upload

    def _kpu_layers(self, op: Conv) -> Iterator[Layer]:
        source, channels = kpu_source(op, self._lines[op.sources[0]]), op.shape[0]
        cpu_reads = not all(isinstance(reader, Conv) for reader in self._readers[op])
        copy_to = self._reserve(kpu_map(op).size) if cpu_reads else None
        weights = np.zeros((channels, 1 if op.depthwise else source.channels, op.kernel, op.kernel), np.uint8)
        blanks = (weights, bytes(8 * channels), pack_activation([]))
        yield Convolution.build(source, self._lines[op], *blanks, depthwise=op.depthwise, pool=op.pool, copy_to=copy_to)
        if copy_to is not None:
            self.offsets[op] = self._reserve(channels) if op.is_vector else copy_to
            if op.is_vector:
                yield layers.RemovePadding(copy_to, self.offsets[op], channels)

    def _reserve(self, size: int) -> int:
        start = self.main_bytes
        self.main_bytes += round_up(size, 8)
        return start


def _cpu_layer(op: Op, source: int, target: int) -> Layer:
    count = math.prod(op.sources[0].shape)
    match op:
        case ops.Dequantize():
            return layers.Dequantize(source, target, count, 1.0, 0.0)
        case ops.Quantize():
            return layers.Quantize(source, target, count, 1.0, 0.0)
        case ops.GlobalPool():
            return layers.GlobalAveragePool(source, target, count // op.shape[0], op.shape[0])
        case ops.Dense():
            activation, table = _DENSE_ACTIVATIONS.index(op.activation), bytes(4 * op.shape[0] * (count + 1))
            return layers.FullyConnected(source, target, count, op.shape[0], activation, table)
        case ops.Softmax():
            return layers.Softmax(source, target, count)
        case ops.Normalise():
            return layers.L2Normalise(source, target, count)
        case ops.MaxPool():
            return op.layer(source, target)
    raise TypeError(op)


def _check_heap(model: Model) -> None:
    file_bytes = len(write_model(model))
    heap_bytes = model.heap_bytes(file_bytes)
    if heap_bytes > LARGEST_HEAP_BYTES:
        raise InputError(
            f"the model needs {heap_bytes:,} bytes of the board's heap ({file_bytes:,} for its file), and even the "
            f"smallest MaixPy build leaves only {LARGEST_HEAP_BYTES:,}; use a narrower network or a smaller head"
        )
