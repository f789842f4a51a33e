"""What each V4 operation computes on the CPU.

A float that is off in its last bit can be quantised to another byte, so sums keep the runtime's order, and multiply
and add are fused wherever its compiler fused them.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from k210_host.kmodel.floats import Values, exp, fused, nearest_resize, sum_in_order
from k210_host.kmodel.kernels import add_convolution
from k210_host.kmodel.v4.operations import Operation, Sides, Window

Limits = tuple[float, float]

_ONE = np.float32(1)
_BINARY: dict[str, Any] = {
    **{"add": np.add, "subtract": np.subtract, "multiply": np.multiply, "divide": np.divide},
    **{"min": np.minimum, "max": np.maximum},
}
_UNARY: dict[str, Callable[[Values], Values]] = {
    **{"abs": np.abs, "ceil": np.ceil, "cos": np.cos, "exp": exp, "floor": np.floor, "log": np.log},
    **{"negate": np.negative, "rsqrt": lambda x: _ONE / np.sqrt(x), "sin": np.sin, "square": np.square},
}
_FOLDS: dict[str, tuple[Any, float]] = {
    **{"mean": (np.add, 0), "sum": (np.add, 0)},
    **{"min": (np.minimum, np.inf), "max": (np.maximum, -np.inf)},
}
"""Each reduction's step, and the value that changes nothing."""


def compute(operation: Operation, sources: list[Values]) -> Values:
    """The result, given an array in the shape of each source."""
    assert operation.target
    shape, options, x = operation.target.shape, operation.options, sources[0]
    match operation.name:
        case "concat":
            return np.concatenate(sources, axis=1)
        case "copy":
            return x
        case "pad":
            return _padded(x, options["padding"], options["value"])
        case "transpose":
            return x.transpose(options["order"])
        case "strided slice":
            return x[np.ix_(*options["picks"])]
        case "table lookup":
            return sources[1].take(x)
        case "unary":
            return _UNARY[options["variant"]](x)
        case "reduce" | "resize" | "transposed conv2d":
            return _SHAPED[operation.name](x, shape, **options)
    return _OTHERS[operation.name](*sources, **options)


def _padded(x: Values, padding: Sequence[Sides], value: float) -> Values:
    """Padding below zero crops."""
    result = np.full([side + sum(pads) for side, pads in zip(x.shape, padding, strict=True)], value, x.dtype)
    read, written = [], []
    for side, out, (before, _) in zip(x.shape, result.shape, padding, strict=True):
        first = max(before, 0)
        count = max(0, min(side + before, out) - first)
        read.append(slice(first - before, first - before + count))
        written.append(slice(first, first + count))
    result[tuple(written)] = x[tuple(read)]
    return result


def _rescaled(values: Values, mul: int, shift: int) -> Values:
    """Rounds halves up, with 32 bits going in and coming out."""
    scaled = values.astype(np.int32).astype(np.int64) * mul
    if shift & 255:
        scaled = (scaled + (np.int64(1) << (shift - 1 & 63))) >> (shift & 63)
    return scaled.astype(np.int32).astype(np.int64)


def _to_bytes(values: Values, mul: int, shift: int, offset: int) -> Values:
    return (_rescaled(values, mul, shift) + offset).clip(0, 255).astype(np.uint8)


def _binary(a: Values, b: Values, variant: str, limits: Limits) -> Values:
    result: Values = _BINARY[variant](a, b).clip(*limits)
    return result


def _quantised_binary(a: Values, b: Values, variant: str, scaling: list[Sides]) -> Values:
    levels = np.arange(256)
    a, b = (_rescaled(levels + offset, *rest).take(x) for x, (offset, *rest) in zip((a, b), scaling, strict=False))
    # C's division truncates, and the K210 gives -1 for a divisor of 0.
    whole = np.where(b, np.trunc((a + np.trunc(b / 2)) / b), -1) if variant == "divide" else _BINARY[variant](a, b)
    offset, mul, shift = scaling[2]
    return _to_bytes(whole.astype(np.int64), mul, shift, offset)


def _sums(x: Values, weights: Values, bias: Values, window: Window) -> Values:
    """Float32 sums round at each step; float64 ones hold whole numbers exactly."""
    padded = _padded(x, [(0, 0), (0, 0), *window.padding], 0)
    grid = [(padded.shape[2 + axis] - window.reach[axis]) // window.stride[axis] + 1 for axis in (0, 1)]
    sums = np.empty((len(x), len(weights), *grid), x.dtype)
    sums[:] = bias
    for maps, out in zip(padded, sums, strict=True):
        add_convolution(maps, weights.astype(np.float64), window.stride, window.dilation, out)
    return sums


def _convolve(x: Values, window: Window, limits: Limits, weights: Values, bias: Values) -> Values:
    return _sums(x, weights, bias[:, None, None], window).clip(*limits)


def _quantised_convolve(
    x: Values, window: Window, offsets: Sides, scaling: Sides, weights: Values, bias: Values
) -> Values:
    sums = _sums(x + np.float64(offsets[0]), weights + np.float64(offsets[1]), bias[:, None, None], window)
    return _to_bytes(sums.astype(np.int64), *scaling)


def _convolve_transposed(
    x: Values, shape: Sides, window: Window, limits: Limits, weights: Values, bias: Values
) -> Values:
    """A plain convolution over the input with gaps between its pixels. The runtime never adds the bias."""
    spread = np.zeros((*x.shape[:2], x.shape[2] * window.stride[0], x.shape[3] * window.stride[1]), np.float32)
    spread[:, :, :: window.stride[0], :: window.stride[1]] = x
    rows, columns = (
        (window.reach[axis] - 1 - before, shape[2 + axis] - spread.shape[2 + axis] + before)
        for axis, (before, _) in enumerate(window.padding)
    )
    plain = window._replace(padding=(rows, columns), stride=(1, 1))
    return _convolve(spread, plain, limits, weights[:, :, ::-1, ::-1], np.zeros_like(bias))


def _matmul(a: Values, b: Values, limits: Limits, bias: Values) -> Values:
    pointwise = Window(((0, 0), (0, 0)), (1, 1), (1, 1), (1, 1))
    return _sums(b[None, :, None], a[:, :, None, None], bias, pointwise).clip(*limits)


def _quantised_matmul(a: Values, b: Values, offsets: Sides, scaling: Sides, bias: Values) -> Values:
    sums = (a + np.float64(offsets[0])) @ (b + np.float64(offsets[1]))
    return _to_bytes(sums.astype(np.int64) + bias, *scaling)


def _dequantize(x: Values, zero: int, scale: float) -> Values:
    step = _ONE / np.float32(scale)
    return fused(np.arange(256), step, np.float32(-zero) * step).take(x)


def _quantize(x: Values, zero: int, scale: float) -> Values:
    scaled = np.fmin(fused(x, np.float32(scale), np.float32(zero)), 255).clip(0)
    result = np.rint(scaled).astype(np.uint8)
    # Pairs are rounded. An odd last value goes through MaixPy's roundf, which truncates.
    result[len(x) & ~1 :] = scaled[len(x) & ~1 :]
    return result


def _reduce(x: Values, shape: Sides, variant: str, first: float) -> Values:
    kept = [axis for axis in range(4) if shape[axis] > 1]
    rows = np.moveaxis(x, kept, range(len(kept))).reshape(np.prod(shape), -1)
    result: Values = _FOLDS[variant][0].accumulate(np.insert(rows, 0, first, axis=1), axis=1)[:, -1]
    return result * (np.float32(len(rows)) / np.float32(x.size)) if variant == "mean" else result


def _reduce_window(x: Values, variant: str, window: Window, first: float, limits: Limits) -> Values:
    def fold(values: Values, start: float) -> Values:
        padded = _padded(values, [(0, 0), (0, 0), *window.padding], neutral)
        taps = np.lib.stride_tricks.sliding_window_view(padded, window.reach, axis=(2, 3))
        taps = taps[:, :, :: window.stride[0], :: window.stride[1], :: window.dilation[0], :: window.dilation[1]]
        result = np.full(taps.shape[:4], start, np.float32)
        for ky, kx in np.ndindex(window.kernel):
            step(result, taps[..., ky, kx], out=result)
        return result

    step, neutral = _FOLDS[variant]
    counts = fold(np.ones_like(x[:1, :1]), 0) if variant == "mean" else _ONE
    return (fold(x, first) / counts).clip(*limits)


def _resize(x: Values, shape: Sides, nearest: bool, align_corners: bool) -> Values:
    if nearest:
        return nearest_resize(x, shape[2], shape[3])

    def taps(side: int, out: int) -> tuple[Values, Values, Values]:
        aligned = align_corners and out > 1
        places = np.arange(out, dtype=np.float32) * (np.float32(side - aligned) / np.float32(out - aligned))
        low = np.minimum(places.astype(np.intp), side - 1)
        return low, np.minimum(low + 1, side - 1), places - low.astype(np.float32)

    (top, bottom, down), (left, right, across) = taps(x.shape[2], shape[2]), taps(x.shape[3], shape[3])
    upper, lower, down = x[:, :, top], x[:, :, bottom], down[:, None]
    total = fused(upper[..., left], (1 - down) * (1 - across), lower[..., left] * (down * (1 - across)))
    total = fused(lower[..., right], down * across, fused(upper[..., right], (1 - down) * across, total))
    return total.astype(x.dtype)


def _softmax(x: Values, beta: float) -> Values:
    powers = exp((x - x.max(axis=1, keepdims=True)) * np.float32(beta))
    return powers / sum_in_order(powers)[:, None]


def _run_program(x: Values, steps: list[str | float]) -> Values:
    stack: list[Values] = []
    for step in steps:
        if not isinstance(step, str):
            stack.append(np.full_like(x, step))
        elif step in _UNARY:
            stack.append(_UNARY[step](stack.pop()))
        elif step in _BINARY:
            stack[-2:] = [_BINARY[step](*stack[-2:])]
        elif step == "clamp":
            stack[-3:] = [stack[-3].clip(*stack[-2:])]
        elif step in ("input", "duplicate"):
            stack.append(x if step == "input" else stack[-1])
        elif step == "drop":
            stack.pop()
    return stack[-1]


_SHAPED: dict[str, Callable[..., Values]] = {
    "reduce": _reduce,
    "resize": _resize,
    "transposed conv2d": _convolve_transposed,
}
_OTHERS: dict[str, Callable[..., Values]] = {
    "binary": _binary,
    "quantised binary": _quantised_binary,
    "conv2d": _convolve,
    "quantised conv2d": _quantised_convolve,
    "matmul": _matmul,
    "quantised matmul": _quantised_matmul,
    "dequantize": _dequantize,
    "quantize": _quantize,
    "reduce window": _reduce_window,
    "softmax": _softmax,
    "unary program": _run_program,
}
