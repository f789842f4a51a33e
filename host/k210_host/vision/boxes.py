"""Detections: exact, as arrays, and in whole pixels, as the board reports them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from k210_host.base.arrays import Floats


class Box(NamedTuple):
    x: int
    y: int
    w: int
    h: int
    class_id: int
    score: float


class Detections(NamedTuple):
    corners_px: Floats
    """[n, 4]: left, top, right, bottom."""
    scores: Floats
    class_ids: NDArray[np.intp]

    def select(self, rows: NDArray[np.intp] | NDArray[np.bool_]) -> "Detections":
        return Detections(self.corners_px[rows], self.scores[rows], self.class_ids[rows])

    def rescaled(self, from_size: tuple[int, int], to_size: tuple[int, int]) -> "Detections":
        """The same boxes on a stretched copy of the picture, cut to its edges."""
        edges = np.tile(to_size, 2)
        return self._replace(corners_px=(self.corners_px / np.tile(from_size, 2)).clip(0, 1) * edges)

    def boxes(self) -> list[Box]:
        """As run_yolo2 rounds: corners truncate to unsigned integers, and sides keep 16 signed bits."""
        corners = np.nan_to_num(self.corners_px.astype(np.float64)).clip(0, 2**32 - 1).astype(np.int64)
        sides = (corners[:, 2:] - corners[:, :2]).astype(np.int16)
        columns = (*corners[:, :2].T, *sides.T, self.class_ids, self.scores)
        return [Box(*row) for row in zip(*(column.tolist() for column in columns), strict=True)]


def corners_of(centres_and_sides: Floats) -> Floats:
    """[n, 4] of cx, cy, w, h as left, top, right, bottom."""
    centres, halves = centres_and_sides[:, :2], centres_and_sides[:, 2:] / 2
    return np.concatenate([centres - halves, centres + halves], axis=1)
