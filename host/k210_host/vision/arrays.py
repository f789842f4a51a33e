"""What callers of the Python API pass where an array belongs."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from k210_host.errors import InputError


def as_numbers(values: ArrayLike, name: str) -> NDArray[Any]:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} must have rows of one length") from error
    if array.dtype.kind not in "fiu":
        raise InputError(f"{name} must hold numbers, not {array.dtype.name} ({type(values).__name__})")
    return array
