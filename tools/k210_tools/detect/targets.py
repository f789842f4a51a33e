"""The labelled objects of a batch, padded to one length."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class Targets(NamedTuple):
    boxes: Tensor
    """[batch, objects, 4]: left, top, right, bottom as fractions of the picture."""
    class_ids: Tensor
    """[batch, objects]; -1 marks padding."""

    @property
    def present(self) -> Tensor:
        return self.class_ids >= 0


def pad_targets(objects_per_picture: Sequence[np.ndarray]) -> Targets:
    """Each picture's objects are rows of left, top, right, bottom and class."""
    longest = max(1, *(len(objects) for objects in objects_per_picture))
    table = np.zeros((len(objects_per_picture), longest, 5), np.float32)
    table[..., 4] = -1
    for rows, objects in zip(table, objects_per_picture, strict=True):
        rows[: len(objects)] = objects
    return Targets(torch.from_numpy(table[..., :4]), torch.from_numpy(table[..., 4]).long())
