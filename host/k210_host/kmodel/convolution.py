"""The one layer that runs on the KPU."""

import math
import struct
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from k210_host.base.errors import InputError
from k210_host.kmodel.cursor import Cursor
from k210_host.kmodel.layer import Layer, Span
from k210_host.kmodel.layout import LINE_BYTES, FeatureMap, Pool, round_up, shape_text
from k210_host.kmodel.registers import WORDS, Registers, pack_registers, structural_registers, unpack_registers
from k210_host.kmodel.tables import ACTIVATION

RECORD = struct.Struct("<6I")
ALIGNMENTS = {"registers": 8, "weights": 128, "batch-norm table": 128, "activation table": 256}
"""Counted from the start of the file."""


class Convolution(Layer, frozen=True):
    TYPE, NAME, IN_BYTES, OUT_BYTES = 10240, "convolution", 1, 1
    registers: Registers
    weights: bytes
    batch_norm: bytes
    activation: bytes
    copy_to: int | None = None
    """Where in the main buffer the result is also copied."""

    @classmethod
    def build(
        cls,
        source: FeatureMap,
        target_line: int,
        weights: NDArray[Any],
        batch_norm: bytes,
        activation: bytes,
        *,
        depthwise: bool = False,
        pool: Pool = Pool.NONE,
        input_zero: int = 0,
        weight_zero: int = 0,
        copy_to: int | None = None,
    ) -> Self:
        """A layer that sums (x - input_zero) * (w - weight_zero), with a border of input_zero."""
        channels, _, kernel, _ = weights.shape
        target = FeatureMap(target_line, channels, source.height // pool.stride, source.width // pool.stride)
        registers = structural_registers(source, target, kernel, depthwise, pool, weights.itemsize) | {
            "pad_value": input_zero,
            "arg_x": -weight_zero,
            "arg_w": -input_zero,
            "arg_add": kernel * kernel * weight_zero * input_zero,
        }
        return cls(registers, weights.tobytes(), batch_norm, activation, copy_to)

    @classmethod
    def read(cls, body: Cursor, weight_bytes: int = 1) -> Self:
        flags, copy_to, registers_at, weights_at, batch_norm_at, activation_at = RECORD.unpack(body.take(RECORD.size))
        bare = cls(unpack_registers(body.take_at(registers_at, WORDS.size)), b"", b"", b"")
        bare.check_geometry()
        return cls(
            bare.registers,
            body.take_at(weights_at, math.prod(bare.weight_shape) * weight_bytes),
            body.take_at(batch_norm_at, 8 * bare.kpu_target.channels),
            body.take_at(activation_at, ACTIVATION.size),
            copy_to if flags & 1 else None,
        )

    @classmethod
    def read_v4(cls, body: Cursor) -> Self:
        """The tables follow the registers. Each one's address field holds the length of the padding before it."""
        registers = body.take(WORDS.size)
        bare, words = cls(unpack_registers(registers), b"", b"", b""), WORDS.unpack(registers)
        bare.check_geometry()
        batch_norm, activation, weights = (
            body.take_at(body.position + (words[word] >> 32), size)
            for word, size in (
                (4, 8 * bare.kpu_target.channels),
                (7, ACTIVATION.size),
                (5, math.prod(bare.weight_shape)),
            )
        )
        return cls(bare.registers, weights, batch_norm, activation)

    def pack(self, position: int) -> bytes:
        position += RECORD.size
        parts = (pack_registers(self.registers), self.weights, self.batch_norm, self.activation)
        offsets, tables = [], bytearray()
        for part, alignment in zip(parts, ALIGNMENTS.values(), strict=True):
            offsets.append(round_up(position + len(tables), alignment))
            tables += bytes(offsets[-1] - position - len(tables)) + part
        return RECORD.pack(self.copy_to is not None, self.copy_to or 0, *offsets) + tables

    def check_geometry(self) -> None:
        kernel_type, pool_type = self.registers["kernel_type"], self.registers["pool_type"]
        if kernel_type > 1 or pool_type > max(Pool):
            raise InputError(f"the KPU has no kernel type {kernel_type} with pool type {pool_type}")
        source, target, stride = self.kpu_source, self.kpu_target, self.pool.stride
        channels = source.channels if self.depthwise else target.channels
        if target.shape != (channels, source.height // stride, source.width // stride):
            raise InputError(f"a {shape_text(source.shape)} input cannot give a {shape_text(target.shape)} output")

    @property
    def kpu_source(self) -> FeatureMap:
        r = self.registers
        return FeatureMap(r["image_src_addr"], r["i_ch_num"] + 1, r["i_col_high"] + 1, r["i_row_wid"] + 1)

    @property
    def kpu_target(self) -> FeatureMap:
        r = self.registers
        return FeatureMap(r["image_dst_addr"], r["o_ch_num"] + 1, r["o_col_high"] + 1, r["o_row_wid"] + 1)

    @property
    def kernel(self) -> int:
        return 3 if self.registers["kernel_type"] else 1

    @property
    def depthwise(self) -> bool:
        return bool(self.registers["depth_wise_layer"])

    @property
    def pool(self) -> Pool:
        return Pool(self.registers["pool_type"])

    @property
    def weight_shape(self) -> tuple[int, int, int, int]:
        return self.kpu_target.channels, 1 if self.depthwise else self.kpu_source.channels, self.kernel, self.kernel

    @property
    def weight_bytes(self) -> int:
        return len(self.weights) // math.prod(self.weight_shape)

    @property
    def weight_array(self) -> NDArray[Any]:
        return np.frombuffer(self.weights, f"<u{self.weight_bytes}").reshape(self.weight_shape)

    @property
    def reads(self) -> list[Span]:
        return []

    @property
    def writes(self) -> list[Span]:
        return [] if self.copy_to is None else [Span(self.copy_to, self.kpu_target.size)]

    @property
    def loses_last_byte(self) -> bool:
        """MaixPy's V3 runtime copies one byte too few of a map whose width is a multiple of 64."""
        return self.copy_to is not None and self.kpu_target.width % LINE_BYTES == 0

    @property
    def multiplies(self) -> int:
        return math.prod(self.weight_shape) * self.kpu_source.height * self.kpu_source.width

    @property
    def steps(self) -> int:
        # Matrix products are far cheaper than the per-value work that the other layers count.
        return self.multiplies // 64 + self.kpu_target.size * self.pool.stride**2
