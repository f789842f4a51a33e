"""The simulator's compiled inner loops. They check no bounds: kpu.py sizes every array.

Indexes are unsigned or count up from zero, since a test for negative ones would stop a loop from vectorising.
"""

from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

Array = NDArray[Any]

UNSURE = -1
"""In a lookup table, a bucket of values that do not all give the same byte."""


@njit(cache=True, nogil=True)
def activate_one(value: int, segments: Array, early_rounding: bool) -> int:
    """The activation curve as the KPU computes it. `segments` has rows of x_start, y_mul, shift and y0."""
    index = 0
    for later in range(len(segments)):
        index = later if segments[later, 0] < value + early_rounding else index
    scaled = (value - segments[index, 0]) * segments[index, 1]
    shift = min(segments[index, 2], 62)
    whole = scaled >> shift
    if shift:
        excess = scaled - (whole << shift) - (1 << shift - 1)
        if excess > 0 or (excess == 0 and (early_rounding or whole & 1 == 1)):
            whole += 1 if scaled >= 0 else -1
    return min(max(whole + segments[index, 3], 0), 255)


@njit(cache=True, nogil=True)
def activate_each(values: Array, segments: Array, early_rounding: bool) -> None:
    for index in range(len(values)):
        values[index] = activate_one(values[index], segments, early_rounding)


@njit(cache=True, nogil=True)
def finish_sums(
    sums: Array, to_bucket: Array, lookup: Array, scaling: Array, segments: Array, early_rounding: bool, out: Array
) -> None:
    """Sums [channels, n] to bytes.

    For each channel, `to_bucket` has the gain and offset that take a sum to its place in `lookup`, and `scaling` has
    the KPU's own mul, shift and add, and a constant that is part of every sum.
    """
    last = len(lookup) - 1.0
    buckets = np.empty(sums.shape[1], np.uint32)
    for channel in range(len(sums)):
        row, result = sums[channel], out[channel]
        gain, offset = to_bucket[channel, 0], to_bucket[channel, 1]
        for index in range(len(row)):
            buckets[index] = np.int32(min(max(row[index] * gain + offset, 0.0), last))
        for index in range(len(row)):
            byte = lookup[buckets[index]]
            if byte == UNSURE:
                total = np.int64(row[index]) + scaling[channel, 3]
                value = (total * scaling[channel, 0] >> scaling[channel, 1]) + scaling[channel, 2]
                byte = activate_one(value, segments, early_rounding)
            result[index] = byte


@njit(cache=True, nogil=True)
def depthwise_sums(padded: Array, weights: Array, out: Array) -> None:
    """3x3 sums of a map with its border in place. `weights` is [channels, 9] and has the type of `out`."""
    channels, height, width = out.shape
    pitch = width + 2
    count = height * pitch - 2
    plane = np.empty((height + 2) * pitch, out.dtype)
    sums = np.empty(count, out.dtype)
    top, middle, bottom = plane, plane[pitch:], plane[2 * pitch :]
    for channel in range(channels):
        pixels, w = padded[channel], weights[channel]
        for i in range(len(plane)):
            plane[i] = pixels[i]
        a, b, c, d, e, f, g, h, k = w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8]
        # One long loop over the plane, border included, vectorises far better than short rows.
        for i in range(count):
            sums[i] = (
                (a * top[i] + b * top[i + 1] + c * top[i + 2])
                + (d * middle[i] + e * middle[i + 1] + f * middle[i + 2])
                + (g * bottom[i] + h * bottom[i + 1] + k * bottom[i + 2])
            )
        for y in range(height):
            for x in range(width):
                out[channel, y, x] = sums[np.uint64(y * pitch + x)]


@njit(cache=True, nogil=True)
def add_convolution(
    padded: Array, weights: Array, stride: tuple[int, ...], dilation: tuple[int, ...], out: Array
) -> None:
    """Adds a grouped convolution to `out`, one product at a time. Weights are float64, so only the sum rounds."""
    channels, group_inputs, kernel_rows, kernel_columns = weights.shape
    group_outputs = channels * group_inputs // len(padded)
    for channel in range(channels):
        for part in range(group_inputs):
            plane = padded[channel // group_outputs * group_inputs + part]
            for ky in range(kernel_rows):
                for kx in range(kernel_columns):
                    weight = weights[channel, part, ky, kx]
                    for y in range(out.shape[1]):
                        pixels, sums = plane[y * stride[0] + ky * dilation[0], kx * dilation[1] :], out[channel, y]
                        if stride[1] == 1:
                            for x in range(len(sums)):
                                sums[x] += weight * pixels[x]
                        else:
                            for x in range(len(sums)):
                                sums[x] += weight * pixels[x * stride[1]]


@njit(cache=True, nogil=True)
def dense_sums(weights: Array, x: Array, out: Array) -> None:
    """As MaixPy's fully connected layer: fused steps, but where it unrolls by 8, each first pair is summed apart."""
    unrolled = len(x) % 8 == 0
    out[:] = 0
    for i in range(len(x)):
        value = np.float64(x[i])
        if not unrolled or i % 8 > 1:
            for row in range(len(out)):
                out[row] += value * weights[row, i]
        elif i % 8 == 0:
            for row in range(len(out)):
                out[row] += np.float32(value * weights[row, i] + x[i + 1] * weights[row, i + 1])
