"""Maps of any size, on a KPU whose layers keep a map's size, stride only by 2 or 4, and take nothing under 4x4.

So a network's map is a window on an op's result, and the pixels around the window are junk. A convolution without
padding just has a smaller window than its source. Junk is cut away, by the CPU, only when something would read it.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from k210_host.kmodel.layout import MIN_SIDE, Pool, Shape
from k210_tools.compile import ops
from k210_tools.compile.activations import LINEAR, Activation, Floats
from k210_tools.compile.ops import Op, Pair, Window

_PICKS = {2: Pool.TOP_LEFT_2, 4: Pool.TOP_LEFT_4}
_TWO_PASSES_FROM = 4
KPU_POOLS = {
    ("MaxPool", 2, 2): Pool.MAX_2,
    ("MaxPool", 4, 4): Pool.MAX_4,
    ("MaxPool", 2, 1): Pool.MAX_2_STRIDE_1,
    ("AveragePool", 2, 2): Pool.MEAN_2,
    ("AveragePool", 4, 4): Pool.MEAN_4,
}


class UnsupportedError(Exception):
    """A node that the board cannot run. The message says what to change."""


class Map(NamedTuple):
    op: Op
    corner: Pair
    size: Pair

    @classmethod
    def of(cls, op: Op) -> "Map":
        return cls(op, *(op.window or ((0, 0), op.shape[1:])))

    @property
    def shape(self) -> Shape:
        return self.op.shape[0], *self.size

    @property
    def window(self) -> Window:
        return Window(self.corner, self.size)

    @property
    def is_exact(self) -> bool:
        return self.size == self.op.shape[1:]


class Sliding(NamedTuple):
    """Where a convolution or pool looks: result (i, j) starts at `start` + (i, j) * `stride` of its source."""

    kernel: Pair
    stride: Pair
    start: Pair
    size: Pair

    @property
    def span(self) -> Floats:
        """From the first result's place to the last's, inclusive."""
        return (np.array(self.size) - 1) * self.stride + 1

    @property
    def end(self) -> Floats:
        return self.start + self.span + self.kernel - 1

    def overhangs(self, size: Pair) -> bool:
        return min(self.start) < 0 or bool((self.end > size).any())


def pair(values: Sequence[int] | Floats) -> Pair:
    return int(values[0]), int(values[1])


def forget_moves() -> None:
    """Moves of one map are shared between its readers, for as long as one network is being lowered."""
    for remembered in (shifted, exact, padded_to):
        remembered.cache_clear()


@cache
def shifted(op: Op, by: Pair) -> Op:
    """result[y, x] = op[y + by[0], x + by[1]], and true zeros come in at the edge. A layer moves by one pixel."""
    if by == (0, 0):
        return op
    step = np.sign(by)
    source = shifted(op, pair(by - step))
    weights = np.zeros((op.shape[0], 1, 3, 3))
    weights[:, 0, 1 + step[0], 1 + step[1]] = 1
    window = op.window and Window(pair(np.subtract(op.window.corner, by)), op.window.size)
    return ops.Copy(op.name, [source], op.shape, weights, np.zeros(op.shape[0]), depthwise=True, window=window)


@cache
def exact(source: Map) -> Op:
    """The map with no junk around it."""
    return source.op if source.is_exact else _cpu_max(source, Sliding((1, 1), (1, 1), (0, 0), source.size)).op


@cache
def padded_to(source: Map, canvas: Pair) -> Map:
    """With junk above and to the left: the runtime's pool reads out of bounds past the other two edges."""
    op, corner = exact(source), pair(np.subtract(canvas, source.size))
    if corner != (0, 0):
        op = ops.MaxPool(op.name, [op], (op.shape[0], *canvas), (1, 1), (1, 1), corner)
        op.window = Window(corner, source.size)
    return Map(op, corner, source.size)


def on_kpu(source: Map) -> Map:
    if min(source.op.shape[1:]) >= MIN_SIDE:
        return source
    return padded_to(source, pair(np.maximum(source.size, MIN_SIDE)))


def among_zeros(source: Map, least: Pair) -> Map:
    """The map with true zeros around it, on a canvas of at least `least`.

    Junk that is shifted off one edge of the canvas is replaced by zeros at the other.
    """
    canvas = pair(np.maximum(np.maximum(source.size, least), MIN_SIDE))
    before = np.array(source.corner)
    after = np.subtract(source.op.shape[1:], source.size) - before
    if source.op.shape[1:] != canvas or (before * after).any():
        source = padded_to(source, canvas)
        before, after = np.array(source.corner), np.zeros(2, int)
    return Map(shifted(source.op, pair(before - after)), pair(after), source.size)


def scaled(name: str, source: Map, gain: Floats, bias: Floats, activation: Activation = LINEAR) -> Map:
    gain, bias = np.resize(gain, source.shape[0]), np.resize(bias, source.shape[0])
    if activation == LINEAR and (gain == 1).all() and not bias.any():
        return source
    op = source.op
    if isinstance(op, ops.Picture) and activation == LINEAR and gain.all() and np.isfinite([gain, bias]).all():
        return source._replace(op=ops.Picture(name, [], op.shape, op.gain * gain, op.zero - bias / (op.gain * gain)))
    source = source if op.is_vector else on_kpu(source)
    weights, op = gain.reshape(-1, 1, 1, 1), source.op
    return Map.of(ops.Scale(name, [op], op.shape, weights, bias, activation, depthwise=True, window=source.window))


def mixed(name: str, terms: list[tuple[Map, Floats]], kind: type[ops.Mix] = ops.Mix) -> Map:
    """The sum of matrix @ channels over maps of one size."""
    maps = [source for source, _ in terms]
    if any(source.size == (1, 1) for source in maps):
        maps = [Map.of(exact(source)) for source in maps]
    elif len({(source.op.shape[1:], source.corner) for source in maps}) > 1:
        maps = [padded_to(source, pair(np.maximum(source.size, MIN_SIDE))) for source in maps]
    else:
        maps = list(map(on_kpu, maps))
    matrices: dict[Op, Floats] = {}
    for source, (_, matrix) in zip(maps, terms, strict=True):
        matrices[source.op] = matrices.get(source.op, 0) + matrix
    weights = np.hstack(list(matrices.values()))[:, :, None, None]
    shape = (len(weights), *maps[0].op.shape[1:])
    return Map.of(kind(name, list(matrices), shape, weights, np.zeros(len(weights)), window=maps[0].window))


def sampled(name: str, source: Map, sliding: Sliding) -> Map:
    """A crop, a stride, or both: the kernel is one pixel."""
    stride = pair(np.where(np.array(sliding.size) == 1, max(sliding.stride), sliding.stride))
    if sliding.span.tolist() == list(sliding.size):
        return Map(source.op, pair(np.add(source.corner, sliding.start)), sliding.size)
    pool = _PICKS.get(stride[0]) if stride[0] == stride[1] else None
    return (pool and _kpu_pooled(name, source, sliding, pool)) or _cpu_max(source, sliding)


def pooled(name: str, kind: str, source: Map, sliding: Sliding) -> Map:
    """A MaxPool or AveragePool, in which padding does not count."""
    overhangs = sliding.overhangs(source.size)
    if sliding.kernel == (1, 1) and not overhangs:
        return sampled(name, source, sliding)
    if kind == "AveragePool" and sliding.size == (1, 1) and max(sliding.start) <= 0 and all(sliding.end >= source.size):
        return Map.of(ops.GlobalPool(name, [exact(source)], (source.shape[0], 1, 1)))
    square = len(set(sliding.kernel)) == len(set(sliding.stride)) == 1
    pool = KPU_POOLS.get((kind, sliding.kernel[0], sliding.stride[0])) if square else None
    # This one pool repeats the last row and column, which to a maximum is the same as padding.
    fits = not overhangs or (pool == Pool.MAX_2_STRIDE_1 and min(sliding.start) >= 0 and source.is_exact)
    if pool and fits and (result := _kpu_pooled(name, source, sliding, pool)):
        return result
    source = Map.of(exact(source)) if overhangs else source
    if kind == "MaxPool" and min(sliding.kernel) >= _TWO_PASSES_FROM and min(sliding.size) > 1:
        # The CPU's work goes with the window's area, so rows are done first and columns next.
        (rows, columns), (down, across), (top, left), size = sliding
        source = Map.of(exact(source))
        source = _cpu_max(source, Sliding((rows, 1), (down, 1), (top, 0), (size[0], source.size[1])))
        return _cpu_max(source, Sliding((1, columns), (1, across), (0, left), size))
    return _on_cpu(ops.MaxPool if kind == "MaxPool" else ops.AveragePool, name, source, sliding)


def resized(name: str, source: Map, size: Pair) -> Map:
    return Map.of(ops.Resize(name, [exact(source)], (source.shape[0], *size)))


def _kpu_pooled(name: str, source: Map, sliding: Sliding, pool: Pool) -> Map | None:
    stride, (channels, height, width) = pool.stride, source.op.shape
    canvas = np.array([height, width])
    if (canvas % stride).any() or canvas.min() < MIN_SIDE * stride:
        return None
    first = np.add(source.corner, sliding.start)
    # A network without padding keeps on needing an odd offset, so moving down and right saves it later moves.
    later = -first % stride
    by = np.where(source.corner + sliding.end + later <= canvas, -later, first % stride)
    op = shifted(source.op, pair(by))
    shape, window = (channels, *pair(canvas // stride)), Window(pair((first - by) // stride), sliding.size)
    return Map.of(ops.PoolCopy(name, [op], shape, ops.identity(channels), np.zeros(channels), pool=pool, window=window))


def _cpu_max(source: Map, sliding: Sliding) -> Map:
    return _on_cpu(ops.MaxPool, source.op.name, source, sliding)


def _on_cpu(kind: type[ops.CpuPool], name: str, source: Map, sliding: Sliding) -> Map:
    """The runtime's pools start at or before the first pixel, so a later start is shifted there."""
    if max(np.add(source.corner, sliding.start)) > 0:
        whole = on_kpu(Map(source.op, (0, 0), source.op.shape[1:]))
        source = Map(whole.op, pair(np.add(whole.corner, source.corner)), source.size)
    first = np.add(source.corner, sliding.start)
    op, shape = shifted(source.op, pair(first.clip(0))), (source.shape[0], *sliding.size)
    return Map.of(kind(name, [op], shape, sliding.kernel, sliding.stride, pair((-first).clip(0))))
