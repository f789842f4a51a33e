"""MaixPy's `run_yolo2`, in 32-bit floats. It shares nothing with the host's decoder, which is checked against it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
_FIELDS = 5


class RegionLayer(NamedTuple):
    anchors_cells: list[float]
    threshold: float
    nms: float
    classes: int
    grid: tuple[int, int]
    """Rows and columns."""
    size_px: tuple[int, int]

    @np.errstate(all="ignore")
    def run(self, output: Floats) -> list[list[float]]:
        """Each box as x, y, w, h, score and class, in the order of the cells. `output` is activated in place."""
        shape = (len(self.anchors_cells) // 2, _FIELDS + self.classes, *self.grid)
        # With the wrong number of anchors, the board reads on into whatever memory follows.
        values = np.zeros(shape, np.float32)
        shared = min(values.size, output.size)
        values.flat[:shared] = output[:shared]
        values[:, [0, 1, 4]] = 1 / (1 + np.exp(-values[:, [0, 1, 4]]))
        exponentials = np.exp(values[:, _FIELDS:] - values[:, _FIELDS:].max(axis=1, keepdims=True))
        values[:, _FIELDS:] = exponentials / exponentials.sum(axis=1, keepdims=True)
        output[:shared] = values.flat[:shared]

        scores = (values[:, 4:5] * values[:, _FIELDS:]).transpose(0, 2, 3, 1).reshape(-1, self.classes)
        scores = np.where(scores > np.float32(self.threshold), scores, 0)
        kept = scores.any(axis=1)
        corners, scores = self._corners(values)[kept], scores[kept]
        for class_scores in scores.T:
            self._suppress(corners, class_scores)
        return [
            [*self._rectangle(box), float(row.max()), int(row.argmax())]
            for box, row in zip(corners, scores, strict=True)
            if row.any()
        ]

    def _corners(self, values: Floats) -> Floats:
        """Left, top, right and bottom of every box, as fractions of the picture."""
        rows, columns = self.grid
        cells = np.array([columns, rows], np.float32).reshape(2, 1, 1)
        anchors = np.array(self.anchors_cells, np.float32).reshape(-1, 2, 1, 1)
        centres = (np.indices(self.grid, np.float32)[::-1] + values[:, 0:2]) / cells
        halves = np.exp(values[:, 2:4]) * anchors / cells / 2
        return np.concatenate([centres - halves, centres + halves], axis=1).transpose(0, 2, 3, 1).reshape(-1, 4)

    def _suppress(self, corners: Floats, scores: Floats) -> None:
        order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores)]
        areas = (corners[:, 2:] - corners[:, :2]).prod(axis=1)
        for rank, best in enumerate(order):
            if scores[best]:
                later = order[rank + 1 :]
                sides = np.minimum(corners[later, 2:], corners[best, 2:]) - np.maximum(
                    corners[later, :2], corners[best, :2]
                )
                overlap = sides.clip(min=0).prod(axis=1)
                scores[later[overlap / (areas[later] + areas[best] - overlap) > np.float32(self.nms)]] = 0

    def _rectangle(self, corners: Floats) -> list[int]:
        # RISC-V saturates when it makes an unsigned integer; the result is then kept in 16 signed bits.
        pixels = np.nan_to_num(corners * np.array(self.size_px * 2, np.float32)).astype(np.float64).clip(0, 2**32 - 1)
        left, top, right, bottom = (int(side) for side in pixels)
        return [(value + 0x8000) % 0x10000 - 0x8000 for value in (left, top, right - left, bottom - top)]
