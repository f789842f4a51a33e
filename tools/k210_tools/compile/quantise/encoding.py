"""How real values are held on the board, and how a layer's ranges are chosen."""

import math
from typing import NamedTuple

import numpy as np

from k210_host.kmodel.tables import Segment, pack_activation
from k210_tools.compile.activations import Activation, Floats
from k210_tools.compile.ops import border_byte

FRACTION_BITS = 10
SLOPE_BITS = 15
_ODD_ONE = (1 << SLOPE_BITS) - 1
STEP = (1 << FRACTION_BITS + SLOPE_BITS) / _ODD_ONE
"""How far the activation's input moves for one step of its output.

Every slope is an odd 15-bit number, so no value lands on a rounding tie. Ties are all that the vendor's two rounding
rules differ on, and nobody knows which rule the chip follows; our models give the same bytes under both.
"""
_MANY_PIXELS, _SOME_PICTURES, _MANY_PICTURES = 2500, 16, 128


class Encoding(NamedTuple):
    """real = scale * (held - zero), with a scale for each channel."""

    scale: Floats
    zero: Floats

    @property
    def border(self) -> int:
        return border_byte(self.zero)


def float_encoding(scale: Floats) -> Encoding:
    return Encoding(scale, np.zeros_like(scale))


class Spread(NamedTuple):
    """What a layer's sums did on the calibration pictures. Extremes are [pictures, channels]."""

    lowest: Floats
    highest: Floats
    mean: Floats
    deviation: Floats

    @classmethod
    def of(cls, lowest: Floats, highest: Floats, samples: Floats) -> "Spread":
        """`samples` is [channels, n]."""
        mean, deviation = samples.mean(1, dtype=np.float64), samples.std(1, dtype=np.float64)
        return cls(lowest.astype(np.float64), highest.astype(np.float64), mean, deviation)


class Needs(NamedTuple):
    """What is known of an op's bytes before any picture is seen."""

    one_scale: bool = False
    zero: int | None = None
    """The border value of the maps that it is read together with."""
    headroom: float = 1.0
    pixels: int = 1


def sum_range(spread: Spread, needs: Needs, least_room: Floats) -> tuple[Floats, Floats]:
    least_room = least_room + 1e-3 * np.abs(spread.mean) + 1e-30
    low = -_upper_end(-spread.lowest, -spread.mean, spread.deviation, needs)
    high = _upper_end(spread.highest, spread.mean, spread.deviation, needs)
    low, high = np.minimum(low, -least_room), np.maximum(high, least_room)
    if needs.one_scale:
        return np.full_like(low, low.min()), np.full_like(high, high.max())
    return low, high


def _upper_end(peaks: Floats, mean: Floats, deviation: Floats, needs: Needs) -> Floats:
    """Clipping costs far more than a coarser step, so ranges are wider than what was seen; more so with few pictures.

    One scale for all channels already spans the extremes of all of them, and needs less to spare.
    """
    # On a large map every picture comes near the extremes, so a few pictures show them as well as many.
    pictures = max(len(peaks), _MANY_PICTURES if needs.pixels >= _MANY_PIXELS and len(peaks) >= _SOME_PICTURES else 1)
    margin = needs.headroom * (1 + (1 if needs.one_scale else 3.5) / math.sqrt(pictures))
    end = np.maximum(margin * peaks.max(0), mean + deviation * (3 if needs.one_scale else 6))
    # A channel that the pictures never woke still gets room, in proportion to how much its sums vary.
    room = deviation * (6 if needs.pixels == 1 and not needs.one_scale else 2)
    return np.maximum(end, room)


def choose_encoding(low: Floats, high: Floats, activation: Activation, zero: int | None) -> Encoding:
    """For sums between `low` and `high`."""
    if activation.table:
        curve = activation.apply(np.linspace(low.min(), high.max(), 4096))
        low, high = np.full_like(low, min(curve.min(), 0)), np.full_like(high, max(curve.max(), 1e-30))
    else:
        high, low = activation.apply(high), activation.apply(low)
    if not low.any() and not zero:
        return Encoding(high / 255, np.zeros_like(high))
    zeros = np.arange(1, 255)[:, None] if zero is None else np.array([[zero]])
    scales = np.maximum(high / np.maximum(255 - zeros, 1), -low / np.maximum(zeros, 1))
    best = np.square(scales / (high - low)).sum(1).argmin()
    return Encoding(scales[best], np.full_like(high, zeros[best, 0]))


def activation_table(slope: float, zero: int) -> bytes:
    """The activation's input is in STEPs, and is 0 where the real value is. Saturation does any capping."""
    shift = FRACTION_BITS + SLOPE_BITS
    if slope == 0:
        return pack_activation([Segment(0, _ODD_ONE, shift)])
    extra_bits = min(math.floor(-math.log2(slope)), 14)
    y_mul = round(slope * _ODD_ONE * 2**extra_bits) | 1
    start = -min(round(zero * 2 ** (shift + extra_bits) / y_mul), 1 << 34)
    return pack_activation([Segment(start, y_mul, shift + extra_bits), Segment(0, _ODD_ONE, shift, zero)])
