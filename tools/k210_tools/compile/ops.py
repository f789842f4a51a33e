"""The compiler's own graph. Every value is [channels, rows, columns]; a vector is [n, 1, 1]."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from k210_host.kmodel.layout import Pool, Shape
from k210_host.kmodel.v3 import layers
from k210_host.kmodel.v3.cpu import compute, window_pixels
from k210_host.kmodel.windows import channel_sums, pooled, windows
from k210_tools.compile.activations import LINEAR, Activation, Floats

Pair = tuple[int, int]
"""Rows, then columns."""

_MOST_PIXELS = 1 << 16
_EXACT_WITHIN = 0.501
"""In pixel values: a mean of 127.5 is as near to a byte as any pixel is to the light that it measured."""


class Window(NamedTuple):
    corner: Pair
    size: Pair


@dataclass(eq=False)
class Op:
    name: str
    """The node that it came from."""
    sources: list["Op"]
    shape: Shape
    window: Window | None = field(default=None, kw_only=True)
    """The pixels that mean something, where that is not all of them; see geometry.py."""

    @property
    def is_vector(self) -> bool:
        return self.shape[1:] == (1, 1)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_oversized(self) -> bool:
        """Whether it has more pixels than a KPU layer can give."""
        return self.shape[1] * self.shape[2] > _MOST_PIXELS

    @property
    def in_bytes(self) -> bool:
        """Whether the board holds the result as bytes, rather than floats."""
        return False

    @property
    def by_channel(self) -> bool:
        """Whether each channel of the result depends on the same channel of the source alone."""
        return False

    def run(self, x: Floats) -> Floats:
        """In float, on its sources' channels joined together."""
        return x


class ByteOp(Op):
    @property
    def in_bytes(self) -> bool:
        return True


class ChannelOp(Op):
    @property
    def by_channel(self) -> bool:
        return True


@dataclass(eq=False)
class Obstacle(Op):
    """Stands in for a node that cannot run, so that later obstacles are found in the same pass."""

    cause: str


@dataclass(eq=False)
class Picture(ByteOp):
    gain: Floats
    zero: Floats
    """The value is gain * (pixel - zero), for each channel."""

    @property
    def border(self) -> int:
        return border_byte(self.zero)

    @property
    def has_exact_border(self) -> bool:
        return bool(np.abs(self.zero - self.border).max() <= _EXACT_WITHIN)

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
    headroom: float = 1.0
    """How much wider than usual its range is to be."""

    @property
    def by_channel(self) -> bool:
        return self.depthwise

    @property
    def kernel(self) -> int:
        return int(self.weights.shape[-1])

    @property
    def pick(self) -> Pool:
        return self.pool if self.pool.picks else Pool.NONE

    def sums(self, x: Floats) -> Floats:
        """Before the activation, at the pixels that `pick` keeps."""
        matrix = self.weights.reshape(len(self.weights), -1).astype(np.float32, copy=False)
        x = x.reshape(-1, 1, 1) if self.is_vector else x
        if self.depthwise:
            sums = channel_sums(x, matrix, 0)
        else:
            inputs = x if self.kernel == 1 and not self.pick else windows(x, self.kernel, 0, self.pick, matrix.dtype)
            sums = (matrix @ inputs.reshape(matrix.shape[1], -1)).reshape(-1, *inputs.shape[-2:])
        sums += self.bias.astype(np.float32)[:, None, None]
        return sums

    def finish(self, sums: Floats) -> Floats:
        return pooled(self.activation.apply(sums), Pool.NONE if self.pool.picks else self.pool)

    def run(self, x: Floats) -> Floats:
        return self.finish(self.sums(x))


class Scale(Conv):
    """A gain, bias and activation for each channel, which nearly always fuses into a neighbour."""


class Mix(Conv):
    """Adds up channels of its sources."""


class Select(Mix):
    """Cuts, joins or reorders channels: each row of weights has a single 1, or none."""


class Copy(Conv):
    """Moves or pools one source's bytes, and loses nothing: each row of weights has a single 1, or none."""


class PoolCopy(Copy):
    """A Copy that only pools, and so can fuse into a neighbour."""

    @property
    def by_channel(self) -> bool:
        return True


class Marked(Copy):
    """The picture's bytes about one border value, and a last channel that is 1 inside it; see convolutions.py."""


@dataclass(eq=False)
class Dense(Affine):
    """Fully connected. It stays in float on the CPU, unless `arrangement` turns it into a convolution."""

    def run(self, x: Floats) -> Floats:
        return self.activation.apply(self.weights @ x.ravel() + self.bias).astype(np.float32).reshape(self.shape)


@dataclass(eq=False)
class CpuPool(ChannelOp):
    kernel: Pair
    stride: Pair
    padding: Pair

    def sizes(self) -> list[int]:
        sizes = (self.sources[0].shape, self.shape, self.kernel, self.stride, self.padding)
        return [side for size in sizes for side in reversed(size)]


class MaxPool(CpuPool, ByteOp):
    """On the CPU. With a window of one pixel it crops a map, strides over it, or adds rows above it."""

    def run(self, x: Floats) -> Floats:
        lowest = x.min()
        result = np.full(self.shape, lowest)
        for pixels, inside in window_pixels(layers.QuantisedMaxPool(0, 0, *self.sizes()), x):
            np.maximum(result, pixels, out=result, where=inside)
        return result


class AveragePool(CpuPool):
    """On the CPU. Padding does not count."""

    def run(self, x: Floats) -> Floats:
        return compute(layers.AveragePool(0, 0, *self.sizes()), [x.ravel()])


class Resize(ChannelOp, ByteOp):
    def run(self, x: Floats) -> Floats:
        rows, columns = (np.arange(new) * old // new for new, old in zip(self.shape[1:], x.shape[1:], strict=True))
        return x[:, rows[:, None], columns]


class GlobalPool(ChannelOp):
    def run(self, x: Floats) -> Floats:
        return x.mean((1, 2), keepdims=True)


class Logistic(ChannelOp):
    def run(self, x: Floats) -> Floats:
        return 0.5 + np.tanh(x / 2) / 2


class Softmax(Op):
    def run(self, x: Floats) -> Floats:
        powers = np.exp(x - x.max())
        return powers / powers.sum()


class Normalise(Op):
    def run(self, x: Floats) -> Floats:
        return x / np.sqrt(max(np.square(x).sum(), 1e-10))


class Join(Op):
    """Its sources' floats, end to end."""

    def run(self, x: Floats) -> Floats:
        return x.reshape(self.shape)


class Interleave(Op):
    """A map of floats with the channels of each pixel side by side."""

    def run(self, x: Floats) -> Floats:
        return x.transpose(1, 2, 0).reshape(self.shape)


@dataclass(eq=False)
class Part(ByteOp):
    """Some of its source's bytes, from `start` on."""

    start: int

    def run(self, x: Floats) -> Floats:
        return x.ravel()[self.start : self.start + self.size].reshape(self.shape)


class Quantize(ByteOp):
    pass


class Dequantize(Op):
    pass


class Ends(Op):
    """The last op of every graph. Its sources are the outputs."""


def border_byte(zero: Floats) -> int:
    """The KPU has one border value for all channels."""
    return int(np.clip(np.round(zero.mean()), 0, 255))


def identity(channels: int) -> Floats:
    return np.eye(channels, dtype=np.float32).reshape(channels, channels, 1, 1)


def copy_op(source: Op, kind: type[Conv] = Copy) -> Conv:
    ones, zeros = np.ones((source.shape[0], 1, 1, 1)), np.zeros(source.shape[0])
    return kind(source.name, [source], source.shape, ones, zeros, depthwise=True, window=source.window)


def become(op: Op, kind: type[Op]) -> None:
    """In place, so that its readers go on reading it."""
    op.__class__ = kind


def join_op(name: str, sources: list[Op]) -> Op:
    if len(sources) == 1:
        return sources[0]
    if len({source.shape[1:] for source in sources}) == 1:
        return Join(name, sources, (sum(source.shape[0] for source in sources), *sources[0].shape[1:]))
    return Join(name, sources, (sum(source.size for source in sources), 1, 1))


def origin(op: Op) -> Op:
    """The op whose bytes these are, before any that only move them."""
    while isinstance(op, Copy | MaxPool | Resize | Part):
        op = op.sources[0]
    return op


def root(op: Op) -> Op:
    """The last op that mixed these channels."""
    while op.by_channel:
        op = op.sources[0]
    return op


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
    if len(parts) == 1:
        return parts[0]
    return np.concatenate(parts, axis=0 if len({part.shape[1:] for part in parts}) == 1 else None)


def all_values(order: list[Op], pixels: Floats) -> dict[Op, Floats]:
    """Each op's result, in float."""
    values: dict[Op, Floats] = {}
    for op in order[:-1]:
        values[op] = op.run(joined([values[source] for source in op.sources] or [pixels]))
    return values


def live_values(order: list[Op]) -> Iterator[int]:
    """At each step, the number of values that are still needed."""
    last, live = {source: op for op in order for source in op.sources}, 0
    for op in order[:-1]:
        live += op.size
        yield live
        live -= sum(source.size for source in set(op.sources) if last[source] is op)
