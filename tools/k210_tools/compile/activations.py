"""Recognises an activation by what it does, however it is spelt.

A run of elementwise nodes is applied to a grid of test values. The resulting curve is a ReLU, a capped ReLU or a leaky
ReLU if it matches one, so Clip, Relu then Min, and relu(x) - relu(x - 6) all come out as ReLU6. Any other curve that
straightens out at both ends, such as SiLU or tanh, is kept as a table.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

Floats = NDArray[Any]

_REACH, _POINTS_A_UNIT = 16, 32
TABLE_GRID = np.linspace(-_REACH, _REACH, 2 * _REACH * _POINTS_A_UNIT + 1)
_POSITIVE = np.geomspace(2.0**-10, 2.0**20, 61)
GRID = np.concatenate([[0.0], _POSITIVE, -_POSITIVE, TABLE_GRID])
_HIGHEST, _LOWEST = GRID.argmax(), GRID.argmin()
_TABLE_TOLERANCE = 4e-3


class Activation(NamedTuple):
    """min(x if x > 0 else slope * x, cap), or else the curve in `table`."""

    slope: float = 1.0
    cap: float = math.inf
    table: bytes = b""
    """Float32 values on TABLE_GRID. The curve goes on straight beyond its ends."""

    def apply(self, x: Floats) -> Floats:
        if self.table:
            result = np.empty(x.shape, np.float32)
            _interpolate(np.ravel(x).astype(np.float32, copy=False), np.frombuffer(self.table, "f4"), result.ravel())
            return result
        if self.slope == 0:
            return x.clip(0, self.cap)
        return x if self == LINEAR else np.maximum(x, self.slope * x)

    @property
    def rises(self) -> bool:
        return not self.table or bool((np.diff(np.frombuffer(self.table, "f4")) >= 0).all())


@njit(cache=True, nogil=True)
def _interpolate(x: Floats, table: Floats, out: Floats) -> None:
    last = np.float32(len(table) - 2)
    for index in range(len(x)):
        place = (x[index] + np.float32(_REACH)) * np.float32(_POINTS_A_UNIT)
        left = np.uint32(min(place, last) if place > 0 else np.float32(0))
        out[index] = table[left] + (table[left + 1] - table[left]) * (place - np.float32(left))


def _tabulated(values: Floats) -> Activation:
    table = values.astype(np.float32)
    # An end that has all but levelled off is made level, or its slope would add up over a long way.
    for end, inner in ((0, 1), (-1, -2)):
        if abs(table[end] - table[inner]) < 1e-6:
            table[end] = table[inner]
    return Activation(table=table.tobytes())


def _sigmoid(x: Floats) -> Floats:
    return 0.5 + np.tanh(x / 2) / 2


LINEAR = Activation()
RELU = Activation(0.0)
SIGMOID = _tabulated(_sigmoid(TABLE_GRID))


def _clip(x: Floats, low: Floats | None = None, high: Floats | None = None, **attributes: float) -> Floats:
    floor = attributes.get("min", -math.inf) if low is None else low
    return np.minimum(np.maximum(x, floor), attributes.get("max", math.inf) if high is None else high)


def _elu(x: Floats, alpha: float = 1.0) -> Floats:
    return np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0)))


def _gelu(x: Floats, approximate: bytes = b"none") -> Floats:
    if approximate == b"tanh":
        return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2
    return x * (1 + _erf(x / math.sqrt(2))) / 2


_erf = np.vectorize(math.erf)

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Neg": np.negative,
    "Abs": np.abs,
    "Exp": np.exp,
    "Log": np.log,
    "Pow": np.power,
    "Sqrt": np.sqrt,
    "Erf": _erf,
    "Sum": lambda *terms: sum(terms),
    "Min": lambda *terms: reduce(np.minimum, terms),
    "Max": lambda *terms: reduce(np.maximum, terms),
    "Clip": _clip,
    "Relu": lambda x: np.maximum(x, 0),
    "LeakyRelu": lambda x, alpha=0.01: np.where(x > 0, x, alpha * x),
    "PRelu": lambda x, slope: np.where(x > 0, x, slope * x),
    "Sigmoid": _sigmoid,
    "Tanh": np.tanh,
    "Swish": lambda x, alpha=1.0: x * _sigmoid(alpha * x),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: np.clip(alpha * x + beta, 0, 1),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "Elu": _elu,
    "Celu": lambda x, alpha=1.0: alpha * _elu(x / alpha),
    "Selu": lambda x, alpha=1.6732632, gamma=1.050701: gamma * _elu(x, alpha),
    "Gelu": _gelu,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Where": np.where,
}


class Match(NamedTuple):
    """gain * activation(x) + bias."""

    activation: Activation
    gain: float = 1.0
    bias: float = 0.0


def match_curve(curve: Floats) -> Match | None:
    """`curve` is what some nodes make of GRID."""
    curve = curve.astype(np.float64)
    if not np.isfinite(curve).all():
        return None
    bias, gain = curve[0], (curve[1] - curve[0]) / GRID[1]
    candidates = [LINEAR]
    if gain:
        unit = (curve - bias) / gain
        slope, cap = round(float(unit[_LOWEST] / GRID[_LOWEST]), 9), round(float(unit[_HIGHEST]), 6)
        candidates += [Activation(slope)] * (0 <= slope < 1) + [Activation(0.0, cap)] * (cap > 0)
    for activation in candidates:
        if np.allclose(gain * activation.apply(GRID) + bias, curve, rtol=1e-5, atol=1e-7):
            return Match(activation, gain, bias)
    if np.allclose(_sigmoid(GRID), curve, rtol=0, atol=1e-6):
        return Match(SIGMOID)
    activation = _tabulated(curve[-len(TABLE_GRID) :])
    return Match(activation) if np.allclose(activation.apply(GRID), curve, _TABLE_TOLERANCE, _TABLE_TOLERANCE) else None
