"""The compiler's own graph. Every value is [channels, rows, columns]; a vector is [n, 1, 1]."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from k210_host.kmodel import layers
from k210_host.kmodel.cpu import window_pixels
from k210_host.kmodel.layout import Pool, Shape
from k210_host.kmodel.windows import channel_sums, pooled, windows

Floats = NDArray[Any]


class Activation(NamedTuple):
    """min(x if x > 0 else slope * x, cap)."""

    slope: float = 1.0
    cap: float = math.inf

    def apply(self, x: Floats) -> Floats:
        if self.slope == 0:
            return x.clip(0, self.cap)
        return x if self == LINEAR else np.maximum(x, self.slope * x)


LINEAR = Activation()
RELU = Activation(0.0)
RELU6 = Activation(0.0, 6.0)


@dataclass(eq=False)
class Op:
    name: str
    """The ONNX node that it came from."""
    sources: list["Op"]
    shape: Shape

    tensor = ""
    """The ONNX tensor that has the same values, if there is one."""

    @property
    def is_vector(self) -> bool:
        return self.shape[1:] == (1, 1)

    @property
    def in_bytes(self) -> bool:
        """Whether the board holds the result as bytes, rather than floats."""
        return False

    def run(self, x: Floats) -> Floats:
        """In float, on its sources' channels joined together."""
        return x


class ByteOp(Op):
    @property
    def in_bytes(self) -> bool:
        return True


@dataclass(eq=False)
class Picture(ByteOp):
    gain: Floats
    zero: Floats
    """The value is gain * (pixel - zero), for each channel."""

    @property
    def border(self) -> int:
        return border_byte(self.zero)

    def run(self, x: Floats) -> Floats:
        return ((x - self.zero[:, None, None]) * self.gain[:, None, None]).astype(np.float32)


@dataclass(eq=False)
class Affine(Op):
    weights: Floats
    bias: Floats
    activation: Activation = LINEAR

    def rescale(self, gain: Floats, bias: Floats) -> None:
        """Follow its sums with gain * x + bias."""
        self.weights = (self.weights.T * gain).T
        self.bias = self.bias * gain + bias


@dataclass(eq=False)
class Conv(Affine, ByteOp):
    """A KPU convolution: stride 1, a border of zeros, then the activation, then the pool."""

    depthwise: bool = False
    pool: Pool = Pool.NONE
    nudges: dict[int, float] = field(default_factory=dict)
    """By channel, a fraction of an output step to add before rounding."""

    @property
    def kernel(self) -> int:
        return int(self.weights.shape[-1])

    @property
    def pick(self) -> Pool:
        return self.pool if self.pool.picks else Pool.NONE

    def sums(self, x: Floats) -> Floats:
        """Before the activation, at the pixels that `pick` keeps."""
        matrix = self.weights.reshape(len(self.weights), -1).astype(np.float32, copy=False)
        if self.depthwise:
            sums = channel_sums(x, matrix, 0)
        else:
            inputs = windows(x, self.kernel, 0, self.pick, matrix.dtype)
            sums = (matrix @ inputs.reshape(matrix.shape[1], -1)).reshape(-1, *inputs.shape[-2:])
        sums += self.bias.astype(np.float32)[:, None, None]
        return sums

    def finish(self, sums: Floats) -> Floats:
        return pooled(self.activation.apply(sums), Pool.NONE if self.pool.picks else self.pool)

    def run(self, x: Floats) -> Floats:
        return self.finish(self.sums(x))


class Scale(Conv):
    """A gain, bias and activation for each channel, which nearly always fuses into a neighbour."""


class Copy(Conv):
    """Moves or pools its source's bytes, and loses nothing: each row of weights has a single 1, or none."""


class PoolCopy(Copy):
    """A Copy that only pools, and so can fuse into a neighbour."""


class Shift(Copy):
    """Moves a map up and left by a pixel. A stride follows, and never picks the border that this lets in."""


class Regroup(Copy):
    """Rearranges the picture's pixels for the first real layer, and gives them one border value; see first_layer.py."""


@dataclass(eq=False)
class Dense(Affine):
    """Fully connected, in float on the CPU."""

    def run(self, x: Floats) -> Floats:
        return self.activation.apply(self.weights @ x.ravel() + self.bias).astype(np.float32).reshape(self.shape)


@dataclass(eq=False)
class MaxPool(ByteOp):
    """A window that the KPU's own pools do not have. It runs on the CPU."""

    kernel: tuple[int, int]
    stride: tuple[int, int]
    padding: tuple[int, int]

    def layer(self, source: int, target: int) -> layers.QuantisedMaxPool:
        sizes = (self.sources[0].shape, self.shape, self.kernel, self.stride, self.padding)
        return layers.QuantisedMaxPool(source, target, *(side for size in sizes for side in reversed(size)))

    def run(self, x: Floats) -> Floats:
        places = window_pixels(self.layer(0, 0), x)
        return np.max([np.where(inside, pixels, x.min()) for pixels, inside in places], axis=0)


class GlobalPool(Op):
    def run(self, x: Floats) -> Floats:
        return x.mean((1, 2), keepdims=True)


class Softmax(Op):
    def run(self, x: Floats) -> Floats:
        powers = np.exp(x - x.max())
        return powers / powers.sum()


class Normalise(Op):
    def run(self, x: Floats) -> Floats:
        return x / np.sqrt(max(np.square(x).sum(), 1e-10))


class Quantize(ByteOp):
    pass


class Dequantize(Op):
    pass


def border_byte(zero: Floats) -> int:
    """The KPU has one border value for all channels."""
    return int(np.clip(np.round(zero.mean()), 0, 255))


def scale_op(name: str, source: Op, gain: Floats, bias: Floats, activation: Activation = LINEAR) -> Scale:
    return Scale(name, [source], source.shape, gain.reshape(-1, 1, 1, 1), bias, activation, depthwise=True)


def identity(channels: int) -> Floats:
    return np.eye(channels).reshape(channels, channels, 1, 1)


def pool_op(name: str, source: Op, pool: Pool) -> PoolCopy:
    channels, height, width = source.shape
    shape = (channels, height // pool.stride, width // pool.stride)
    return PoolCopy(name, [source], shape, identity(channels), np.zeros(channels), pool=pool)


def in_run_order(output: Op) -> list[Op]:
    """Everything that `output` needs, with each op after its sources."""
    order: dict[Op, None] = {}
    pending = [output]
    while pending:
        waiting = [source for source in pending[-1].sources if source not in order]
        if waiting:
            pending.append(waiting[0])
        else:
            order[pending.pop()] = None
    return list(order)


def readers(ops: list[Op]) -> dict[Op, list[Op]]:
    found: dict[Op, list[Op]] = {op: [] for op in ops}
    for op in ops:
        for source in op.sources:
            found[source].append(op)
    return found


def redirect(users: list[Op], old: Op, new: Op) -> None:
    for user in users:
        user.sources = [new if source is old else source for source in user.sources]


def joined(parts: list[Floats]) -> Floats:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def run_ops(ops: list[Op], pixels: Floats) -> Iterator[tuple[Op, Floats]]:
    values: dict[Op, Floats] = {}
    for op in ops:
        values[op] = op.run(joined([values[source] for source in op.sources] or [pixels]))
        yield op, values[op]
