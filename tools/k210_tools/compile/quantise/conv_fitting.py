"""The numbers of one KPU layer."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from k210_host.kmodel.convolution import Convolution
from k210_host.kmodel.layout import Bytes
from k210_host.kmodel.tables import pack_batch_norm
from k210_host.kmodel.windows import padded
from k210_tools.compile import ops
from k210_tools.compile.activations import Floats
from k210_tools.compile.lay_out.placement import gap_places
from k210_tools.compile.ops import Conv
from k210_tools.compile.quantise.encoding import (
    STEP,
    Encoding,
    Needs,
    Spread,
    activation_table,
    choose_encoding,
    sum_range,
)
from k210_tools.compile.quantise.rounding import WEIGHT_ZERO, Rounded, round_plainly, round_to_fit
from k210_tools.compile.quantise.segments import fitted_table

_DENSE_SAMPLES = 16384
_DEPTHWISE_SAMPLES = 4096
_MARKER_STEPS = 64
_LARGEST_MUL = (1 << 21) - 1


class Observation(NamedTuple):
    """One picture at one layer: its float result, and a sample of pixels to fit the layer on."""

    result: Floats
    lowest: Floats
    highest: Floats
    sums: Floats
    inputs: Bytes


def observe(conv: Conv, real: Floats, held: Bytes, border: int, picture: int, pictures: int) -> Observation:
    sums, kernel = conv.sums(real), conv.kernel
    (top, left), (height, width) = _meaningful(conv, sums)
    inside = sums[:, top : top + height, left : left + width]
    wanted = -(-(_DEPTHWISE_SAMPLES if conv.depthwise else _DENSE_SAMPLES) // pictures)
    rows, columns = np.divmod(_some_of(height * width, wanted, picture), width)
    bordered = padded(held, kernel, border)
    window = (np.arange(kernel)[:, None] * bordered.shape[2] + np.arange(kernel)).reshape(-1, 1)
    places = window + ((top + rows) * bordered.shape[2] + left + columns) * conv.pick.stride
    inputs = bordered.reshape(len(held), -1).take(places, axis=1)
    return Observation(conv.finish(sums), inside.min((1, 2)), inside.max((1, 2)), inside[:, rows, columns], inputs)


@lru_cache(maxsize=2048)
def _some_of(count: int, wanted: int, seed: int) -> Floats:
    return np.sort(np.random.default_rng(seed).permutation(count)[:wanted])


def _meaningful(conv: Conv, sums: Floats) -> Floats:
    """The corner and size of the sums that are not junk."""
    if conv.window is None:
        return np.array([(0, 0), sums.shape[1:]])
    corner, size = np.array(conv.window) * (1 if conv.pool.picks else conv.pool.stride)
    return np.array([corner, np.minimum(size, sums.shape[1:] - corner)])


def fit_conv(
    conv: Conv, blank: Convolution, source: Encoding, seen: list[Observation], needs: Needs
) -> tuple[Convolution, Encoding]:
    weights = _per_input_step(conv, source)
    sums = np.concatenate([one.sums for one in seen], axis=-1)
    inputs = np.concatenate([one.inputs for one in seen], axis=-1).reshape(len(weights), weights.shape[2], -1)
    rounded = round_to_fit(weights, inputs - np.float32(source.border), sums.reshape(*weights.shape[:2], -1))
    spread = Spread.of(np.array([one.lowest for one in seen]), np.array([one.highest for one in seen]), sums)
    # Steps much finer than the noise of the inputs would gain nothing, and could overflow the batch-norm table.
    least_room = 16 * np.linalg.norm(weights, axis=-1).ravel()
    # The channels of a layer share its table, and only a curve that is straight on each side of 0 suits any scale.
    needs = needs._replace(one_scale=needs.one_scale or bool(conv.activation.table), headroom=conv.headroom)
    low, high = sum_range(spread, needs, least_room)
    if isinstance(conv, ops.Scale) and not needs.one_scale:
        # A batch norm most enlarges the channels that are seldom awake, so each gets as much room as the largest.
        ends = weights.ravel() * (np.array([[0], [255]]) - source.zero) + conv.bias
        reach = ends.clip(low.min(), high.max())
        low, high = np.minimum(low, reach.min(0)), np.maximum(high, reach.max(0))
    target = choose_encoding(low, high, conv.activation, needs.zero)
    if conv.activation.table:
        table = fitted_table(conv.activation, target, float(low.min()), float(high.max()), sums)
    else:
        table = activation_table(conv.activation.slope, target.border)
    return _filled(conv, blank, rounded, source.border, target.scale, table), target


def fit_copy(copy: ops.Copy, blank: Convolution, source: Encoding) -> tuple[Convolution, Encoding]:
    """Each channel keeps the scale of the one that it copies, so its bytes come through unchanged."""
    weights, border = _per_input_step(copy, source), source.border
    scale = weights.sum(-1).ravel()
    is_marker = scale == 0
    scale[is_marker] = (1 if border < 128 else -1) / _MARKER_STEPS
    zero = np.full_like(scale, border)
    if not isinstance(copy, ops.Marked):
        zero = source.zero if copy.depthwise else source.zero[copy.weights.sum((2, 3)).argmax(1)]
    rounded = round_plainly(weights, is_marker.astype(float))
    return _filled(copy, blank, rounded, border, scale, activation_table(1, border)), Encoding(scale, zero)


def _per_input_step(conv: Conv, source: Encoding) -> Floats:
    """The weights that apply to the source's bytes, as [groups, rows, inputs]."""
    if conv.depthwise:
        return conv.weights.reshape(len(conv.weights), 1, -1) * source.scale[:, None, None]
    return (conv.weights * source.scale[:, None, None]).reshape(1, len(conv.weights), -1)


def _filled(conv: Conv, blank: Convolution, rounded: Rounded, border: int, scale: Floats, table: bytes) -> Convolution:
    gain = rounded.scale.ravel() / scale * STEP
    shift = np.floor(np.log2(_LARGEST_MUL / np.maximum(np.abs(gain), 1))).clip(0, 15)
    mul = np.round(gain * 2**shift).clip(-_LARGEST_MUL, _LARGEST_MUL)
    offset_steps = rounded.offset.ravel() / scale
    if not isinstance(conv, ops.Copy):
        offset_steps[list(conv.nudges)] += list(conv.nudges.values())
    add = np.round(offset_steps * STEP).clip(-(2**31), 2**31 - 1)
    levels = np.insert(rounded.levels.reshape(conv.weights.shape), np.array(gap_places(conv), int), 0, axis=1)
    return Convolution.build(
        blank.kpu_source,
        blank.kpu_target.line,
        (levels + WEIGHT_ZERO).astype(np.uint8),
        pack_batch_norm(mul, shift, add),
        table,
        depthwise=conv.depthwise,
        pool=conv.pool,
        input_zero=border,
        weight_zero=WEIGHT_ZERO,
        copy_to=blank.copy_to,
    )
