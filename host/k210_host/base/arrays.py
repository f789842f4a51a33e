"""Arrays as callers pass them, and the step from raw outputs to probabilities."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from k210_host.base.errors import InputError

Floats = NDArray[np.floating[Any]]


def sigmoid(logits: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-logits))


def softmax(logits: Floats, axis: int = -1) -> Floats:
    with np.errstate(invalid="ignore"):
        powers = np.exp(logits - logits.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def as_numbers(values: ArrayLike, name: str) -> NDArray[Any]:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} must have rows of one length") from error
    if array.dtype.kind not in "fiu":
        raise InputError(f"{name} must hold numbers, not {array.dtype.name} ({type(values).__name__})")
    return array
