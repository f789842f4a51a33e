"""Splits layers by channel where one KPU layer cannot hold them: too many channels or weights, or too large a map.

A layer that treats each channel by itself follows its source's pieces, so a wide map need never be whole in KPU RAM.
"""

import copy
from collections.abc import Mapping

import numpy as np

from k210_host.kmodel.layout import MAX_CHANNELS, MAX_LOADS, WEIGHTS_PER_LOAD, Pool, round_up
from k210_tools.compile import ops
from k210_tools.compile.activations import LINEAR
from k210_tools.compile.ops import Conv, Op

_LINE_CHANNELS = 4
"""Pieces of a multiple of this many channels leave no gaps in KPU RAM."""
_ROWS_OF_A_SUM = 128
"""The layer that adds up partial sums has the square of this many weights for each."""
_PIECE_HEADROOM = 1.4
"""A piece of the class scores may not have seen the high scores that another piece has."""


def split(order: list[Op], wanted: Mapping[Op, int]) -> tuple[Op, dict[Op, Op]]:
    """A new graph, and for each of its ops the one in `order` that it is a piece of.

    `wanted` has the least number of pieces for some of the dense convolutions.
    """
    pieces: dict[Op, list[Op]] = {}
    for op in order:
        sources = [piece for source in op.sources for piece in pieces[source]]
        if isinstance(op, Conv) and op.is_vector:
            sources = [part for source in sources for part in _vector_parts(source)]
        if op.by_channel:
            pieces[op] = _following(op, sources)
        elif isinstance(op, Conv):
            pieces[op] = _dense_pieces(op, sources, wanted.get(op, 1))
        else:
            whole = copy.copy(op)
            whole.sources = [ops.join_op(op.name, pieces[source]) for source in op.sources]
            pieces[op] = [whole]
    return pieces[order[-1]][0], {piece: op for op in order for piece in pieces[op]}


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


def _dense_pieces(conv: Conv, sources: list[Op], wanted: int) -> list[Op]:
    groups: list[list[Op]] = [[]]
    for source in sources:
        if groups[-1] and _channels([*groups[-1], source]) > MAX_CHANNELS:
            groups.append([])
        groups[-1].append(source)
    most = min(MAX_CHANNELS, MAX_LOADS * max(1, WEIGHTS_PER_LOAD // (conv.kernel**2 * max(map(_channels, groups)))))
    if len(groups) > 1:
        most = min(most, _ROWS_OF_A_SUM, max(_LINE_CHANNELS, MAX_CHANNELS // len(groups) // 4 * 4))
    pieces = [
        _piece(conv, sources, rows) for rows in _even_ranges(conv.shape[0], max(wanted, -(-conv.shape[0] // most)))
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
