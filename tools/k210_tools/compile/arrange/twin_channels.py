"""Puts channels that no picture can change to use, as a ninth bit for the channels that need one most.

Half of the first layer of an ImageNet MobileNet is dead, and the rounding of the other half is most of the model's
error. A dead channel becomes the twin of a live one. One twin rounds a quarter step low and the other a quarter step
high, so their mean, which the next 1x1 layer takes, has half the step. The board does no more work than before.
"""

import numpy as np

from k210_tools.compile import ops
from k210_tools.compile.activations import Floats
from k210_tools.compile.ops import Conv, Op

Bounds = tuple[Floats, Floats]
"""The lowest and highest value that each channel can take, on any picture."""

_CONSTANT_WITHIN = 1e-6


def make_twins(order: list[Op]) -> None:
    readers, bounds = ops.readers(order), _all_bounds(order)
    for first in order:
        chain = [first]
        while len(readers[chain[-1]]) == 1 and isinstance(following := readers[chain[-1]][0], Conv):
            if following.depthwise:
                chain.append(following)
                continue
            mixes = type(following) is Conv and following.kernel == 1 and len(following.sources) == 1
            if mixes and type(first) is Conv and not first.depthwise and chain[-1] in bounds:
                _reuse([op for op in chain if isinstance(op, Conv)], following, bounds)
            break


def _reuse(chain: list[Conv], mixer: Conv, bounds: dict[Op, Bounds]) -> None:
    """`chain` is a dense layer and the depthwise ones after it, and `mixer` reads the last of them."""
    (first_low, first_high), (low, high) = bounds[chain[0]], bounds[chain[-1]]
    columns = mixer.weights[:, :, 0, 0].copy()
    dead = high - low <= _CONSTANT_WITHIN * np.abs(high)
    noise = (first_high - first_low) * np.linalg.norm(columns, axis=0)
    for op in chain[1:]:
        noise *= np.linalg.norm(op.weights.reshape(len(noise), -1), axis=1)
    live = [channel for channel in np.argsort(-noise, kind="stable") if not dead[channel]]
    for twin, original in zip(np.flatnonzero(dead), live, strict=False):
        mixer.bias = mixer.bias + columns[:, twin] * low[twin]
        columns[:, [twin, original]] = columns[:, [original]] / 2
        for op in chain:
            op.weights[twin], op.bias[twin] = op.weights[original], op.bias[original]
            op.nudges |= {int(original): -0.25, int(twin): 0.25}
    mixer.weights = columns[:, :, None, None]


def _all_bounds(order: list[Op]) -> dict[Op, Bounds]:
    picture = order[0]
    assert isinstance(picture, ops.Picture)
    ends = (np.array([[0], [255]]) - picture.zero) * picture.gain
    bounds: dict[Op, Bounds] = {picture: (ends.min(0), ends.max(0))}
    for op in order:
        if isinstance(op, Conv) and op.activation.rises and all(source in bounds for source in op.sources):
            low, high = map(np.concatenate, zip(*(bounds[source] for source in op.sources), strict=True))
            if op.kernel > 1:
                low, high = np.minimum(low, 0), np.maximum(high, 0)
            mix = np.multiply if op.depthwise else np.matmul
            taps = (1, 2, 3) if op.depthwise else (2, 3)
            centre = mix(op.weights.sum(taps), (high + low) / 2) + op.bias
            radius = mix(np.abs(op.weights).sum(taps), (high - low) / 2)
            bounds[op] = op.activation.apply(centre - radius), op.activation.apply(centre + radius)
    return bounds
