"""Fills in a model's numbers one op at a time, each against the bytes that the ops before it really give.

An op depends only on those before it, so retraining the head leaves the backbone's bytes as they were.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from threadpoolctl import threadpool_limits

from k210_host.base.cores import map_on_cores
from k210_host.base.errors import InputError
from k210_host.kmodel import layers
from k210_host.kmodel.container import Model, write_model
from k210_host.kmodel.convolution import Convolution
from k210_host.kmodel.cpu import compute
from k210_host.kmodel.kpu import KpuConvolution
from k210_host.kmodel.layout import Bytes
from k210_host.kmodel.simulator import Simulator
from k210_tools.compile import ops
from k210_tools.compile.assembly import Assembly, assemble, dense_table
from k210_tools.compile.conv_fitting import fit_conv, fit_copy, observe, with_gaps
from k210_tools.compile.encoding import Encoding, Spread, choose_encoding, float_encoding
from k210_tools.compile.ops import Conv, Floats, Op


class Signal(NamedTuple):
    """An op's result on each picture: in the float network, and as the board holds it."""

    real: list[Floats]
    held: list[Floats]
    encoding: Encoding


def quantise(order: list[Op], pictures: Sequence[Bytes]) -> bytes:
    """The finished kmodel."""
    # A matrix product split between threads rounds differently, and the bytes must not depend on the core count.
    with threadpool_limits(1):
        model, output = _fill(order, assemble(order), pictures)
    kmodel = write_model(model)
    if not np.array_equal(Simulator(kmodel).run(pictures[0])[0], output.held[0].ravel()):
        raise InputError("the compiled file does not give the values that it was fitted to; this is a bug in k210-host")
    return kmodel


def _fill(order: list[Op], assembly: Assembly, pictures: Sequence[Bytes]) -> tuple[Model, Signal]:
    first, readers = order[0], ops.readers(order)
    assert isinstance(first, ops.Picture)
    signals: dict[Op, Signal] = {
        first: Signal(list(map_on_cores(first.run, pictures)), list(pictures), Encoding(first.gain, first.zero))
    }
    filled = list(assembly.model.layers)
    for op in order[1:]:
        index = assembly.layer_of[op]
        source = _joined([signals[source] for source in op.sources])
        signals = {other: signal for other, signal in signals.items() if readers[other][-1] is not op}
        blank = filled[index]
        if isinstance(op, Conv) and isinstance(blank, Convolution):
            filled[index], signals[op] = _on_kpu(op, blank, source, _needs_one_scale(op, readers))
        else:
            filled[index], signals[op] = _on_cpu(op, blank, source)
    return replace(assembly.model, layers=tuple(filled)), signals[order[-1]]


def _joined(parts: list[Signal]) -> Signal:
    real, held, encodings = zip(*parts, strict=True)
    return Signal(
        [ops.joined(list(one)) for one in zip(*real, strict=True)],
        [ops.joined(list(one)) for one in zip(*held, strict=True)],
        Encoding(*map(np.concatenate, zip(*encodings, strict=True))),
    )


def _needs_one_scale(op: Op, readers: dict[Op, list[Op]]) -> bool:
    """Channels may have scales of their own only if weights come next, to take those scales in."""
    passes_scales_on = ops.Copy | ops.MaxPool | ops.GlobalPool | ops.Dequantize | ops.Quantize
    return not readers[op] or any(
        isinstance(reader, ops.Softmax | ops.Normalise)
        or (isinstance(reader, passes_scales_on) and _needs_one_scale(reader, readers))
        for reader in readers[op]
    )


def _on_kpu(conv: Conv, blank: Convolution, source: Signal, one_scale: bool) -> tuple[Convolution, Signal]:
    count = len(source.real)
    if isinstance(conv, ops.Copy) and (isinstance(conv, ops.Regroup) or not isinstance(conv.sources[0], ops.Picture)):
        real = list(map_on_cores(conv.run, source.real))
        layer, encoding = fit_copy(conv, blank, source.encoding)
    else:
        border = source.encoding.border
        seen = list(
            map_on_cores(lambda n: observe(conv, source.real[n], source.held[n], border, n, count), range(count))
        )
        real = [one.result for one in seen]
        layer, encoding = fit_conv(conv, blank, source.encoding, seen, one_scale)
    run = KpuConvolution(layer)
    return layer, Signal(
        real, list(map_on_cores(lambda held: run(with_gaps(conv, held, axis=0)), source.held)), encoding
    )


def _on_cpu(op: Op, layer: layers.Layer, source: Signal) -> tuple[layers.Layer, Signal]:
    real, encoding = list(map(op.run, source.real)), source.encoding
    if isinstance(op, ops.Dequantize):
        # The layer has one scale. What differs between channels goes into the weights that follow.
        step = encoding.scale.max()
        layer = replace(layer, scale=float(step), bias=float(-step * encoding.border))
        encoding = float_encoding(encoding.scale / step)
    elif isinstance(op, ops.Quantize):
        held = np.array(source.held).reshape(len(real), -1)
        own = choose_encoding(Spread.of(held, held, held.T), ops.LINEAR, one_scale=True, least_room=np.zeros(1))
        layer = replace(layer, scale=float(own.scale[0]), bias=float(-own.scale[0] * own.border))
        encoding = Encoding(encoding.scale * own.scale, own.zero)
    elif isinstance(op, ops.Dense):
        layer = replace(layer, table=_corrected_table(op, source))
        encoding = float_encoding(np.ones(op.shape[0]))
    return layer, Signal(real, [compute(layer, [x.ravel()]).reshape(op.shape) for x in source.held], encoding)


def _corrected_table(op: ops.Dense, source: Signal) -> bytes:
    """The weights take in each channel's scale, and the bias takes out the mean error of its input."""
    scale = source.encoding.scale[:, None, None]
    mean_error = np.mean(source.held, axis=0, dtype=np.float64) * scale - np.mean(source.real, axis=0, dtype=np.float64)
    weights = op.weights * np.broadcast_to(scale, mean_error.shape).ravel()
    return dense_table(weights, op.bias - op.weights @ mean_error.ravel())
