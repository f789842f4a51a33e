"""One KPU convolution, bit for bit, on a dense map.

The sums come from float matrix products. Those are exact, in any order and on any number of threads, while
every partial sum stays within 2**24 in float32 or 2**53 in float64.
"""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from k210_host.kmodel.convolution import Convolution
from k210_host.kmodel.curve import prepare_curve
from k210_host.kmodel.kernels import finish_sums
from k210_host.kmodel.layout import Bytes, Pool
from k210_host.kmodel.tables import unpack_batch_norm
from k210_host.kmodel.windows import channel_sums, pooled, windows

Rounding = Literal["R", "R01"]
"""R is nncase 0.2 and 1.x; R01 is nncase 0.1's emulator. Which of them the chip follows is unverified."""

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
        self._scaling = np.column_stack([*unpack_batch_norm(layer.batch_norm), constants])
        self._to_bucket, self._lookup = self._curve.buckets_for(self._scaling, largest)

    def __call__(self, source: Bytes) -> Bytes:
        if self._depthwise:
            return pooled(self._finish(self._depthwise_sums(source), 0), self._pool)
        picks = self._pool.picks
        inputs = windows(source, self._kernel, self._pad_value, self._pool if picks else Pool.NONE, self._weights.dtype)
        columns = inputs.reshape(self._weights.shape[1], -1)
        extra = self._fraction_of(columns.sum(0)) if self._fraction else None
        step = max(1, _BLOCK_VALUES // columns.shape[1])
        blocks = []
        for first in range(0, len(self._weights), step):
            sums = self._weights[first : first + step] @ columns
            if extra is not None:
                sums += extra
            result = self._finish(sums.reshape(-1, *inputs.shape[-2:]), first)
            blocks.append(result if picks else pooled(result, self._pool))
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)

    def _depthwise_sums(self, source: Bytes) -> NDArray[Any]:
        sums = channel_sums(source, self._weights, self._pad_value)
        if self._fraction:
            sums += self._fraction_of(channel_sums(source, np.ones_like(self._weights), self._pad_value))
        return sums

    def _fraction_of(self, input_sums: NDArray[Any]) -> NDArray[Any]:
        return (input_sums.astype(np.int64) * self._fraction >> self._fraction_bits).astype(input_sums.dtype)

    def _finish(self, sums: NDArray[Any], first_channel: int) -> Bytes:
        result = np.empty(sums.shape, np.uint8)
        rows = np.ascontiguousarray(sums).reshape(len(sums), -1)
        exact = (self._scaling[first_channel:], self._curve.segments, self._curve.early_rounding)
        finish_sums(rows, self._to_bucket[first_channel:], self._lookup, *exact, result.reshape(rows.shape))
        return result
