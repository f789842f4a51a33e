"""The lowest and highest value that each channel can take on any picture, by interval arithmetic."""

import numpy as np

from k210_tools.compile import ops
from k210_tools.compile.activations import Floats
from k210_tools.compile.ops import Conv, Op

Bounds = tuple[Floats, Floats]


def result_bounds(order: list[Op]) -> dict[Op, Bounds]:
    """Only for the ops that they can be worked out for."""
    picture = order[0]
    assert isinstance(picture, ops.Picture)
    ends = (np.array([[0], [255]]) - picture.zero) * picture.gain
    bounds: dict[Op, Bounds] = {picture: (ends.min(0), ends.max(0))}
    for op in order:
        if isinstance(op, Conv) and op.activation.rises and (sums := sum_bounds(op, bounds)):
            bounds[op] = op.activation.apply(sums[0]), op.activation.apply(sums[1])
    return bounds


def sum_bounds(conv: Conv, results: dict[Op, Bounds]) -> Bounds | None:
    """Before the activation."""
    if not all(source in results for source in conv.sources):
        return None
    low, high = map(np.concatenate, zip(*(results[source] for source in conv.sources), strict=True))
    if conv.kernel > 1:
        low, high = np.minimum(low, 0), np.maximum(high, 0)
    mix = np.multiply if conv.depthwise else np.matmul
    taps = (1, 2, 3) if conv.depthwise else (2, 3)
    centre = mix(conv.weights.sum(taps), (high + low) / 2) + conv.bias
    radius = mix(np.abs(conv.weights).sum(taps), (high - low) / 2)
    return centre - radius, centre + radius
