"""Fits a curve such as SiLU or tanh with the straight segments of the KPU's activation table.

No segment falls: the vendor's simulators round a falling one badly, and nobody knows what the chip does. Where the
curve falls, as SiLU does below -1.3, the table goes down in level steps.
"""

import math
from itertools import pairwise

import numpy as np

from k210_host.kmodel.tables import LOWEST_START, SEGMENTS, Segment, pack_activation
from k210_tools.compile.activations import Activation, Floats
from k210_tools.compile.quantise.encoding import SLOPE_BITS, STEP, Encoding

_CORNERS = 160
_POINTS_BETWEEN = 8
_EVEN_SHARE = 0.02
"""The share of the weight that is spread evenly, for the sake of sums that calibration did not meet."""
_ROUNDING_NOISE = 1 / 12
_LARGEST_SHIFT = 43
_MOST_SAMPLES = 1 << 18


def fitted_table(activation: Activation, target: Encoding, low: float, high: float, sums: Floats) -> bytes:
    """The table with the least squared error on `sums`. Its input is in STEPs, as for any other layer."""
    scale = float(target.scale[0])
    # Curves bend near zero and straighten out far from it, so the points lie closest there.
    edges = np.sinh(np.linspace(np.arcsinh(low), np.arcsinh(high), _CORNERS * _POINTS_BETWEEN + 1))
    counts = np.histogram(sums.ravel()[:: sums.size // _MOST_SAMPLES + 1].clip(edges[0], edges[-1]), edges)[0]
    weight = counts / counts.sum() + _EVEN_SHARE / len(counts)
    x = (edges[:-1] + edges[1:]) / 2
    y = (activation.apply(x) / scale + target.border).clip(0, 255)
    corners = edges[::_POINTS_BETWEEN] / scale
    y0, slope, cost = _lines(x / scale, y, weight, corners)
    path = _cheapest_path(cost, SEGMENTS - 2)
    # A first, level segment reaches down as far as any sum can.
    segments = [Segment(LOWEST_START + 1, y0=int(y0[0, path[1]]))]
    segments += [_segment(corners[start], int(y0[start, end]), slope[start, end]) for start, end in pairwise(path)]
    return pack_activation(segments)


def _lines(x: Floats, y: Floats, weight: Floats, corners: Floats) -> tuple[Floats, Floats, Floats]:
    """From each corner to each later one: the best line's first byte, its slope, and its error."""

    def between(values: Floats) -> Floats:
        totals = np.append(0, np.cumsum(weight * values))[::_POINTS_BETWEEN]
        return totals - totals[:, None]

    start = corners[:, None]
    n, sx, sy, sxx, sxy, syy = map(between, (np.ones_like(x), x, y, x * x, x * y, y * y))
    sx, sxx, sxy = sx - start * n, sxx - 2 * start * sx + start**2 * n, sxy - start * sy
    with np.errstate(all="ignore"):
        level = np.round(sy / n)
        level_cost = syy - 2 * level * sy + level**2 * n
        y0 = np.round((sy * sxx - sx * sxy) / (n * sxx - sx**2)).clip(0, 255)
        slope = (sxy - y0 * sx) / sxx
        cost = syy - 2 * y0 * sy + y0**2 * n - slope**2 * sxx + _ROUNDING_NOISE * n
    rises = (slope > 0) & (cost < level_cost)
    return (
        np.where(rises, y0, level),
        np.where(rises, slope, 0),
        np.where(n > 0, np.where(rises, cost, level_cost), np.inf),
    )


def _cheapest_path(cost: Floats, steps: int) -> list[int]:
    """The corners, from the first to the last, of the `steps` lines whose costs add up least."""
    total, choices = cost[0], []
    for _ in range(steps - 1):
        through = total[:, None] + cost
        choices.append(through.argmin(0))
        total = through.min(0)
    path = [len(cost) - 1]
    for choice in reversed(choices):
        path.append(int(choice[path[-1]]))
    return [0, *reversed(path)]


def _segment(start: float, y0: int, slope: float) -> Segment:
    x_start = int(np.clip(round(start * STEP), LOWEST_START // 2, -LOWEST_START // 2))
    if not slope:
        return Segment(x_start, y0=y0)
    shift = int(np.clip(SLOPE_BITS - 1 - math.floor(math.log2(slope / STEP)), 0, _LARGEST_SHIFT))
    return Segment(x_start, min(round(slope / STEP * 2**shift), (1 << SLOPE_BITS) - 1) | 1, shift, y0)
