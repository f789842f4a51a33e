"""What each V3 CPU layer computes on a board. Floats are 32-bit, and are rounded where its runtime rounds them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from k210_host.kmodel.floats import Values, exp, fused, nearest_resize, sum_in_order
from k210_host.kmodel.kernels import dense_sums
from k210_host.kmodel.layout import MIN_SIDE
from k210_host.kmodel.v3 import layers
from k210_host.kmodel.versions import Runtime

_ONE = np.float32(1)
_ACTIVATION_LIMITS = {1: (0, np.inf), 2: (0, 6)}
"""A dense layer's ReLU and ReLU6, which MaixPy leaves out."""


def compute(layer: layers.Layer, inputs: list[Values], is_output: bool = False, runtime: Runtime = "maixpy") -> Values:
    """The layer's result, given a flat array for each span that it reads.

    The board dequantizes with one rounding, and nncase's simulator with two. That last bit matters only if it is
    quantised again, so an output is left equal to nncase's.
    """
    scaled_by = _unfused if is_output else fused
    if isinstance(layer, layers.Concat):
        return np.concatenate(inputs)
    x = inputs[0]
    if isinstance(layer, layers.Shaped):
        return _compute_on_map(layer, x.reshape(layer.channels, layer.height, layer.width))
    match layer:
        case layers.AddPadding():
            return np.pad(x[:, None, None], ((0, 0), (0, MIN_SIDE - 1), (0, MIN_SIDE - 1)))
        case layers.RemovePadding():
            return x[:: MIN_SIDE * MIN_SIDE]
        case layers.Dequantize():
            return scaled_by(np.arange(256, dtype=np.uint8), np.float32(layer.scale), np.float32(layer.bias)).take(x)
        case layers.ChannelDequantize():
            table = np.frombuffer(layer.table, "<f4").reshape(-1, 2)
            return scaled_by(x.reshape(layer.channels, -1), table[:, :1], table[:, 1:])
        case layers.Quantize():
            # The runtime calls roundf, but the roundf that MaixPy and CanMV are built with truncates.
            scaled = (x - np.float32(layer.bias)) * (_ONE / np.float32(layer.scale))
            return np.fmin(scaled, 255).clip(0).astype(np.uint8)
        case layers.Requantize():
            return np.frombuffer(layer.table, np.uint8)[x]
        case layers.GlobalAveragePool():
            return sum_in_order(x.reshape(layer.channels, -1)) * (_ONE / np.float32(layer.channel_size))
        case layers.FullyConnected():
            (weights, biases), sums = layer.weights_and_biases(), np.empty(layer.outputs, np.float32)
            dense_sums(weights, np.array(x, np.float32), sums)
            limits = _ACTIVATION_LIMITS.get(layer.activation) if runtime == "canmv" else None
            return (sums + biases).clip(*limits) if limits else sums + biases
        case layers.Softmax():
            # The runtime's search for the largest value starts at 0, so inputs that are all below -89 give NaN.
            powers = exp(x - x.max(initial=0))
            return powers * (_ONE / sum_in_order(powers))
        case layers.Logistic():
            return 1 / (1 + exp(-x))
        case layers.L2Normalise():
            return x * (1 / np.sqrt(np.maximum(sum_in_order(x * x), np.float32(1e-10))))
        case layers.QuantisedAdd():
            return _quantised_add(layer, *inputs)
        case layers.Add():
            return x + inputs[1]
    raise TypeError(layer)


def _compute_on_map(layer: layers.Shaped, x: Values) -> Values:
    match layer:
        case layers.Upload():
            return x
        case layers.Flatten():
            return x.transpose(1, 2, 0)
        case layers.Resize():
            return nearest_resize(x, layer.out_height, layer.out_width)
        case layers.WindowPool():
            result = np.zeros((layer.channels, layer.out_height, layer.out_width), x.dtype)
            counts = np.zeros(result.shape[1:], np.float32)
            for pixels, inside in window_pixels(layer, x):
                result = np.maximum(result, pixels) if x.dtype == np.uint8 else result + pixels
                counts += inside
            return result if x.dtype == np.uint8 else result / counts
    raise TypeError(layer)


def window_pixels(layer: layers.WindowPool, x: Values) -> Iterator[tuple[Values, Values]]:
    """For each place in the window: the pixel there for every output (0 outside the map), and which are inside."""
    tops = np.arange(layer.out_height)[:, None] * layer.stride_y - layer.padding_y
    lefts = np.arange(layer.out_width) * layer.stride_x - layer.padding_x
    for ky, kx in np.ndindex(layer.kernel_height, layer.kernel_width):
        rows, columns = (tops + ky).clip(0, layer.height - 1), (lefts + kx).clip(0, layer.width - 1)
        inside = (rows == tops + ky) & (columns == lefts + kx)
        yield np.where(inside, x[:, rows, columns], 0), inside


def _unfused(x: Values, factor: Any, term: Any) -> Values:
    result: Values = x * factor + term
    return result


def _quantised_add(layer: layers.QuantisedAdd, source: Values, other: Values) -> Values:
    a = (source.astype(np.int64) + layer.source_offset) * layer.source_mul
    b = (other.astype(np.int64) + layer.other_offset) * layer.other_mul
    if layer.source_shift == layer.other_shift:
        total = (a + b) >> layer.source_shift
    else:
        total = (a >> layer.source_shift) + (b >> layer.other_shift)
    scaled = total * layer.target_mul
    whole = scaled >> layer.target_shift
    if layer.target_shift:
        # The runtime steps away from zero after flooring, so a negative half or more goes down, not up.
        whole += (scaled >> layer.target_shift - 1 & 1) * np.where(scaled < 0, -1, 1)
    return (whole + layer.target_offset).clip(0, 255).astype(np.uint8)
