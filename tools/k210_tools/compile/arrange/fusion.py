"""Merges neighbouring ops wherever one layer computes exactly the same."""

from collections.abc import Callable

import numpy as np

from k210_host.kmodel.layout import MAX_CHANNELS, MIN_SIDE, Pool
from k210_tools.compile import ops
from k210_tools.compile.activations import LINEAR
from k210_tools.compile.ops import Affine, Conv, Copy, Dense, Mix, Op, PoolCopy, Scale, Select

_MEAN_POOLS = (Pool.MEAN_2, Pool.MEAN_4)

Rule = Callable[[Op, Op, bool], Op | None]
"""Given an op, its one reader or one of several, and whether that is the only one: the op that replaces the reader."""


def fuse(ends: Op, rule: Rule) -> None:
    """Apply `rule` to each op that has one source, until nothing changes."""
    changed = True
    while changed:
        changed, order = False, ops.in_run_order(ends)
        readers = ops.readers(order)
        for op in order[:-1]:
            if len(op.sources) == 1 and (merged := rule(op.sources[0], op, len(readers[op.sources[0]]) == 1)):
                ops.redirect(readers[op], op, merged)
                changed, readers = True, ops.readers(ops.in_run_order(ends))


def merge_backward(first: Op, second: Op, is_private: bool) -> Op | None:
    """Fold `second` into the op before it."""
    if isinstance(second, ops.GlobalPool) and first.is_vector:
        return first
    if not is_private:
        return None
    if isinstance(second, Scale):
        return _merge_scale(first, second)
    if isinstance(second, PoolCopy) and _is_dense(first) and isinstance(first, Conv) and not first.pool:
        return _as_conv(first, shape=second.shape, pool=second.pool, window=second.window)
    if isinstance(second, Mix) and isinstance(first, Dense | Conv) and _takes_mix(first, second):
        matrix = second.weights[:, :, 0, 0]
        first.weights, first.bias = np.tensordot(matrix, first.weights, 1), matrix @ first.bias + second.bias
        first.shape, first.activation = second.shape, max(first.activation, second.activation, key=LINEAR.__ne__)
        return _as_conv(first) if isinstance(first, Conv) else first
    if isinstance(second, ops.GlobalPool) and isinstance(first, Conv) and _is_linear_1x1(first):
        # Pooling first keeps the class scores in float.
        pool = ops.GlobalPool(second.name, first.sources, (first.weights.shape[1], 1, 1))
        return Dense(first.name, [pool], second.shape, first.weights[:, :, 0, 0], first.bias)
    return None


def _takes_mix(first: Dense | Conv, mix: Mix) -> bool:
    if isinstance(first, Conv) and (not _is_dense(first) or (first.pool and not first.pool.picks)):
        return False
    return first.activation == LINEAR or (isinstance(mix, Select) and bool(mix.weights.any((1, 2, 3)).all()))


def _as_conv(op: Conv, **changes: object) -> Conv:
    """A Mix that has taken in more than adding is a convolution like any other."""
    ops.become(op, Conv)
    vars(op).update(changes)
    return op


def _merge_scale(first: Op, scale: Scale) -> Op | None:
    if not _commutes(first, scale):
        return None
    if first.by_channel and isinstance(first, Copy | ops.MaxPool | ops.Resize):
        source = first.sources[0]
        if min(source.shape[1:]) < MIN_SIDE:
            return None
        # Step ahead of it, towards the convolution that it follows.
        scale.sources, scale.shape, scale.window, first.sources = [source], source.shape, source.window, [scale]
        return first
    if not isinstance(first, Affine) or isinstance(first, Copy) or first.activation != LINEAR:
        return None
    first.rescale(scale.weights.ravel(), scale.bias)
    first.activation = scale.activation
    return _as_conv(first) if isinstance(first, Select) else first


def _commutes(first: Op, scale: Scale) -> bool:
    """Whether a scale gives the same result before `first`'s pool as after it."""
    is_max = isinstance(first, ops.MaxPool) and first.kernel != (1, 1)
    pool = first.pool if isinstance(first, Conv) else Pool.MAX_2 if is_max else Pool.NONE
    if pool == Pool.NONE or pool.picks:
        return True
    return (
        scale.activation == LINEAR if pool in _MEAN_POOLS else scale.activation.rises and bool(scale.weights.min() >= 0)
    )


def merge_forward(first: Op, second: Op, is_private: bool) -> Op | None:
    """Fold what could not go backward into the op after it."""
    if not isinstance(first, Scale | Select) or not isinstance(second, Affine) or first.activation != LINEAR:
        return None
    if isinstance(first, Select) and isinstance(second, Conv) and _takes_selection(second, first):
        second.weights = np.einsum("oiyx,ij->ojyx", second.weights, first.weights[:, :, 0, 0], optimize=True)
    elif isinstance(first, Scale) and is_private and _takes_scale(second, first):
        gain, bias = first.weights.ravel(), first.bias
        weights = second.weights.reshape(len(second.weights), len(gain), -1)
        second.bias = second.bias + weights.sum(2) @ bias
        second.weights = (weights * gain[:, None]).reshape(second.weights.shape)
        second = _as_conv(second) if isinstance(second, Select) else second
    else:
        return None
    second.sources = list(first.sources)
    return second


def _takes_selection(conv: Conv, selection: Select) -> bool:
    """Maps that a 3x3 kernel reads together share a border value, which suits them only if they are alike."""
    if not _is_dense(conv) or selection.weights.shape[1] > MAX_CHANNELS >= selection.shape[0]:
        return False
    origins = [ops.origin(source) for source in selection.sources]
    kinds = {origin.activation if isinstance(origin, Conv) else origin for origin in origins}
    return conv.kernel == 1 or (len(kinds) == 1 and selection.weights.shape[1] <= selection.shape[0])


def _takes_scale(op: Op, scale: Scale) -> bool:
    """A 3x3 kernel's border is zero after the scale, so a bias cannot move into it."""
    if isinstance(op, Conv):
        return _is_dense(op) and (op.kernel == 1 or not np.any(scale.bias))
    return isinstance(op, Dense)


def merge_picks(first: Op, second: Op, is_private: bool) -> Op | None:
    """A depthwise layer cannot stride, so the 1x1 convolution after it does."""
    if not (is_private and isinstance(first, PoolCopy) and first.pool.picks):
        return None
    if not isinstance(second, Conv) or not _is_dense(second) or second.kernel > 1 or second.pool:
        return None
    return _as_conv(second, pool=first.pool, sources=first.sources)


def _is_dense(op: Op) -> bool:
    return isinstance(op, Conv) and not isinstance(op, Copy) and not op.depthwise


def _is_linear_1x1(op: Conv) -> bool:
    return _is_dense(op) and op.kernel == 1 and op.activation == LINEAR and not op.pool and len(op.sources) == 1
