"""An activation table made fast: most values find their byte in a lookup table, and the rest are computed."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from k210_host.kmodel.kernels import UNSURE, Array, activate_each
from k210_host.kmodel.tables import HIGHEST_START, Segment, unpack_activation

_BUCKETS = 1 << 15
_FAR = 1 << 45
"""Beyond the 36 bits that the chip keeps, and small enough that no product overflows."""


class Curve(NamedTuple):
    """Value v is in bucket (v - low) >> step of `lookup`; the first and last buckets reach to infinity."""

    lookup: Array
    low: int
    step: int
    segments: Array
    early_rounding: bool

    def buckets_for(self, scaling: Array, largest_sum: int) -> tuple[Array, Array]:
        """Each channel's gain and offset from a sum to its bucket, and the table to look in.

        That step runs in float64, which vectorises. Where it would not be exact, every value is computed instead.
        """
        mul, shift, add, constant = scaling.T.astype(np.float64)
        origin = (add - self.low) * 2**shift
        exact = ((largest_sum + np.abs(constant)) * np.abs(mul) + np.abs(origin)).max() < 2**52
        to_bucket = np.column_stack([mul, constant * mul + origin]) / 2 ** (shift[:, None] + self.step)
        return to_bucket, self.lookup if exact else np.array([UNSURE], np.int16)


@lru_cache(maxsize=128)
def prepare_curve(table: bytes, early_rounding: bool) -> Curve:
    segments = unpack_activation(table)
    rows = np.array(segments, np.int64)
    first, last = _rising_range(segments)
    step = ((last - first) // (_BUCKETS - 2)).bit_length()
    low = first - (1 << step)
    edges = low + (np.arange(((last - low) >> step) + 3, dtype=np.int64) << step)
    edges[0], edges[-1] = -_FAR, _FAR

    # Within a rising segment, equal bytes at a bucket's two ends prove it constant. So each segment's ends are tried.
    corners = (rows[:, :1] + (-1, 0, 1)).ravel()
    results = np.concatenate([edges[:-1], edges[1:] - 1, corners])
    activate_each(results, rows, early_rounding)
    at_start, at_end, at_corners = np.split(results, [len(edges) - 1, 2 * len(edges) - 2])
    lookup = np.where(at_start == at_end, at_start, UNSURE).astype(np.int16)
    buckets = np.searchsorted(edges, corners, side="right") - 1
    lookup[buckets[at_corners != at_start[buckets]]] = UNSURE

    # Rounding is not monotonic for negative products: on a falling segment, or below the start of segment 0.
    if any(segment.y_mul < 0 for segment in segments):
        lookup[:] = UNSURE
    elif segments[0].y_mul:
        lookup[edges[:-1] <= segments[0].x_start] = UNSURE
    return Curve(lookup, low, step, rows, early_rounding)


def _rising_range(segments: list[Segment]) -> tuple[int, int]:
    """The values over which the byte changes. A poor answer costs time, never correctness."""
    starts, ends = [], []
    for index, segment in enumerate(segments):
        end = min([later.x_start for later in segments[index + 1 :]], default=HIGHEST_START)
        if segment.y_mul > 0 and segment.y0 < 255 and end > segment.x_start:
            starts.append(segment.x_start)
            ends.append(min(end, segment.x_start + (256 - segment.y0 << segment.shift) // segment.y_mul))
    return min(starts, default=0), max(ends, default=0)
