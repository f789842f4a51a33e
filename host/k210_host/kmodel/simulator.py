"""Runs a kmodel V3 or V4 on the PC: the KPU as nncase's simulator has it, and the CPU's layers as a board does."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike

from k210_host.base.arrays import as_numbers
from k210_host.base.errors import InputError
from k210_host.base.files import read_bytes
from k210_host.base.limits import MAX_KMODEL_BYTES
from k210_host.kmodel.convolution import Convolution
from k210_host.kmodel.floats import Values
from k210_host.kmodel.kpu import KpuConvolution, Rounding
from k210_host.kmodel.layer import Span
from k210_host.kmodel.layout import LINE_BYTES, RAM_LINES, Bytes, FeatureMap, shape_text
from k210_host.kmodel.v3.container import Model, read_model
from k210_host.kmodel.v3.cpu import compute
from k210_host.kmodel.v4 import cpu as v4_cpu
from k210_host.kmodel.v4.graph import Graph, read_graph
from k210_host.kmodel.v4.operations import MAIN, Tensor
from k210_host.kmodel.versions import Runtime, identify


class _Ram:
    def __init__(self) -> None:
        self._bytes = np.zeros(RAM_LINES * LINE_BYTES, np.uint8)

    def load(self, place: FeatureMap) -> Bytes:
        return place.load(self._bytes)

    def store(self, place: FeatureMap, dense: Bytes) -> None:
        place.store(self._bytes, dense)


class _LatestMap:
    """All of KPU RAM that a plain chain of layers can observe, without the copying."""

    def load(self, _: FeatureMap) -> Bytes:
        return self._dense

    def store(self, _: FeatureMap, dense: Bytes) -> None:
        self._dense = dense


class Simulator:
    """A run keeps no state and releases the interpreter lock, so threads can share one simulator."""

    def __init__(
        self, kmodel: str | os.PathLike[str] | bytes, rounding: Rounding = "R", runtime: Runtime = "maixpy"
    ) -> None:
        if rounding not in ("R", "R01"):
            raise InputError(f"rounding is R or R01, not {rounding!r}")
        if runtime not in get_args(Runtime):
            raise InputError(f"runtime is maixpy or canmv, not {runtime!r}")
        if isinstance(kmodel, bytes | bytearray | memoryview):
            self._runner = _runner_for(bytes(kmodel), rounding, runtime)
        elif isinstance(kmodel, str | os.PathLike):
            data = read_bytes(Path(kmodel), MAX_KMODEL_BYTES)
            try:
                self._runner = _runner_for(data, rounding, runtime)
            except InputError as error:
                raise InputError(f"{kmodel}: {error}") from error
        else:
            raise InputError(f"a kmodel is given as its path or its bytes, not as {type(kmodel).__name__}")

    @property
    def layers(self) -> Sequence[object]:
        """What made each result of `trace`. The KPU's work on one map is a Convolution in either version."""
        return self._runner.layers

    @property
    def output_count(self) -> int:
        return len(self._runner.outputs(np.empty(self._runner.main_bytes, np.uint8)))

    def run(self, x: ArrayLike) -> list[Values]:
        """uint8 [C,H,W], or numbers for a model that takes floats, to one flat array for each output."""
        main = np.zeros(self._runner.main_bytes, np.uint8)
        with np.errstate(all="ignore"):
            for _ in self._runner.execute(as_numbers(x, "the input"), main):
                pass
        return [output.copy() for output in self._runner.outputs(main)]

    def trace(self, x: ArrayLike) -> list[Values]:
        """The result of every layer."""
        main = np.zeros(self._runner.main_bytes, np.uint8)
        with np.errstate(all="ignore"):
            return [result.copy() for result in self._runner.execute(as_numbers(x, "the input"), main)]


def _runner_for(data: bytes, rounding: Rounding, runtime: Runtime) -> "_V3Runner | _V4Runner":
    """Both firmwares have the same V4 runtime."""
    if identify(data) == 4:
        return _V4Runner(read_graph(data), rounding)
    return _V3Runner(read_model(data), rounding, runtime)


class _V3Runner:
    def __init__(self, model: Model, rounding: Rounding, runtime: Runtime) -> None:
        self.model, self.main_bytes, self._runtime = model, model.main_bytes, runtime
        self.layers: Sequence[object] = model.layers
        self._convolutions = {
            index: (layer.kpu_source, KpuConvolution(layer, rounding))
            for index, layer in enumerate(self.model.layers)
            if isinstance(layer, Convolution)
        }
        # Where no earlier layer wrote the byte that MaixPy loses, a board has whatever its heap held. There is no
        # telling what that is, so the KPU's own result stays.
        self._keep_last_byte = {
            index
            for index, layer in enumerate(model.layers)
            if isinstance(layer, Convolution) and layer.loses_last_byte and runtime == "maixpy"
            for earlier in model.layers[:index]
            if any(span.start < layer.writes[0].end <= span.end for span in earlier.writes)
        }
        self._is_chain = _is_chain(self.model)
        self._outputs = [(span, self.model.producer(span).OUT_BYTES) for span in self.model.outputs]

    def outputs(self, main: Bytes) -> list[Values]:
        return [_view(main, span, value_bytes) for span, value_bytes in self._outputs]

    def execute(self, x: Values, main: Bytes) -> Iterator[Values]:
        ram, first = _LatestMap() if self._is_chain else _Ram(), self.model.layers[0]
        if isinstance(first, Convolution):
            ram.store(first.kpu_source, _as_picture(x, first.kpu_source.shape))
        else:
            _fill_floats(_view(main, first.reads[0], 4), x)
        for index, layer in enumerate(self.model.layers):
            if isinstance(layer, Convolution):
                source, convolution = self._convolutions[index]
                result = convolution(ram.load(source))
            else:
                inputs = [_view(main, span, layer.IN_BYTES) for span in layer.reads]
                is_output = any(span in self.model.outputs for span in layer.writes)
                result = compute(layer, inputs, is_output, self._runtime)
            if target := layer.kpu_target:
                ram.store(target, result)
            for span in layer.writes:
                count = result.size - (index in self._keep_last_byte)
                _view(main, span, layer.OUT_BYTES)[:count] = result.ravel()[:count]
            yield result


class _V4Runner:
    def __init__(self, graph: Graph, rounding: Rounding) -> None:
        self._graph, self.main_bytes = graph, graph.main_bytes
        self.layers: Sequence[object] = [
            one.options["layer"] if one.name == "convolution" and one.options["batch"] == 1 else one
            for one in graph.operations
        ]
        self._constants = np.frombuffer(graph.constants, np.uint8)
        self._convolutions = {
            index: KpuConvolution(operation.options["layer"], rounding)
            for index, operation in enumerate(graph.operations)
            if operation.name == "convolution"
        }

    def outputs(self, main: Bytes) -> list[Values]:
        return [self._array(main, output) for output in self._graph.outputs]

    def execute(self, x: Values, main: Bytes) -> Iterator[Values]:
        ram, source = _Ram(), self._graph.input
        if place := self._graph.input_place:
            ram.store(place, _as_picture(x, place.shape))
        elif source.is_bytes:
            self._array(main, source)[:] = _as_picture(x, source.shape[1:])
        else:
            _fill_floats(self._array(main, source).ravel(), x)
        for index, operation in enumerate(self._graph.operations):
            sources, options = [self._array(main, tensor) for tensor in operation.sources], operation.options
            if operation.name == "convolution":
                layer, convolution = options["layer"], self._convolutions[index]
                result = np.array([convolution(ram.load(at)) for at in _batch(layer.kpu_source, options["batch"])])
                _store_batch(ram, layer.kpu_target, result)
            elif operation.name == "upload":
                _store_batch(ram, options["place"], result := sources[0])
            else:
                result = v4_cpu.compute(operation, sources)
            if operation.target:
                self._array(main, operation.target)[:] = result.reshape(operation.target.shape)
            yield result[0] if isinstance(self.layers[index], Convolution) else result

    def _array(self, main: Bytes, tensor: Tensor) -> Values:
        memory = main if tensor.memory == MAIN else self._constants
        return _view(memory, Span(tensor.start, tensor.size), 1 if tensor.is_bytes else 4).reshape(tensor.shape)


def _batch(first: FeatureMap, count: int) -> list[FeatureMap]:
    return [FeatureMap(first.line + number * first.lines, *first.shape) for number in range(count)]


def _store_batch(ram: _Ram, first: FeatureMap, maps: Bytes) -> None:
    for place, dense in zip(_batch(first, len(maps)), maps, strict=True):
        ram.store(place, dense)


def _as_picture(x: Values, shape: tuple[int, ...]) -> Bytes:
    if not _holds_bytes(x) or x.shape not in (shape, (1, *shape)):
        given = f"{x.dtype} {shape_text(x.shape)}"
        raise InputError(f"the model takes uint8 {shape_text(shape)} (channels, rows, columns), not {given}")
    return x.reshape(shape).astype(np.uint8, copy=False)


def _fill_floats(vector: Values, x: Values) -> None:
    if x.size != vector.size:
        raise InputError(f"the model takes {vector.size} numbers, not {x.dtype} {shape_text(x.shape)}")
    vector[:] = x.ravel()


def _holds_bytes(x: Values) -> bool:
    """Nested lists arrive as wider integers. Floats are refused, since they are usually normalised already."""
    return x.dtype == np.uint8 or (x.dtype.kind in "iu" and bool(((x >= 0) & (x <= 255)).all()))


def _is_chain(model: Model) -> bool:
    """Whether every convolution reads exactly the map that was written last."""
    first = model.layers[0]
    latest = first.kpu_source if isinstance(first, Convolution) else None
    for layer in model.layers:
        if isinstance(layer, Convolution) and layer.kpu_source != latest:
            return False
        latest = layer.kpu_target or latest
    return True


def _view(main: Bytes, span: Span, value_bytes: int) -> Values:
    return main[span.start : span.end].view("<f4" if value_bytes == 4 else np.uint8)
