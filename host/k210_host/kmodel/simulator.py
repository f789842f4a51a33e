"""Runs a kmodel V3 on the PC, with the integer arithmetic of nncase's KPU simulator."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from k210_host.base.arrays import as_numbers
from k210_host.base.errors import InputError
from k210_host.base.files import read_bytes
from k210_host.base.limits import MAX_KMODEL_BYTES
from k210_host.kmodel.container import Model, read_model
from k210_host.kmodel.convolution import Convolution
from k210_host.kmodel.cpu import Values, compute
from k210_host.kmodel.kpu import KpuConvolution, Rounding
from k210_host.kmodel.layers import Span
from k210_host.kmodel.layout import LINE_BYTES, RAM_LINES, Bytes, FeatureMap, shape_text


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

    def __init__(self, kmodel: str | os.PathLike[str] | bytes, rounding: Rounding = "R") -> None:
        if rounding not in ("R", "R01"):
            raise InputError(f"rounding is R or R01, not {rounding!r}")
        if not isinstance(kmodel, str | os.PathLike | bytes | bytearray | memoryview):
            raise InputError(f"a kmodel is given as its path or its bytes, not as {type(kmodel).__name__}")
        self.model = _read_file(Path(kmodel)) if isinstance(kmodel, str | os.PathLike) else read_model(bytes(kmodel))
        self._convolutions = {
            index: (layer.kpu_source, KpuConvolution(layer, rounding))
            for index, layer in enumerate(self.model.layers)
            if isinstance(layer, Convolution)
        }
        self._is_chain = _is_chain(self.model)
        self._outputs = [(span, self.model.producer(span).OUT_BYTES) for span in self.model.outputs]

    def run(self, x: ArrayLike) -> list[Values]:
        """uint8 [C,H,W], or a vector for a model that takes floats, to one flat array for each output."""
        main = np.zeros(self.model.main_bytes, np.uint8)
        for _ in self._execute(x, main):
            pass
        return [_view(main, span, value_bytes).copy() for span, value_bytes in self._outputs]

    def trace(self, x: ArrayLike) -> list[Values]:
        """The result of every layer."""
        return [result.copy() for result in self._execute(x, np.zeros(self.model.main_bytes, np.uint8))]

    def _execute(self, x: ArrayLike, main: Bytes) -> Iterator[Values]:
        ram = _LatestMap() if self._is_chain else _Ram()
        self._load_input(as_numbers(x, "the input"), main, ram)
        for index, layer in enumerate(self.model.layers):
            if index in self._convolutions:
                source, convolution = self._convolutions[index]
                result = convolution(ram.load(source))
            else:
                with np.errstate(all="ignore"):
                    result = compute(layer, [_view(main, span, layer.IN_BYTES) for span in layer.reads])
            if target := layer.kpu_target:
                ram.store(target, result)
            for span in layer.writes:
                _view(main, span, layer.OUT_BYTES)[:] = result.ravel()
            yield result

    def _load_input(self, x: Values, main: Bytes, ram: _Ram | _LatestMap) -> None:
        first = self.model.layers[0]
        given = f"{x.dtype} {shape_text(x.shape)}"
        if isinstance(first, Convolution):
            shape = first.kpu_source.shape
            if not _holds_bytes(x) or x.shape not in (shape, (1, *shape)):
                raise InputError(f"the model takes uint8 {shape_text(shape)} (channels, rows, columns), not {given}")
            ram.store(first.kpu_source, x.reshape(shape).astype(np.uint8, copy=False))
        else:
            vector = _view(main, first.reads[0], 4)
            if x.size != vector.size:
                raise InputError(f"the model takes {vector.size} numbers, not {given}")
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


def _read_file(path: Path) -> Model:
    data = read_bytes(path, MAX_KMODEL_BYTES)
    try:
        return read_model(data)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _view(main: Bytes, span: Span, value_bytes: int) -> Values:
    return main[span.start : span.end].view("<f4" if value_bytes == 4 else np.uint8)
