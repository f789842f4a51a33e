"""Merges neighbouring ops wherever one layer computes exactly the same."""

from collections.abc import Callable

import numpy as np

from k210_host.kmodel.layout import Pool
from k210_tools.compile import ops
from k210_tools.compile.ops import LINEAR, Affine, Conv, Copy, Dense, Op, PoolCopy, Scale

_MEAN_POOLS = (Pool.MEAN_2, Pool.MEAN_4)


def fuse(output: Op, rule: Callable[[Op, Op], Op | None]) -> Op:
    """Apply `rule` to each op and its one private source until nothing changes. Returns the new output."""
    while True:
        order = ops.in_run_order(output)
        readers = ops.readers(order)
        for op in order:
            private = len(op.sources) == 1 and len(readers[op.sources[0]]) == 1
            if merged := _drop_idle(op) or (rule(op.sources[0], op) if private else None):
                ops.redirect(readers[op], op, merged)
                output = merged if op is output else output
                break
        else:
            return output


def _drop_idle(op: Op) -> Op | None:
    idle = isinstance(op, Scale) and op.activation == LINEAR and (op.weights == 1).all() and not op.bias.any()
    if not idle and not (isinstance(op, ops.GlobalPool) and op.sources[0].is_vector):
        return None
    op.sources[0].tensor = op.tensor or op.sources[0].tensor
    return op.sources[0]


def merge_backward(first: Op, second: Op) -> Op | None:
    """Fold `second` into the op before it."""
    if isinstance(second, Scale):
        return _merge_scale(first, second)
    if isinstance(second, PoolCopy) and type(first) is Conv and not first.depthwise and not first.pool:
        first.pool, first.shape, first.tensor = second.pool, second.shape, second.tensor
        return first
    if isinstance(second, ops.GlobalPool) and type(first) is Conv and _is_linear_1x1(first):
        # Pooling first keeps the class scores in float.
        pool = ops.GlobalPool(second.name, first.sources, (first.weights.shape[1], 1, 1))
        head = Dense(first.name, [pool], second.shape, first.weights[:, :, 0, 0], first.bias)
        head.tensor = second.tensor
        return head
    return None


def _merge_scale(first: Op, scale: Scale) -> Op | None:
    gain, linear = scale.weights.ravel(), scale.activation == LINEAR
    if isinstance(first, ops.Picture):
        if not linear or not gain.all() or not np.isfinite([gain, scale.bias]).all():
            return None
        first.gain = first.gain * gain
        first.zero = first.zero - scale.bias / first.gain
    elif not _commutes(first, gain, linear):
        return None
    elif isinstance(first, Copy | ops.MaxPool):
        # Step ahead of it, towards the convolution that it follows.
        scale.sources, scale.shape, first.sources = first.sources, first.sources[0].shape, [scale]
        first.tensor, scale.tensor = scale.tensor, ""
        return first
    elif isinstance(first, Affine) and first.activation == LINEAR:
        first.rescale(gain, scale.bias)
        first.activation = scale.activation
    else:
        return None
    first.tensor = scale.tensor
    return first


def _commutes(first: Op, gain: ops.Floats, linear: bool) -> bool:
    """Whether a scale gives the same result before `first`'s pool as after it."""
    pool = first.pool if isinstance(first, Conv) else Pool.MAX_2 if isinstance(first, ops.MaxPool) else Pool.NONE
    if pool == Pool.NONE or pool.picks:
        return True
    return linear if pool in _MEAN_POOLS else bool((gain >= 0).all())


def merge_forward(first: Op, second: Op) -> Op | None:
    """Fold what could not go backward into the op after it."""
    if isinstance(first, PoolCopy) and first.pool.picks and type(second) is Conv:
        if second.kernel > 1 or second.depthwise or second.pool:
            return None
        second.pool = first.pool
    elif isinstance(first, Scale) and first.activation == LINEAR and _takes_scale(second, first):
        assert isinstance(second, Affine)
        gain, bias = first.weights.ravel(), first.bias
        weights = second.weights.reshape(len(second.weights), len(gain), -1)
        second.bias = second.bias + weights.sum(2) @ bias
        second.weights = (weights * gain[:, None]).reshape(second.weights.shape)
    else:
        return None
    second.sources = first.sources
    return second


def _takes_scale(op: Op, scale: Scale) -> bool:
    """A 3x3 kernel's border is zero after the scale, so a bias cannot move into it."""
    if type(op) is Conv:
        return not op.depthwise and (op.kernel == 1 or not np.any(scale.bias))
    return isinstance(op, Dense)


def _is_linear_1x1(op: Conv) -> bool:
    return op.kernel == 1 and op.activation == LINEAR and not op.depthwise and not op.pool and len(op.sources) == 1
