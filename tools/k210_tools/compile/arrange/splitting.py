"""Splits layers by channel where one KPU layer cannot hold them: too many channels or weights, or too large a map.

A layer that treats each channel by itself follows its source's pieces, so a wide map need never be whole in KPU RAM.
"""

import copy
from collections.abc import Mapping
from itertools import accumulate

import numpy as np

from k210_host.kmodel.layout import MAX_CHANNELS, MAX_LOADS, WEIGHTS_PER_LOAD, Pool, round_up
from k210_tools.compile import ops
from k210_tools.compile.activations import LINEAR
from k210_tools.compile.ops import Conv, Op

_LINE_CHANNELS = 4
"""Pieces of a multiple of this many channels leave no gaps in KPU RAM."""
_ROWS_OF_A_SUM = 128
"""The layer that adds up partial sums has the square of this many weights for each."""
_CHANNELS_OF_A_WIDE_SUM = 64
_PIECE_HEADROOM = 1.4
"""A piece of the class scores may not have seen the high scores that another piece has."""


def split(order: list[Op], wanted: Mapping[Op, int], group_sizes: Mapping[Op, list[int]]) -> tuple[Op, dict[Op, Op]]:
    """A new graph, and for each of its ops the one in `order` that it is a piece of.

    `wanted` has the least number of pieces for some of the dense convolutions, and `group_sizes` the sizes of runs of
    channels that must not share a piece.
    """
    pieces: dict[Op, list[Op]] = {}
    for op in order:
        sources = [piece for source in op.sources for piece in pieces[source]]
        if isinstance(op, Conv) and op.is_vector:
            sources = [part for source in sources for part in _vector_parts(source)]
        if op.by_channel:
            pieces[op] = _following(op, sources)
        elif isinstance(op, Conv) and op not in group_sizes and _can_add_piecewise(op, pieces):
            pieces[op] = _sums_of_pieces(op, [pieces[source] for source in op.sources])
        elif isinstance(op, Conv):
            pieces[op] = _dense_pieces(op, sources, wanted.get(op, 1), group_sizes.get(op, [op.shape[0]]))
        else:
            whole = copy.copy(op)
            whole.sources = [ops.join_op(op.name, pieces[source]) for source in op.sources]
            pieces[op] = [whole]
    return pieces[order[-1]][0], {piece: op for op in order for piece in pieces[op]}


def pieces_for_wide_sums(order: list[Op]) -> dict[Op, int]:
    """A depthwise kernel over 3x3 runs in parts, which a 1x1 layer adds up. That layer's weights, nearly all zeros,
    grow with the square of its channels, so the layer before the kernel is split.
    """
    wanted: dict[Op, int] = {}
    for op in order:
        if isinstance(op, Conv) and op.shape[0] > 2 * _CHANNELS_OF_A_WIDE_SUM and _is_plain_sum(op):
            first, *others = set(map(ops.root, op.sources))
            if not others and all(source.by_channel for source in op.sources):
                wanted |= {first: -(-op.shape[0] // _CHANNELS_OF_A_WIDE_SUM), op: 1}
    return wanted


def _is_plain_sum(conv: Conv) -> bool:
    """Whether each channel is made of the same channel of each source."""
    channels = conv.shape[0]
    if conv.kernel > 1 or len(conv.sources) < 2 or any(source.shape[0] != channels for source in conv.sources):
        return False
    blocks = conv.weights.reshape(channels, -1, channels)
    return bool(np.count_nonzero(blocks) == np.count_nonzero(blocks.diagonal(0, 0, 2)))


def _can_add_piecewise(conv: Conv, pieces: Mapping[Op, list[Op]]) -> bool:
    sizes, *others = {tuple(piece.shape[0] for piece in pieces[source]) for source in conv.sources}
    return not others and len(sizes) > 1 and not isinstance(conv, ops.Select) and _is_plain_sum(conv)


def _sums_of_pieces(conv: Conv, terms: list[list[Op]]) -> list[Op]:
    blocks, start, sums = conv.weights.reshape(conv.shape[0], len(terms), -1), 0, []
    for sources in map(list, zip(*terms, strict=True)):
        rows = slice(start, start := start + sources[0].shape[0])
        piece = _piece(conv, sources, rows)
        assert isinstance(piece, Conv)
        piece.weights = blocks[rows, :, rows].reshape(piece.shape[0], -1, 1, 1)
        sums += _dense_pieces(piece, sources, 1, [piece.shape[0]])
    return sums


def _even_ranges(count: int, pieces: int) -> list[slice]:
    step = round_up(-(-count // pieces), _LINE_CHANNELS)
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def _vector_parts(source: Op) -> list[Op]:
    """The KPU takes a vector as the channels of one pixel."""
    if source.is_vector and source.size <= MAX_CHANNELS:
        return [source]
    ranges = _even_ranges(source.size, -(-source.size // MAX_CHANNELS))
    return [ops.Part(source.name, [source], (part.stop - part.start, 1, 1), part.start) for part in ranges]


def _piece(op: Op, sources: list[Op], rows: slice) -> Op:
    piece = copy.copy(op)
    piece.sources, piece.shape = sources, (rows.stop - rows.start, *op.shape[1:])
    if isinstance(piece, Conv):
        piece.weights = piece.weights[rows, rows] if isinstance(op, ops.PoolCopy) else piece.weights[rows]
        piece.weights, piece.bias, piece.nudges = piece.weights.copy(), piece.bias[rows].copy(), {}
        if piece.shape != op.shape and op.is_vector:
            piece.headroom = _PIECE_HEADROOM
    return piece


def _following(op: Op, sources: list[Op]) -> list[Op]:
    ends = np.cumsum([source.shape[0] for source in sources]).tolist()
    return [_piece(op, [source], slice(end - source.shape[0], end)) for source, end in zip(sources, ends, strict=True)]


def _dense_pieces(conv: Conv, sources: list[Op], wanted: int, group_sizes: list[int]) -> list[Op]:
    groups: list[list[Op]] = [[]]
    for source in sources:
        if groups[-1] and _channels([*groups[-1], source]) > MAX_CHANNELS:
            groups.append([])
        groups[-1].append(source)
    most = min(MAX_CHANNELS, MAX_LOADS * max(1, WEIGHTS_PER_LOAD // (conv.kernel**2 * max(map(_channels, groups)))))
    if len(groups) > 1:
        most = min(most, _ROWS_OF_A_SUM, max(_LINE_CHANNELS, MAX_CHANNELS // len(groups) // 4 * 4))
    most = min(most, -(-conv.shape[0] // wanted))
    pieces = [
        _piece(conv, sources, slice(start + rows.start, start + rows.stop))
        for start, size in zip(accumulate([0, *group_sizes]), group_sizes, strict=False)
        for rows in _even_ranges(size, -(-size // most))
    ]
    for piece in pieces:
        assert isinstance(piece, Conv)
        if isinstance(piece, ops.Select | ops.Copy) and not isinstance(piece, ops.Marked):
            ops.become(piece, ops.Copy if len(sources) == 1 and piece.weights.any((1, 2, 3)).all() else Conv)
        if len(groups) > 1:
            _sum_in_parts(piece, groups)
    return pieces


def _channels(sources: list[Op]) -> int:
    return sum(round_up(source.shape[0], _LINE_CHANNELS) for source in sources)


def _sum_in_parts(conv: Conv, groups: list[list[Op]]) -> None:
    """Leaves `conv` adding up a partial sum from each group of sources."""
    ends = np.cumsum([sum(source.shape[0] for source in group) for group in groups])
    pick, stride = conv.pick, 1 if conv.pool.picks else conv.pool.stride
    shape = (conv.shape[0], conv.shape[1] * stride, conv.shape[2] * stride)
    window = conv.window and ops.Window(*((rows * stride, columns * stride) for rows, columns in conv.window))
    conv.sources = [
        Conv(conv.name, group, shape, weights, conv.bias / len(groups), LINEAR, pool=pick, window=window)
        for group, weights in zip(groups, np.split(conv.weights, ends[:-1], axis=1), strict=True)
    ]
    for part in conv.sources:
        assert isinstance(part, Conv)
        part.headroom = _PIECE_HEADROOM if conv.is_vector else 1.0
    conv.weights, conv.bias = np.tile(ops.identity(shape[0]), (1, len(groups), 1, 1)), np.zeros(shape[0])
    conv.pool = Pool.NONE if pick else conv.pool
