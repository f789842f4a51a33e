"""One KPU convolution, bit for bit, on a dense map.

The sums come from float matrix products. Those are exact, in any order and on any number of threads, while
every partial sum stays within 2**24 in float32 or 2**53 in float64.
"""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from k210_host.kmodel.convolution import Convolution
from k210_host.kmodel.curve import prepare_curve
from k210_host.kmodel.kernels import depthwise_sums, finish_sums
from k210_host.kmodel.layout import Bytes, Pool
from k210_host.kmodel.tables import unpack_batch_norm

Rounding = Literal["R", "R01"]
"""R is nncase 0.2 and 1.x; R01 is nncase 0.1's emulator. Which of them the chip follows is unverified."""

_FIRST_COLUMN = {Pool.TOP_LEFT_2: 0, Pool.TOP_RIGHT_2: 1, Pool.TOP_LEFT_4: 0}
_MAX_POOLS = (Pool.MAX_2, Pool.MAX_4, Pool.MAX_2_STRIDE_1)
_BLOCK_VALUES = 1 << 22
"""A layer that pools can have far more sums than its output has bytes, so channels are done in blocks."""


class KpuConvolution:
    def __init__(self, layer: Convolution, rounding: Rounding = "R") -> None:
        r = layer.registers
        self._kernel, self._depthwise, self._pool = layer.kernel, layer.depthwise, layer.pool
        self._pad_value = r["pad_value"]
        self._curve = prepare_curve(layer.activation, rounding == "R01")

        # The whole part of arg_x / 2**shr_x folds into the weights; only a fraction needs the sum of the inputs.
        whole, self._fraction = divmod(r["arg_x"], 1 << r["shr_x"])
        self._fraction_bits = r["shr_x"]
        stored = layer.weight_array.reshape(layer.weight_shape[0], -1)
        weights = stored.astype(np.int32) + whole
        totals, magnitudes = weights.sum(1, dtype=np.int64), np.abs(weights).sum(1, dtype=np.int64)
        one_sided = int((magnitudes + np.abs(totals)).max()) // 2
        largest = 255 * (one_sided + (weights.shape[1] if self._fraction else 0))
        self._weights: NDArray[Any] = weights.astype(np.float32 if largest <= 1 << 24 else np.float64)

        constants = (r["arg_w"] * stored.sum(1, dtype=np.int64) >> r["shr_w"]) + r["arg_add"] * layer.weight_shape[1]
        self._scaling = np.vstack([unpack_batch_norm(layer.batch_norm), constants])

    def __call__(self, source: Bytes) -> Bytes:
        if self._depthwise:
            return _pooled(self._finish(self._depthwise_sums(source), self._scaling), self._pool)
        picks = self._pool in _FIRST_COLUMN
        windows = self._windows(source, self._pool if picks else Pool.NONE)
        columns = windows.reshape(self._weights.shape[1], -1)
        extra = self._fraction_of(columns.sum(0)) if self._fraction else None
        step = max(1, _BLOCK_VALUES // columns.shape[1])
        blocks = []
        for first in range(0, len(self._weights), step):
            sums = self._weights[first : first + step] @ columns
            if extra is not None:
                sums += extra
            result = self._finish(sums.reshape(-1, *windows.shape[-2:]), self._scaling[:, first : first + step])
            blocks.append(result if picks else _pooled(result, self._pool))
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)

    def _windows(self, source: Bytes, pick: Pool) -> NDArray[Any]:
        """[channel, ky, kx, row, column], for only the pixels that a picking pool keeps."""
        channels, height, width = source.shape
        padded = self._padded(source)
        shape = (channels, self._kernel, self._kernel, height // pick.stride, width // pick.stride)
        windows = np.empty(shape, self._weights.dtype)
        for ky in range(self._kernel):
            for kx in range(self._kernel):
                windows[:, ky, kx] = _pooled(padded[:, ky : ky + height, kx : kx + width], pick)
        return windows

    def _depthwise_sums(self, source: Bytes) -> NDArray[Any]:
        sums = self._channel_sums(source, self._weights)
        if self._fraction:
            sums += self._fraction_of(self._channel_sums(source, np.ones_like(self._weights)))
        return sums

    def _channel_sums(self, source: Bytes, weights: NDArray[Any]) -> NDArray[Any]:
        if self._kernel == 1:
            return source * weights[:, :, None]
        sums = np.empty(source.shape, weights.dtype)
        depthwise_sums(self._padded(source).reshape(len(source), -1), weights, sums)
        return sums

    def _padded(self, source: Bytes) -> Bytes:
        if self._kernel == 1:
            return source
        channels, height, width = source.shape
        padded = np.full((channels, height + 2, width + 2), self._pad_value, np.uint8)
        padded[:, 1:-1, 1:-1] = source
        return padded

    def _fraction_of(self, input_sums: NDArray[Any]) -> NDArray[Any]:
        return (input_sums.astype(np.int64) * self._fraction >> self._fraction_bits).astype(input_sums.dtype)

    def _finish(self, sums: NDArray[Any], scaling: NDArray[np.int64]) -> Bytes:
        result = np.empty(sums.shape, np.uint8)
        rows = np.ascontiguousarray(sums).reshape(len(sums), -1)
        finish_sums(rows, np.ascontiguousarray(scaling), *self._curve, result.reshape(rows.shape))
        return result


def _pooled(values: Bytes, pool: Pool) -> Bytes:
    if pool == Pool.NONE:
        return values
    stride = pool.stride
    height, width = values.shape[1] // stride, values.shape[2] // stride
    if pool in _FIRST_COLUMN:
        return values[:, ::stride, _FIRST_COLUMN[pool] :: stride][:, :height, :width]
    if stride == 1:
        values = np.pad(values, ((0, 0), (0, 1), (0, 1)), mode="edge")
    side = max(stride, 2)
    parts = np.array([values[:, y::stride, x::stride][:, :height, :width] for y in range(side) for x in range(side)])
    return parts.max(0) if pool in _MAX_POOLS else (parts.sum(0, dtype=np.uint16) // len(parts)).astype(np.uint8)
