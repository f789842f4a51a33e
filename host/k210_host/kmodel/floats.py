"""Float arithmetic as the K210 rounds it, for both versions' CPU layers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Values = NDArray[Any]


def nearest_resize(x: Values, rows: int, columns: int) -> Values:
    for axis, out in ((-2, rows), (-1, columns)):
        places = np.arange(out, dtype=np.float32) * (np.float32(x.shape[axis]) / np.float32(out))
        x = x.take(places.astype(np.intp), axis, mode="clip")
    return x


def sum_in_order(values: Values) -> Values:
    return np.add.accumulate(values, axis=-1)[..., -1]


def fused(x: Values, factor: Any, term: Any) -> Values:
    """x * factor + term with one rounding, as the K210 does it."""
    result: Values = (x.astype(np.float64) * factor + term).astype(np.float32)
    return result


def exp(x: Values) -> Values:
    """numpy's own float32 exp is further from the truth than the board's, and differs between processors."""
    return np.exp(x, dtype=np.float64).astype(np.float32)
