"""The numbers of one KPU layer."""

from typing import NamedTuple

import numpy as np

from k210_host.kmodel.convolution import Convolution
from k210_host.kmodel.layout import Bytes, Pool
from k210_host.kmodel.tables import pack_batch_norm
from k210_host.kmodel.windows import padded
from k210_tools.compile import ops
from k210_tools.compile.encoding import STEP, Encoding, Spread, activation_table, choose_encoding
from k210_tools.compile.ops import Conv, Floats
from k210_tools.compile.placement import gap_places
from k210_tools.compile.rounding import WEIGHT_ZERO, Rounded, round_plainly, round_to_fit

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
    sums = conv.sums(real)
    flat, kernel = sums.reshape(len(sums), -1), conv.kernel
    wanted = -(-(_DEPTHWISE_SAMPLES if conv.depthwise else _DENSE_SAMPLES) // pictures)
    chosen = np.sort(np.random.default_rng(picture).permutation(flat.shape[1])[:wanted])
    rows, columns = np.multiply(np.divmod(chosen, sums.shape[2]), conv.pick.stride)
    bordered = padded(held, kernel, border)
    window = (np.arange(kernel)[:, None] * bordered.shape[2] + np.arange(kernel)).reshape(-1, 1)
    places = window + rows * bordered.shape[2] + columns + (conv.pick == Pool.TOP_RIGHT_2)
    inputs = bordered.reshape(len(held), -1).take(places, axis=1)
    return Observation(conv.finish(sums), flat.min(1), flat.max(1), flat.take(chosen, axis=1), inputs)


def fit_conv(
    conv: Conv, blank: Convolution, source: Encoding, seen: list[Observation], one_scale: bool
) -> tuple[Convolution, Encoding]:
    weights = _per_input_step(conv, source)
    sums = np.concatenate([one.sums for one in seen], axis=-1)
    inputs = np.concatenate([one.inputs for one in seen], axis=-1).reshape(len(weights), weights.shape[2], -1)
    rounded = round_to_fit(weights, inputs - np.float32(source.border), sums.reshape(*weights.shape[:2], -1))
    spread = Spread.of(np.array([one.lowest for one in seen]), np.array([one.highest for one in seen]), sums)
    # Steps much finer than the noise of the inputs would gain nothing, and could overflow the batch-norm table.
    least_room = 16 * np.linalg.norm(weights, axis=-1).ravel()
    target = choose_encoding(spread, conv.activation, one_scale, least_room)
    return _filled(conv, blank, rounded, source, target), target


def fit_copy(copy: ops.Copy, blank: Convolution, source: Encoding) -> tuple[Convolution, Encoding]:
    """Each channel keeps the scale of the one that it copies, so its bytes come through unchanged."""
    weights = _per_input_step(copy, source)
    scale = weights.sum(-1).ravel()
    offset = np.zeros_like(scale)
    if isinstance(copy, ops.Regroup):
        scale[-1], offset[-1] = (1 if source.border < 128 else -1) / _MARKER_STEPS, 1
    target = Encoding(scale, np.full_like(scale, source.border))
    return _filled(copy, blank, round_plainly(weights, offset), source, target), target


def with_gaps(conv: Conv, values: Floats, axis: int) -> Floats:
    return np.insert(values, gaps, 0, axis) if (gaps := gap_places(conv)) else values


def _per_input_step(conv: Conv, source: Encoding) -> Floats:
    """The weights that apply to the source's bytes, as [groups, rows, inputs]."""
    if conv.depthwise:
        return conv.weights.reshape(len(conv.weights), 1, -1) * source.scale[:, None, None]
    return (conv.weights * source.scale[:, None, None]).reshape(1, len(conv.weights), -1)


def _filled(conv: Conv, blank: Convolution, rounded: Rounded, source: Encoding, target: Encoding) -> Convolution:
    gain = rounded.scale.ravel() / target.scale * STEP
    shift = np.floor(np.log2(_LARGEST_MUL / np.maximum(np.abs(gain), 1))).clip(0, 15)
    mul = np.round(gain * 2**shift).clip(-_LARGEST_MUL, _LARGEST_MUL)
    offset_steps = rounded.offset.ravel() / target.scale
    if not isinstance(conv, ops.Copy):
        offset_steps[list(conv.nudges)] += list(conv.nudges.values())
    add = np.round(offset_steps * STEP).clip(-(2**31), 2**31 - 1)
    levels = with_gaps(conv, rounded.levels.reshape(conv.weights.shape), axis=1)
    return Convolution.build(
        blank.kpu_source,
        blank.kpu_target.line,
        (levels + WEIGHT_ZERO).astype(np.uint8),
        pack_batch_norm(mul, shift, add),
        activation_table(conv.activation.slope, target.border),
        depthwise=conv.depthwise,
        pool=conv.pool,
        input_zero=source.border,
        weight_zero=WEIGHT_ZERO,
        copy_to=blank.copy_to,
    )
