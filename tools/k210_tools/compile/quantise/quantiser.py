"""Fills in a model's numbers one op at a time, each against the bytes that the ops before it really give.

An op depends only on those before it, so retraining the head leaves the backbone's bytes as they were.
"""

from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from threadpoolctl import threadpool_limits

from k210_host.base import cores
from k210_host.base.errors import InputError
from k210_host.kmodel.convolution import Convolution
from k210_host.kmodel.kpu import KpuConvolution
from k210_host.kmodel.layout import Bytes
from k210_host.kmodel.simulator import Simulator
from k210_host.kmodel.v3 import layers
from k210_host.kmodel.v3.container import Model, write_model
from k210_host.kmodel.v3.cpu import compute
from k210_tools.compile import ops
from k210_tools.compile.activations import LINEAR, RELU, Floats
from k210_tools.compile.lay_out.assembly import Assembly, assemble, dense_table
from k210_tools.compile.lay_out.placement import gap_places
from k210_tools.compile.ops import Conv, Op
from k210_tools.compile.quantise.conv_fitting import fit_conv, fit_copy, observe
from k210_tools.compile.quantise.encoding import Encoding, Needs, Spread, choose_encoding, float_encoding, sum_range

_MOST_LIVE_VALUES = 160_000_000
"""Each takes five bytes, as a float and as the board's byte."""


class Signal(NamedTuple):
    """An op's result on each picture: in the float network, and as the board holds it."""

    real: list[Floats]
    held: list[Floats]
    encoding: Encoding


def most_pictures(order: list[Op]) -> int:
    """How many pictures can calibrate this network in about 1 GiB."""
    return _MOST_LIVE_VALUES // max(ops.live_values(order))


def quantise(order: list[Op], pictures: Sequence[Bytes]) -> bytes:
    """The finished kmodel."""
    # A matrix product split between threads rounds differently, and the bytes must not depend on the core count.
    with threadpool_limits(1), ThreadPoolExecutor(cores.core_count()) as pool:
        model, outputs = _fill(order, assemble(order), pictures, pool)
    kmodel = write_model(model)
    for found, output in zip(Simulator(kmodel).run(pictures[0]), outputs, strict=True):
        if not np.allclose(found, output.held[0].ravel(), 0, 1e-5 * np.abs(found).max(), equal_nan=True):
            raise InputError("the compiled file does not give the values it was fitted to; this is a bug in k210-host")
    return kmodel


def _fill(order: list[Op], assembly: Assembly, pictures: Sequence[Bytes], pool: Executor) -> tuple[Model, list[Signal]]:
    first, readers, partners = order[0], ops.readers(order), _border_partners(order)
    assert isinstance(first, ops.Picture)
    signals: dict[Op, Signal] = {
        first: Signal(list(pool.map(first.run, pictures)), list(pictures), Encoding(first.gain, first.zero))
    }
    borders: dict[Op, int] = {first: first.border}
    filled = list(assembly.model.layers)
    for op in order[1:-1]:
        index, parts = assembly.layer_of[op], [signals[source] for source in op.sources]
        signals = {other: signal for other, signal in signals.items() if readers[other][-1] is not op}
        zero = next((borders[other] for other in order if other in borders and other in partners.get(op, ())), None)
        needs, blank = Needs(_needs_one_scale(op, readers), zero), filled[index]
        if isinstance(op, Conv) and isinstance(blank, Convolution):
            needs = needs._replace(pixels=op.shape[1] * op.shape[2])
            filled[index], signals[op] = _on_kpu(op, blank, parts, needs, pool)
        elif isinstance(op, ops.Join | ops.Interleave | ops.Part):
            signals[op] = _moved(op, parts)
        else:
            filled[index], signals[op] = _on_cpu(op, blank, parts[0], needs)
        borders[op] = signals[op].encoding.border
    return replace(assembly.model, layers=tuple(filled)), [signals[output] for output in order[-1].sources]


def _border_partners(order: list[Op]) -> dict[Op, set[Op]]:
    """A 3x3 kernel sees one border value around all the maps that it reads, so their zeros must be the same."""
    partners: dict[Op, set[Op]] = {}
    for op in order:
        if isinstance(op, Conv) and op.kernel > 1:
            group = {other for origin in map(ops.origin, op.sources) for other in partners.get(origin, {origin})}
            partners |= dict.fromkeys(group, group)
    return partners


def _needs_one_scale(op: Op, readers: dict[Op, list[Op]]) -> bool:
    """Channels may have scales of their own only if weights come next, to take those scales in."""
    return any(
        isinstance(reader, ops.Softmax | ops.Normalise | ops.Logistic | ops.Ends)
        or ((isinstance(reader, ops.Copy) or not isinstance(reader, ops.Affine)) and _needs_one_scale(reader, readers))
        for reader in readers[op]
    )


def _on_kpu(
    conv: Conv, blank: Convolution, parts: list[Signal], needs: Needs, pool: Executor
) -> tuple[Convolution, Signal]:
    count = len(parts[0].real)
    source = Encoding(*map(np.concatenate, zip(*(part.encoding for part in parts), strict=True)))

    def real(picture: int) -> Floats:
        return ops.joined([part.real[picture] for part in parts])

    def held(picture: int) -> Bytes:
        return ops.joined([part.held[picture] for part in parts])

    if isinstance(conv, ops.Copy):
        results = list(pool.map(lambda n: conv.run(real(n)), range(count)))
        layer, encoding = fit_copy(conv, blank, source)
    else:
        border = source.border
        seen = list(pool.map(lambda n: observe(conv, real(n), held(n), border, n, count), range(count)))
        results = [one.result for one in seen]
        layer, encoding = fit_conv(conv, blank, source, seen, needs)
    run, gaps = KpuConvolution(layer), gap_places(conv)
    given = pool.map(lambda n: run(np.insert(held(n), gaps, 0, 0) if gaps else held(n)), range(count))
    return layer, Signal(results, list(given), encoding)


def _moved(op: Op, parts: list[Signal]) -> Signal:
    """Each value takes its scale and zero along."""

    def move(sources: Sequence[Floats]) -> Floats:
        return op.run(ops.joined(list(sources)))

    def for_each_value(by_channel: Sequence[Floats]) -> list[Floats]:
        shapes = (source.shape for source in op.sources)
        return [np.broadcast_to(one[:, None, None], shape) for one, shape in zip(by_channel, shapes, strict=True)]

    real, held, encodings = zip(*parts, strict=True)
    encoding = Encoding(*(move(for_each_value(field))[:, 0, 0] for field in zip(*encodings, strict=True)))
    return Signal(list(map(move, zip(*real, strict=True))), list(map(move, zip(*held, strict=True))), encoding)


def _on_cpu(op: Op, layer: layers.Layer, source: Signal, needs: Needs) -> tuple[layers.Layer, Signal]:
    real, encoding = list(map(op.run, source.real)), source.encoding
    if isinstance(op, ops.Dequantize):
        # The layer has one scale. What differs between channels goes into the weights that follow.
        step = np.abs(encoding.scale).max()
        layer = replace(layer, scale=float(step), bias=float(-step * encoding.border))
        encoding = float_encoding(encoding.scale / step)
    elif isinstance(op, ops.Quantize):
        held = np.array(source.held).reshape(len(real), op.shape[0], -1)
        spread = Spread.of(held.min(2), held.max(2), np.hstack(list(held)))
        low, high = sum_range(spread, Needs(one_scale=True), np.zeros(1))
        own = choose_encoding(low, high, RELU if held.min() >= 0 else LINEAR, needs.zero)
        # MaixPy truncates here, and half a step more turns that into rounding.
        layer = replace(layer, scale=float(own.scale[0]), bias=float(-own.scale[0] * (own.border + 0.5)))
        encoding = Encoding(encoding.scale * own.scale, own.zero)
    elif isinstance(op, ops.Dense):
        # Prototypes and sums of probabilities are recognised by their exact values, so those are not corrected.
        is_exact = isinstance(op.sources[0], ops.Normalise | ops.Softmax)
        layer = replace(layer, table=dense_table(op.weights, op.bias) if is_exact else _corrected_table(op, source))
        encoding = float_encoding(np.ones(op.shape[0]))
    with np.errstate(over="ignore"):
        return layer, Signal(real, [compute(layer, [x.ravel()]).reshape(op.shape) for x in source.held], encoding)


def _corrected_table(op: ops.Dense, source: Signal) -> bytes:
    """The weights take in each channel's scale, and the bias takes out the mean error of its input."""
    scale = source.encoding.scale[:, None, None]
    mean_error = np.mean(source.held, axis=0, dtype=np.float64) * scale - np.mean(source.real, axis=0, dtype=np.float64)
    weights = op.weights * np.broadcast_to(scale, mean_error.shape).ravel()
    return dense_table(weights, op.bias - op.weights @ mean_error.ravel())
