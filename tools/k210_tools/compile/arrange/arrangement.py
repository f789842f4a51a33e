"""Decides what runs on the KPU and what on the CPU, and adds the copies and conversions between them."""

from collections import defaultdict
from functools import cache

import numpy as np

from k210_host.kmodel.layout import LINE_BYTES
from k210_tools.compile import ops
from k210_tools.compile.activations import LINEAR, SIGMOID
from k210_tools.compile.arrange import fusion
from k210_tools.compile.arrange.scale_groups import Grouping, group_by_scale
from k210_tools.compile.arrange.splitting import pieces_for_wide_sums, split
from k210_tools.compile.lay_out.placement import KpuRamError, place_maps
from k210_tools.compile.ops import Conv, Dense, Op

LARGEST_FLOAT_HEAD = 1 << 17
"""In weights. A float head costs four bytes of heap for each, and one on the KPU costs one."""
_MOST_PIECES = 16


def arranged(ends: Op, largest_float_head: int, grouping: Grouping | None) -> list[Op]:
    """The ops in run order. If their maps do not fit KPU RAM, the wide layers are split until they do, if they can."""
    _share_the_picture(ends)
    # An embedding needs no float weights, so its projection stays ahead of the pooling, at a byte a weight.
    normalised = (op.sources[0] for op in ops.in_run_order(ends) if isinstance(op, ops.Normalise))
    kept = {op for op in normalised if isinstance(op, ops.GlobalPool)}
    fusion.fuse(ends, lambda first, op, alone: None if op in kept else fusion.merge_backward(first, op, alone))
    fusion.fuse(ends, fusion.merge_forward)
    _take_sigmoids_in_float(ends)
    _place_vector_layers(ends, largest_float_head)
    whole = ops.in_run_order(ends)
    pieces = defaultdict(lambda: 1, pieces_for_wide_sums(whole))
    group_sizes = group_by_scale(whole, pieces, *grouping) if grouping else {}
    unsplit: list[Op] = []
    while True:
        ends, whole_of = split(whole, pieces, group_sizes)
        fusion.fuse(ends, fusion.merge_picks)
        order = _with_conversions(ends)
        unsplit = unsplit or order
        try:
            place_maps(order)
        except KpuRamError as error:
            roots = {ops.root(whole_of[op]) for op in error.crowd if op in whole_of}
            splittable = [root for root in roots if isinstance(root, Conv) and pieces[root] < _MOST_PIECES]
            if not splittable:
                return unsplit
            for root in splittable:
                pieces[root] *= 2
        else:
            return order


def _share_the_picture(ends: Op) -> None:
    """Branches that scale the picture differently each have a Picture of their own until now."""
    order = ops.in_run_order(ends)
    first, *others = (op for op in order if isinstance(op, ops.Picture))
    for other in others:
        gain, bias = other.gain / first.gain, other.gain * (first.zero - other.zero)
        scale = ops.copy_op(first, ops.Scale)
        scale.rescale(gain, bias)
        ops.redirect(order, other, scale)


def _take_sigmoids_in_float(ends: Op) -> None:
    """In bytes, a probability under 0.002 would be zero."""
    order = ops.in_run_order(ends)
    readers = ops.readers(order)
    for op in order:
        if not isinstance(op, ops.Affine) or op.activation != SIGMOID or (isinstance(op, Conv) and op.pool != op.pick):
            continue
        last: Op = op
        while len(readers[last]) == 1 and isinstance(readers[last][0], ops.MaxPool):
            last = readers[last][0]
        if not any(reader.in_bytes for reader in readers[last]):
            op.activation = LINEAR
            ops.redirect(readers[last], last, ops.Logistic(op.name, [last], last.shape))
    fusion.fuse(ends, _drop_idle_scale)


def _drop_idle_scale(first: Op, second: Op, _: bool) -> Op | None:
    if not isinstance(second, ops.Scale) or second.activation != LINEAR:
        return None
    return first if (second.weights == 1).all() and not second.bias.any() else None


def _place_vector_layers(ends: Op, largest_float_head: int) -> None:
    """MaixPy ignores the activation of a float dense layer, so every layer that has one goes on the KPU."""
    order = ops.in_run_order(ends)
    readers = ops.readers(order)
    for op in order:
        if not (op.is_vector and isinstance(op, Dense | ops.Scale | ops.Mix)):
            continue
        source = op.sources[0]
        limit = LARGEST_FLOAT_HEAD if isinstance(source, Dense) else largest_float_head
        is_small = op.shape[0] * sum(one.size for one in op.sources) <= limit
        new: Op = op
        if op.activation == LINEAR and (is_small or isinstance(source, ops.Normalise | ops.Softmax | ops.Logistic)):
            matrix = np.diag(op.weights.ravel()) if isinstance(op, ops.Scale) else op.weights.reshape(op.shape[0], -1)
            new = Dense(op.name, [ops.join_op(op.name, op.sources)], op.shape, matrix, op.bias)
        elif isinstance(op, Dense):
            new = Conv(op.name, op.sources, op.shape, op.weights[:, :, None, None], op.bias, op.activation)
        ops.redirect(readers[op], op, new)


def _with_conversions(ends: Op) -> list[Op]:
    groups: dict[Op, list[Op]] = {}
    for_the_cpu, copy_of = cache(_for_the_cpu), cache(_copy_of_picture)
    for op in ops.in_run_order(ends):
        if isinstance(op, ops.Obstacle):
            continue
        sources = [
            one if not isinstance(one, ops.Picture) or _can_read(op, one) else copy_of(one) for one in op.sources
        ]
        sources = [one if isinstance(op, Conv) and one.in_bytes else for_the_cpu(one, op.in_bytes) for one in sources]
        op.sources = _in_one_place(sources, groups) if isinstance(op, Conv) and len(sources) > 1 else sources
    return ops.in_run_order(ends)


def _can_read(reader: Op, picture: ops.Picture) -> bool:
    """Only a convolution can read the picture. Its bytes can be copied as they are if they all have one meaning."""
    is_copy = isinstance(reader, ops.Copy) and not isinstance(reader, ops.Marked)
    is_alone = isinstance(reader, Conv) and len(reader.sources) == 1
    return is_alone and (_is_plain(picture) or picture.is_oversized or not is_copy)


def _is_plain(picture: ops.Picture) -> bool:
    return picture.has_exact_border and bool(picture.gain.min() == picture.gain.max() > 0)


def _copy_of_picture(picture: ops.Picture) -> Op:
    return ops.copy_op(picture, ops.Copy if _is_plain(picture) else Conv)


def _for_the_cpu(source: Op, in_bytes: bool) -> Op:
    if isinstance(source, Conv) and source.shape[2] % LINE_BYTES == 0:
        # MaixPy copies such a map out of the KPU without its last byte, so a spare channel goes last.
        channels, height, width = source.shape
        moves = np.eye(channels + 1, channels)[:, :, None, None]
        moves[-1, -1] = 1
        spare = ops.Copy(source.name, [source], (channels + 1, height, width), moves, np.zeros(channels + 1))
        source = ops.Part(source.name, [spare], source.shape, 0, window=source.window)
    if source.in_bytes == in_bytes:
        return source
    return (ops.Quantize if in_bytes else ops.Dequantize)(source.name, [source], source.shape, window=source.window)


def _in_one_place(sources: list[Op], groups: dict[Op, list[Op]]) -> list[Op]:
    """Maps that a layer reads together lie end to end in KPU RAM, so a map that lies in another group is copied."""
    if groups.get(sources[0]) == sources:
        return sources
    own: list[Op] = []
    for source in sources:
        own.append(ops.copy_op(source) if source in groups or source in own else source)
    groups |= dict.fromkeys(own, own)
    return own
