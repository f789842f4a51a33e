"""The KPU's borders, windows and pools, for bytes and floats alike. Maps are [channels, rows, columns]."""

import numpy as np

from k210_host.kmodel.kernels import Array, depthwise_sums
from k210_host.kmodel.layout import Pool

_MAX_POOLS = (Pool.MAX_2, Pool.MAX_4, Pool.MAX_2_STRIDE_1)


def padded(source: Array, kernel: int, pad_value: int) -> Array:
    if kernel == 1:
        return source
    channels, height, width = source.shape
    result = np.full((channels, height + 2, width + 2), pad_value, source.dtype)
    result[:, 1:-1, 1:-1] = source
    return result


def windows(source: Array, kernel: int, pad_value: int, pick: Pool, dtype: np.dtype) -> Array:
    """[channel, ky, kx, row, column], for only the pixels that the pool `pick` keeps."""
    channels, height, width = source.shape
    bordered = padded(source, kernel, pad_value)
    result = np.empty((channels, kernel, kernel, height // pick.stride, width // pick.stride), dtype)
    for ky in range(kernel):
        for kx in range(kernel):
            result[:, ky, kx] = pooled(bordered[:, ky : ky + height, kx : kx + width], pick)
    return result


def channel_sums(source: Array, weights: Array, pad_value: int) -> Array:
    """A depthwise convolution. `weights` is [channels, 1 or 9], and gives the result its type."""
    if weights.shape[1] == 1:
        return source * weights[:, :, None]
    sums = np.empty(source.shape, weights.dtype)
    depthwise_sums(padded(source, 3, pad_value).reshape(len(source), -1), weights, sums)
    return sums


def pooled(values: Array, pool: Pool) -> Array:
    if pool == Pool.NONE:
        return values
    stride = pool.stride
    height, width = values.shape[1] // stride, values.shape[2] // stride
    if pool.picks:
        return values[:, ::stride, pool == Pool.TOP_RIGHT_2 :: stride][:, :height, :width]
    if stride == 1:
        values = np.pad(values, ((0, 0), (0, 1), (0, 1)), mode="edge")
    side = max(stride, 2)
    parts = np.array([values[:, y::stride, x::stride][:, :height, :width] for y in range(side) for x in range(side)])
    if pool in _MAX_POOLS:
        return parts.max(0)
    if values.dtype == np.uint8:
        return (parts.sum(0, dtype=np.uint16) // len(parts)).astype(np.uint8)
    return parts.mean(0)
