"""Sorts a layer's channels into groups by their size, where one scale for all of them would lose too much.

After ReLU each channel has a scale of its own. After SiLU or any other table they cannot, because the table is shared,
and in a depthwise network one channel is often a hundred times the size of the next. So such a layer runs as several
KPU layers, one for each group, each with its own table and scale. The multiplies are the same as before.
"""

from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np

from k210_host.kmodel.layout import Bytes
from k210_tools.compile import ops
from k210_tools.compile.activations import Floats
from k210_tools.compile.ops import Conv, Op

_PICTURES = 12
_MOST_GROUPS = 8
PRICES = (3e-4, 3e-3, 3e-2)
"""The noise that one more group must remove, as a share of the variance of the next layer's result.

The later ones are for a network that has little room for more layers.
"""
_STEP_NOISE = 1 / (12 * 255**2)


class _Sizes(NamedTuple):
    """For each channel, on the pictures."""

    peak: Floats
    variance: Floats


class Grouping(NamedTuple):
    pictures: Sequence[Bytes]
    price: float


def group_by_scale(
    order: list[Op], fixed: Container[Op], pictures: Sequence[Bytes], price: float
) -> dict[Op, list[int]]:
    """Reorders channels in place, and returns the number of channels in each group of the layers that have several."""
    readers, sizes = ops.readers(order), _measured(order, pictures[:: -(-len(pictures) // _PICTURES)])
    harm = _harm_of_noise(order, readers, sizes)
    group_sizes = {}
    for root in order:
        family = _with_followers(root, readers)
        tables = [] if root in fixed else list(filter(has_table, family))
        if type(root) in (Conv, ops.Mix) and not root.by_channel and tables and all(op in harm for op in family):
            peaks = np.array([sizes[op].peak for op in tables]) ** 2 * _STEP_NOISE
            groups = _grouped(peaks, np.array([harm[op] for op in tables]), price)
            if len(groups) > 1:
                _reorder(family, readers, np.concatenate(groups))
                group_sizes[root] = list(map(len, groups))
    return group_sizes


def has_table(op: Op) -> bool:
    return isinstance(op, Conv) and bool(op.activation.table) and not op.is_vector


def _with_followers(op: Op, readers: dict[Op, list[Op]]) -> list[Op]:
    return [op, *(one for reader in readers[op] if reader.by_channel for one in _with_followers(reader, readers))]


def _measured(order: list[Op], pictures: Sequence[Bytes]) -> dict[Op, _Sizes]:
    found: dict[Op, list[tuple[Floats, Floats]]] = {op: [] for op in order[:-1]}
    for picture in pictures:
        for op, values in ops.all_values(order, picture).items():
            (top, left), (height, width) = op.window or ((0, 0), op.shape[1:])
            inside = values[:, max(top, 0) : top + height, max(left, 0) : left + width]
            found[op].append(
                (np.abs(inside).max((1, 2)), inside.var((1, 2)) if height * width > 1 else inside[:, 0, 0] ** 2)
            )
    return {op: _Sizes(np.max(rows, 0)[0], np.mean(rows, 0)[1]) for op, rows in found.items()}


def _harm_of_noise(order: list[Op], readers: dict[Op, list[Op]], sizes: dict[Op, _Sizes]) -> dict[Op, Floats]:
    """What a unit of noise in each channel does to the layers that mix it. Only for ops that just weights read."""
    harm: dict[Op, Floats] = {}
    for op in reversed(order[:-1]):
        parts = []
        for reader in readers[op]:
            if reader.by_channel and reader in harm:
                gains = np.square(reader.weights).sum((1, 2, 3)) if isinstance(reader, Conv) else 1
                parts.append(gains * harm[reader])
            elif not reader.by_channel and isinstance(reader, ops.Affine) and _columns(reader, op) is not None:
                columns = np.square(reader.weights[:, _columns(reader, op)]).reshape(
                    len(reader.weights), op.shape[0], -1
                )
                parts.append(columns.sum((0, 2)) / (sizes[reader].variance.sum() + 1e-30))
        if len(parts) == len(readers[op]):
            harm[op] = np.sum(parts, 0)
    return harm


def _columns(reader: ops.Affine, source: Op) -> slice | None:
    """The weights that apply to the source, if they are one column for each of its channels."""
    if reader.weights.shape[1] != sum(one.shape[0] for one in reader.sources) or reader.sources.count(source) > 1:
        return None
    start = sum(one.shape[0] for one in reader.sources[: reader.sources.index(source)])
    return slice(start, start + source.shape[0])


def _grouped(noise: Floats, harm: Floats, price: float) -> list[Floats]:
    """Both are [layers, channels]. Every channel of a group gets the noise of the group's largest."""
    groups = [np.arange(noise.shape[1])]
    while len(groups) < _MOST_GROUPS:
        splits = [
            (*_best_split(noise, harm, group[np.argsort(key[group], kind="stable")]), number)
            for number, group in enumerate(groups)
            for key in noise
            if len(group) > 1
        ]
        gain, halves, number = max(splits, key=lambda split: split[0], default=(0.0, [], 0))
        if gain < price:
            break
        groups[number : number + 1] = halves
    return groups


def _best_split(noise: Floats, harm: Floats, channels: Floats) -> tuple[float, list[Floats]]:
    def cost_up_to(run: Floats) -> Floats:
        return (np.maximum.accumulate(noise[:, run], 1) * harm[:, run].cumsum(1)).sum(0)

    before, after = cost_up_to(channels), cost_up_to(channels[::-1])[::-1]
    gains = before[-1] - before[:-1] - after[1:]
    return float(gains.max()), np.split(channels, [gains.argmax() + 1])


def _reorder(family: list[Op], readers: dict[Op, list[Op]], channels: Floats) -> None:
    for op in family:
        if isinstance(op, Conv) and not isinstance(op, ops.PoolCopy):
            op.weights, op.bias = op.weights[channels], op.bias[channels]
        for reader in readers[op]:
            if isinstance(reader, ops.Affine) and not reader.by_channel:
                columns, reader.weights = _columns(reader, op), reader.weights.copy()
                reader.weights[:, columns] = reader.weights[:, columns][:, channels]
