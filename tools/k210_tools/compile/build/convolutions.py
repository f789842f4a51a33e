"""A convolution of any kernel, stride and padding, in terms of the KPU's 1x1 and 3x3 kernels at stride 1."""

import itertools

import numpy as np

from k210_host.kmodel.layout import MIN_SIDE, Pool
from k210_tools.compile import ops
from k210_tools.compile.activations import Floats
from k210_tools.compile.build import geometry
from k210_tools.compile.build.geometry import Map, Sliding, pair
from k210_tools.compile.ops import Op, Window

_FEW_CHANNELS = 12
"""Up to this many, moving blocks of pixels into channels is cheaper than convolving at full size."""


def convolved(name: str, source: Map, weights: Floats, bias: Floats, sliding: Sliding, depthwise: bool) -> Map:
    if not depthwise and isinstance(source.op, ops.Select) and list(map(type, source.op.sources)) == [ops.Picture]:
        # Swapped colours go into the weights now, since only the picture itself can be given an exact border.
        weights = np.einsum("oiyx,ij->ojyx", weights, source.op.weights[:, :, 0, 0])
        source = source._replace(op=source.op.sources[0])
    weights, sliding = _without_idle_taps(weights, sliding, source.size)
    if sliding.size == (1, 1) and sliding.kernel == source.size and (not depthwise or source.size == (1, 1)):
        if depthwise:
            return geometry.scaled(name, source, weights.ravel(), bias)
        matrix = weights.reshape(len(weights), -1)
        return Map.of(ops.Dense(name, [geometry.exact(source)], (len(matrix), 1, 1), matrix, bias))
    source = geometry.on_kpu(source)
    canvas, after = source.op.shape[1:], np.add(source.corner, source.size)
    reads_junk = (
        (np.less(sliding.start, 0) & np.greater(source.corner, 0)),
        (sliding.end > source.size) & (after < canvas),
    )
    if np.any(reads_junk) or (sliding.span > canvas).any():
        source = geometry.among_zeros(source, pair(sliding.span))
    op = source.op
    can_mark = isinstance(op, ops.Picture) and (not op.is_oversized or _halves(op, sliding))
    if isinstance(op, ops.Picture) and can_mark and not op.has_exact_border and sliding.overhangs(source.size):
        op, weights = _marked(op, weights * ops.identity(len(weights)) if depthwise else weights)
        depthwise = False
    sliding = sliding._replace(start=pair(np.add(source.corner, sliding.start)))
    return _on_canvas(name, op, weights, bias, sliding, depthwise)


def _without_idle_taps(weights: Floats, sliding: Sliding, size: ops.Pair) -> tuple[Floats, Sliding]:
    """On a tiny map, the outer taps of a kernel only ever see padding."""
    first = (1 - sliding.span - sliding.start).clip(0, np.array(sliding.kernel) - 1)
    last = np.subtract(size, sliding.start).clip(first + 1, sliding.kernel)
    trimmed = sliding._replace(kernel=pair(last - first), start=pair(sliding.start + first))
    return weights[:, :, first[0] : last[0], first[1] : last[1]], trimmed


def _marked(picture: ops.Picture, weights: Floats) -> tuple[Op, Floats]:
    """Makes the border exact where the channels' means differ (ImageNet's are 124, 116 and 104).

    The KPU has one border value for all channels. So a channel is added that is 1 inside the picture and 0 outside,
    and its weights subtract the rest of each mean from the real pixels only.
    """
    channels, height, width = picture.shape
    leftover = picture.gain * (picture.zero - picture.border)
    moves = np.eye(channels + 1, channels)[:, :, None, None]
    marked = ops.Marked(picture.name, [picture], (channels + 1, height, width), moves, np.append(leftover, 1.0))
    return marked, np.concatenate([weights, -np.einsum("oiyx,i->oyx", weights, leftover)[:, None]], axis=1)


def _on_canvas(name: str, op: Op, weights: Floats, bias: Floats, sliding: Sliding, depthwise: bool) -> Map:
    """Every pixel that the kernel reads is right: the network's own inside the canvas, and zero outside it."""
    canvas = np.array(op.shape[1:])
    centre = np.array([_centre(sliding, axis, canvas[axis]) for axis in range(2)])
    corner = sliding.start + centre
    is_direct = max(*centre, *(sliding.kernel - centre - 1)) <= 1 and not (corner % sliding.stride).any()
    is_direct &= not (isinstance(op, ops.Marked) and op.is_oversized)
    if _halves(op, sliding) and not is_direct and not depthwise and op.shape[0] <= _FEW_CHANNELS:
        return _on_blocks(name, op, weights, bias, sliding)

    is_inside = (corner > 0) & (corner + sliding.span < canvas)
    taps = [_taps(np.arange(sliding.kernel[axis]) - centre[axis], is_inside[axis]) for axis in range(2)]
    side = 3 if any(place for axis in taps for _, place in axis) else 1
    kernels: dict[ops.Pair, Floats] = {}
    for (y, (down, row)), (x, (right, column)) in itertools.product(*map(enumerate, taps)):
        if weights[:, :, y, x].any() or not kernels:
            kernel = kernels.setdefault((down, right), np.zeros((*weights.shape[:2], side, side)))
            kernel[:, :, row + side // 2, column + side // 2] = weights[:, :, y, x]
    copies = [geometry.shifted(op, by) for by in kernels]
    shape, window = (len(weights), *op.shape[1:]), Window(pair(corner), pair(sliding.span))
    if depthwise:
        parts = [
            Map.of(ops.Conv(name, [copy], shape, kernel, bias / len(copies), depthwise=True, window=window))
            for copy, kernel in zip(copies, kernels.values(), strict=True)
        ]
        result = parts[0] if len(parts) == 1 else geometry.mixed(name, [(part, np.eye(shape[0])) for part in parts])
    else:
        result = Map.of(ops.Conv(name, copies, shape, np.concatenate(list(kernels.values()), 1), bias, window=window))
    return geometry.sampled(name, result, Sliding((1, 1), sliding.stride, (0, 0), sliding.size))


def _halves(op: Op, sliding: Sliding) -> bool:
    return not (np.append(op.shape[1:], sliding.stride) % 2).any() and min(op.shape[1:]) >= 2 * MIN_SIDE


def _centre(sliding: Sliding, axis: int, canvas: int) -> int:
    """The tap that lies over each result. Every result must land on the canvas, and best where a stride picks it."""
    start, kernel, stride = sliding.start[axis], sliding.kernel[axis], sliding.stride[axis]

    def cost(centre: int) -> tuple[int, ...]:
        return max(abs(centre), abs(kernel - 1 - centre)), (start + centre) % stride > 0, -centre

    return min(range(-start, canvas - sliding.span[axis] - start + 1), key=cost)


def _taps(offsets: Floats, is_inside: bool) -> list[tuple[int, int]]:
    """For each tap of a kernel along one axis: the shifted copy that it reads, and its place in a 3x3 kernel there.

    A place that points back across the canvas's edge would find the border where the copy should have a pixel. So
    unless all results lie inside the edge, a tap's place points the same way as its copy's shift.
    """
    low, high = offsets[0], offsets[-1]
    if is_inside and high - low > 2:
        shifts = np.minimum(low + 1 + (offsets - low) // 3 * 3, high - 1)
    else:
        shifts = (np.sign(offsets) * (np.abs(offsets) // 2 * 2)).clip(min(low + 1, 0), max(high - 1, 0))
    return list(zip(shifts.tolist(), (offsets - shifts).tolist(), strict=True))


def _on_blocks(name: str, op: Op, weights: Floats, bias: Floats, sliding: Sliding) -> Map:
    """Moves each 2x2 block of pixels into channels, which halves the stride and about halves the kernel."""
    channels, height, width = op.shape
    moves = np.zeros((channels, 2, 2, channels, 3, 3))
    for channel, y, x in np.ndindex(channels, 2, 2):
        moves[channel, y, x, channel, 1 + y, 1 + x] = 1
    shape = (4 * channels, height // 2, width // 2)
    blocks = ops.Copy(name, [op], shape, moves.reshape(-1, channels, 3, 3), np.zeros(shape[0]), pool=Pool.TOP_LEFT_2)
    if isinstance(op, ops.Marked) and isinstance(op.sources[0], ops.Picture) and not op.pool:
        blocks = ops.Marked(name, op.sources, shape, blocks.weights[:, :-1], op.bias.repeat(4), pool=blocks.pool)

    start, before = np.divmod(sliding.start, 2)
    whole = np.pad(weights, [(0, 0), (0, 0), *zip(before, (before + sliding.kernel) % 2, strict=True)])
    rows, columns = whole.shape[2] // 2, whole.shape[3] // 2
    by_block = whole.reshape(len(whole), channels, rows, 2, columns, 2).transpose(0, 1, 3, 5, 2, 4)
    halved = Sliding((rows, columns), pair(np.array(sliding.stride) // 2), pair(start), sliding.size)
    return _on_canvas(name, blocks, by_block.reshape(len(whole), -1, rows, columns), bias, halved, depthwise=False)
