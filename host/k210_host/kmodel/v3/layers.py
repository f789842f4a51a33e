"""The V3 layers that run on the CPU. `source` and `target` are byte offsets in the main buffer."""

import struct

import numpy as np

from k210_host.base.arrays import Floats
from k210_host.kmodel.layer import Layer, Span
from k210_host.kmodel.layout import MIN_SIDE, FeatureMap


class Unary(Layer, frozen=True):
    source: int
    target: int

    @property
    def in_count(self) -> int:
        raise NotImplementedError

    @property
    def out_count(self) -> int:
        return self.in_count

    @property
    def reads(self) -> list[Span]:
        return [Span(self.source, self.in_count * self.IN_BYTES)]

    @property
    def writes(self) -> list[Span]:
        return [] if self.kpu_target else [Span(self.target, self.out_count * self.OUT_BYTES)]


class Counted(Unary, frozen=True):
    CODES = "3I"
    count: int

    @property
    def in_count(self) -> int:
        return self.count


class Shaped(Unary, frozen=True):
    CODES = "5I"
    width: int
    height: int
    channels: int

    @property
    def in_count(self) -> int:
        return self.width * self.height * self.channels


class AddPadding(Counted, frozen=True):
    """Puts a vector into the first pixel of a 4x4 map, whose KPU RAM line is `target`."""

    TYPE, NAME, IN_BYTES, OUT_BYTES = 10241, "add padding", 1, 1
    LOOP_INSTRUCTIONS = 16

    @property
    def kpu_target(self) -> FeatureMap:
        return FeatureMap(self.target, self.count, MIN_SIDE, MIN_SIDE)


class RemovePadding(Counted, frozen=True):
    TYPE, NAME, IN_BYTES, OUT_BYTES = 10242, "remove padding", 1, 1
    LOOP_INSTRUCTIONS = 12

    @property
    def in_count(self) -> int:
        return self.count * MIN_SIDE * MIN_SIDE

    @property
    def out_count(self) -> int:
        return self.count

    @property
    def rounds(self) -> int:
        return self.count


class Upload(Shaped, frozen=True):
    """`target` is a KPU RAM line."""

    TYPE, NAME, IN_BYTES, OUT_BYTES = 10243, "upload", 1, 1
    LOOP_INSTRUCTIONS = 0.8

    @property
    def kpu_target(self) -> FeatureMap:
        return FeatureMap(self.target, self.channels, self.height, self.width)

    @property
    def rounds(self) -> int:
        """Rows go in words where they can, and otherwise in bytes."""
        return self.in_count * (8 if (self.width | self.source) % 8 else 1)


class Dequantize(Counted, frozen=True):
    TYPE, NAME, CODES, IN_BYTES = 12, "dequantize", "3I2f", 1
    LOOP_INSTRUCTIONS = 16
    scale: float
    bias: float


class Quantize(Counted, frozen=True):
    TYPE, NAME, CODES, OUT_BYTES = 11, "quantize", "3I2f", 1
    LOOP_INSTRUCTIONS = 48
    scale: float
    bias: float


class ChannelDequantize(Unary, frozen=True):
    TYPE, NAME, CODES, IN_BYTES = 24, "per-channel dequantize", "4I", 1
    LOOP_INSTRUCTIONS = 16
    channels: int
    channel_size: int
    table: bytes = b""
    """A float32 scale and bias for each channel."""

    @property
    def in_count(self) -> int:
        return self.channels * self.channel_size

    @property
    def table_bytes(self) -> int:
        return 8 * self.channels


class Requantize(Counted, frozen=True):
    TYPE, NAME, IN_BYTES, OUT_BYTES = 13, "requantize", 1, 1
    LOOP_INSTRUCTIONS = 12
    table: bytes = b""

    @property
    def table_bytes(self) -> int:
        return 256


class GlobalAveragePool(Unary, frozen=True):
    TYPE, NAME, CODES = 5, "global average pool", "4I"
    LOOP_INSTRUCTIONS = 10
    channel_size: int
    channels: int

    @property
    def in_count(self) -> int:
        return self.channels * self.channel_size

    @property
    def out_count(self) -> int:
        return self.channels


class FullyConnected(Counted, frozen=True):
    TYPE, NAME, CODES = 18, "fully connected", "5I"
    LOOP_INSTRUCTIONS = 10
    outputs: int
    activation: int
    """0 none, 1 ReLU, 2 ReLU6. MaixPy ignores it."""
    table: bytes = b""
    """Float32 weights [outputs][count], then the biases."""

    @property
    def out_count(self) -> int:
        return self.outputs

    @property
    def table_bytes(self) -> int:
        return 4 * self.outputs * (self.count + 1)

    def weights_and_biases(self) -> tuple[Floats, Floats]:
        values = np.frombuffer(self.table, "<f4")
        return values[: -self.outputs].reshape(self.outputs, -1), values[-self.outputs :]

    @property
    def rounds(self) -> int:
        """The loop is unrolled, and twice as fast, for a multiple of 8 inputs."""
        return self.outputs * self.count * (2 if self.count % 8 else 1)


class Softmax(Counted, frozen=True):
    TYPE, NAME = 15, "softmax"
    LOOP_INSTRUCTIONS = 190


class Logistic(Counted, frozen=True):
    TYPE, NAME = 25, "logistic"
    LOOP_INSTRUCTIONS = 170


class L2Normalise(Counted, frozen=True):
    TYPE, NAME = 14, "L2 normalise"
    LOOP_INSTRUCTIONS = 25


class Flatten(Shaped, frozen=True):
    """Reorders planar values so that the channels of a pixel are adjacent."""

    TYPE, NAME = 20, "flatten"
    LOOP_INSTRUCTIONS = 14


class QuantisedFlatten(Flatten, frozen=True):
    TYPE, NAME, IN_BYTES, OUT_BYTES = 21, "quantised flatten", 1, 1


class Add(Layer, frozen=True):
    TYPE, NAME, CODES = 1, "add", "4I"
    LOOP_INSTRUCTIONS = 17
    source: int
    other: int
    target: int
    count: int

    @property
    def reads(self) -> list[Span]:
        return [Span(start, self.count * self.IN_BYTES) for start in (self.source, self.other)]

    @property
    def writes(self) -> list[Span]:
        return [Span(self.target, self.count * self.OUT_BYTES)]


class QuantisedAdd(Add, frozen=True):
    TYPE, NAME, CODES, IN_BYTES, OUT_BYTES = 2, "quantised add", "4I9i", 1, 1
    LOOP_INSTRUCTIONS = 33
    source_offset: int
    source_mul: int
    source_shift: int
    other_offset: int
    other_mul: int
    other_shift: int
    target_offset: int
    target_mul: int
    target_shift: int


class WindowPool(Shaped, frozen=True):
    out_width: int
    out_height: int
    out_channels: int
    kernel_width: int
    kernel_height: int
    stride_x: int
    stride_y: int
    padding_x: int
    padding_y: int

    @property
    def out_count(self) -> int:
        return self.out_width * self.out_height * self.out_channels

    @property
    def rounds(self) -> int:
        return self.out_count * (self.kernel_width * self.kernel_height + 1)

    @property
    def steps(self) -> int:
        return self.kernel_width * self.kernel_height * max(self.out_count, 4096)


class QuantisedMaxPool(WindowPool, frozen=True):
    TYPE, NAME, CODES, IN_BYTES, OUT_BYTES = 8, "quantised max pool", "14I", 1, 1
    LOOP_INSTRUCTIONS = 15


class AveragePool(WindowPool, frozen=True):
    TYPE, NAME, CODES = 9, "average pool", "14I4x"
    LOOP_INSTRUCTIONS = 22


class Concat(Layer, frozen=True):
    TYPE, NAME, CODES = 16, "concat", "2I"
    LOOP_INSTRUCTIONS = 0.35
    target: int
    parts: int
    table: bytes = b""
    """The start and size of each part."""

    @property
    def table_bytes(self) -> int:
        return 8 * self.parts

    @property
    def reads(self) -> list[Span]:
        return [Span(*part) for part in struct.iter_unpack("<2I", self.table)]

    @property
    def writes(self) -> list[Span]:
        return [Span(self.target, sum(span.size for span in self.reads))]

    @property
    def rounds(self) -> int:
        return self.writes[0].size


class QuantisedConcat(Concat, frozen=True):
    TYPE, NAME, IN_BYTES, OUT_BYTES = 17, "quantised concat", 1, 1


class Resize(Shaped, frozen=True):
    TYPE, NAME, CODES = 22, "nearest resize", "7I4x"
    LOOP_INSTRUCTIONS = 72
    out_width: int
    out_height: int

    @property
    def out_count(self) -> int:
        return self.out_width * self.out_height * self.channels

    @property
    def rounds(self) -> int:
        return self.out_count


class QuantisedResize(Resize, frozen=True):
    TYPE, NAME, IN_BYTES, OUT_BYTES = 23, "quantised nearest resize", 1, 1
    LOOP_INSTRUCTIONS = 68


CPU_LAYERS: dict[int, type[Layer]] = {
    kind.TYPE: kind
    for kind in (
        *(AddPadding, RemovePadding, Upload, Dequantize, Quantize, ChannelDequantize, Requantize),
        *(GlobalAveragePool, FullyConnected, Softmax, Logistic, L2Normalise, Flatten, Add, QuantisedAdd),
        *(QuantisedMaxPool, AveragePool, Concat, QuantisedConcat, Resize, QuantisedResize, QuantisedFlatten),
    )
}
