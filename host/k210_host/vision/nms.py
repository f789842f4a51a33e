"""The one non-maximum suppression, for every decoder."""

import numba
import numpy as np
from numpy.typing import NDArray

from k210_host.vision.boxes import Detections


def suppress(candidates: Detections, iou_threshold: float, limit: int | None = None) -> NDArray[np.intp]:
    """Rows to keep, best first: those that no better kept box of their class overlaps by more than the threshold."""
    order = np.argsort(-candidates.scores, kind="stable")
    if len(order) < 2:
        return order[:limit]
    corners = np.ascontiguousarray(candidates.corners_px, np.float64)
    class_ids = np.ascontiguousarray(candidates.class_ids, np.intp)
    kept: NDArray[np.intp] = _keep(
        corners, class_ids, order, float(iou_threshold), len(order) if limit is None else limit
    )
    return kept


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _iou(corners: NDArray[np.float64], a: int, b: int) -> float:
    width = min(corners[a, 2], corners[b, 2]) - max(corners[a, 0], corners[b, 0])
    height = min(corners[a, 3], corners[b, 3]) - max(corners[a, 1], corners[b, 1])
    if width <= 0 or height <= 0:
        return 0.0
    area_a = (corners[a, 2] - corners[a, 0]) * (corners[a, 3] - corners[a, 1])
    area_b = (corners[b, 2] - corners[b, 0]) * (corners[b, 3] - corners[b, 1])
    return width * height / (area_a + area_b - width * height)


@numba.njit(cache=True, nogil=True)
def _keep(
    corners: NDArray[np.float64], class_ids: NDArray[np.intp], order: NDArray[np.intp], threshold: float, limit: int
) -> NDArray[np.intp]:
    # The kept boxes of a class form a linked list, so a candidate never meets a box of another class.
    last_of_class = np.full(class_ids.max() + 1, -1, np.intp)
    earlier = np.empty_like(order)
    kept = np.empty_like(order)
    count = 0
    for row in order:
        if count == limit:
            break
        rival = last_of_class[class_ids[row]]
        while rival >= 0 and not _iou(corners, row, rival) > threshold:
            rival = earlier[rival]
        if rival < 0:
            earlier[row] = last_of_class[class_ids[row]]
            last_of_class[class_ids[row]] = row
            kept[count] = row
            count += 1
    return kept[:count]
