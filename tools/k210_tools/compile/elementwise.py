"""Recognises an activation by what it does, however it is spelt.

A run of elementwise nodes is applied to a grid of test values, and the resulting curve is matched to a ReLU, a
capped ReLU or a leaky ReLU. So Clip, Relu then Min, and relu(x) - relu(x - 6) all come out as ReLU6.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from k210_tools.compile.ops import LINEAR, Activation, Floats

_POSITIVE = np.geomspace(2.0**-10, 2.0**20, 61)
GRID = np.concatenate([-_POSITIVE[::-1], [0.0], _POSITIVE])
_ZERO = len(_POSITIVE)


def _clip(x: Floats, low: Floats | None = None, high: Floats | None = None, **attributes: float) -> Floats:
    floor = attributes.get("min", -math.inf) if low is None else low
    return np.minimum(np.maximum(x, floor), attributes.get("max", math.inf) if high is None else high)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Neg": np.negative,
    "Abs": np.abs,
    "Sum": lambda *terms: sum(terms),
    "Min": lambda *terms: reduce(np.minimum, terms),
    "Max": lambda *terms: reduce(np.maximum, terms),
    "Clip": _clip,
    "Relu": lambda x: np.maximum(x, 0),
    "LeakyRelu": lambda x, alpha=0.01: np.where(x > 0, x, alpha * x),
    "PRelu": lambda x, slope: np.where(x > 0, x, slope * x),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: np.clip(alpha * x + beta, 0, 1),
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Where": np.where,
}


class Match(NamedTuple):
    """gain * activation(x) + bias, with a gain and bias for each channel."""

    activation: Activation
    gain: Floats
    bias: Floats


def match_curve(curve: Floats) -> Match | None:
    """`curve` is [channels, GRID]."""
    curve = curve.astype(np.float64)
    bias = curve[:, _ZERO]
    gain = (curve[:, _ZERO + 1] - bias) / GRID[_ZERO + 1]
    strongest = np.abs(gain).argmax()
    candidates = [LINEAR]
    if gain[strongest]:
        unit = (curve[strongest] - bias[strongest]) / gain[strongest]
        slope, cap = round(float(unit[0] / GRID[0]), 9), round(float(unit[-1]), 6)
        candidates += [Activation(slope)] * (0 <= slope < 1) + [Activation(0.0, cap)] * (cap > 0)
    for activation in candidates:
        if np.allclose(gain[:, None] * activation.apply(GRID) + bias[:, None], curve, rtol=1e-5, atol=1e-7):
            return Match(activation, gain, bias)
    return None
