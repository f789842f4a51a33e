"""Boxes from the raw output of `kpu.forward`, for the detectors that `run_yolo2` cannot read.

An fmap has no length, and every value read from it takes a block of the heap, so a whole output would not fit. Only
the score planes are scanned, a slice at a time; a cell's other values are read once it is over the threshold.
A box is (class_id, score, x, y, w, h), with the order and rounding of the host's decoder.
"""

from array import array
from math import exp, log

SLICE_VALUES = 256
# MicroPython's exp raises where it would overflow. A box this many e-folds wide is far past any picture.
LARGEST_EXPONENT = 40.0
LARGEST_CORNER = 0xFFFFFFFF


class _Decoder:
    def __init__(self, shape: tuple, size: tuple, threshold: float, nms: float) -> None:
        self.channels, rows, self.columns = shape
        self.cells = rows * self.columns
        self.cell_width_px = size[0] / self.columns
        self.cell_height_px = size[1] / rows
        self.threshold = threshold
        self.nms = nms
        # Comparing logits saves a sigmoid for every value. The floor is a little low, and the score then decides.
        self.logit_floor = log(threshold / (1 - threshold)) - 0.01 if 0 < threshold < 1 else -LARGEST_EXPONENT

    def _over_floor(self, fmap: tuple, channel: int) -> list:
        """(cell, logit) for each logit of one plane that may be over the threshold."""
        found, floor = [], self.logit_floor
        start, stop = channel * self.cells, (channel + 1) * self.cells
        for first in range(start, stop, SLICE_VALUES):
            logits = fmap[first : min(first + SLICE_VALUES, stop)]
            if max(logits) <= floor:
                continue
            for cell, logit in enumerate(logits, first - start):
                if logit > floor:
                    found.append((cell, logit))
        return found

    def _of_cell(self, fmap: tuple, cell: int, channel: int, count: int) -> list:
        first = channel * self.cells + cell
        return [fmap[index] for index in range(first, first + count * self.cells, self.cells)]

    def _corners_px(self, cell: int, left: float, top: float, right: float, bottom: float) -> tuple:
        """The sides are given in cells, from the cell's top-left corner."""
        row, column = divmod(cell, self.columns)
        width, height = self.cell_width_px, self.cell_height_px
        return (column + left) * width, (row + top) * height, (column + right) * width, (row + bottom) * height


class Yolo2Decoder(_Decoder):
    """[anchor][tx, ty, tw, th, objectness, classes][row][column], for any number of anchors and of boxes."""

    def __init__(
        self, shape: tuple, size: tuple, anchors_flat: list, threshold: float, nms: float, softmax: bool
    ) -> None:
        super().__init__(shape, size, threshold, nms)
        self.anchors = anchors_flat
        self.fields = 2 * self.channels // len(anchors_flat)
        self.class_scores = _softmax if softmax else _sigmoids

    def boxes(self, fmap: tuple) -> list:
        scores, classes_seen = self._scores_by_slot(fmap)
        # A box competes in every class that it passes, and then reports the best one that it still holds.
        best = {}  # type: dict
        for class_id in sorted(classes_seen):
            ranked = sorted((-row[class_id], slot) for slot, row in scores.items() if row[class_id] > self.threshold)
            kept = []  # type: list
            for _, slot in ranked:
                corners = self._slot_corners_px(fmap, slot)
                if not _overlaps_any(corners, kept, self.nms):
                    kept.append(corners)
                    if slot not in best or scores[slot][class_id] > scores[slot][best[slot]]:
                        best[slot] = class_id
        # Corners are worked out again, because holding them all would break the heap into pieces too small to use.
        return [_box(best[slot], scores[slot][best[slot]], self._slot_corners_px(fmap, slot)) for slot in sorted(best)]

    def _scores_by_slot(self, fmap: tuple) -> tuple:
        """The class scores of each slot (anchor * cells + cell) with one over the threshold, and which classes are."""
        scores, classes_seen = {}, set()
        for anchor in range(len(self.anchors) // 2):
            channel = anchor * self.fields
            for cell, logit in self._over_floor(fmap, channel + 4):
                objectness = _sigmoid(logit)
                logits = self._of_cell(fmap, cell, channel + 5, self.fields - 5)
                # An array holds a score in four bytes, a tenth of what a list would need.
                row = array("f", [objectness * share for share in self.class_scores(logits)])
                passed = [class_id for class_id, score in enumerate(row) if score > self.threshold]
                if passed:
                    classes_seen.update(passed)
                    scores[anchor * self.cells + cell] = row
        return scores, classes_seen

    def _slot_corners_px(self, fmap: tuple, slot: int) -> tuple:
        anchor, cell = divmod(slot, self.cells)
        tx, ty, tw, th = self._of_cell(fmap, cell, anchor * self.fields, 4)
        x, y = _sigmoid(tx), _sigmoid(ty)
        half_width, half_height = _exp(tw) * self.anchors[2 * anchor] / 2, _exp(th) * self.anchors[2 * anchor + 1] / 2
        return self._corners_px(cell, x - half_width, y - half_height, x + half_width, y + half_height)


class DflDecoder(_Decoder):
    """[left, top, right and bottom bins, then classes][row][column]. Boxes come best first."""

    def __init__(self, shape: tuple, size: tuple, classes: int, threshold: float, nms: float) -> None:
        super().__init__(shape, size, threshold, nms)
        self.classes = classes
        self.bins = (self.channels - classes) // 4

    def boxes(self, fmap: tuple) -> list:
        boxes = []
        kept_of_class = {}  # type: dict
        for negated_logit, cell, class_id in self._ranked_cells(fmap):
            score = _sigmoid(-negated_logit)
            if score <= self.threshold:
                break
            left, top, right, bottom = [self._distance(fmap, cell, side) for side in range(4)]
            corners = self._corners_px(cell, 0.5 - left, 0.5 - top, 0.5 + right, 0.5 + bottom)
            kept = kept_of_class.setdefault(class_id, [])
            if not _overlaps_any(corners, kept, self.nms):
                kept.append(corners)
                boxes.append(_box(class_id, score, corners))
        return boxes

    def _ranked_cells(self, fmap: tuple) -> list:
        """(-logit, cell, class) of each promising cell's best class. Logits stay distinct where scores round to 1."""
        best = {}  # type: dict
        for class_id in range(self.classes):
            for cell, logit in self._over_floor(fmap, 4 * self.bins + class_id):
                if cell not in best or -logit < best[cell][0]:
                    best[cell] = (-logit, cell, class_id)
        return sorted(best.values())

    def _distance(self, fmap: tuple, cell: int, side: int) -> float:
        shares = _softmax(self._of_cell(fmap, cell, side * self.bins, self.bins))
        return sum([distance * share for distance, share in enumerate(shares)])


def _exp(value: float) -> float:
    return exp(min(value, LARGEST_EXPONENT))


def _sigmoid(logit: float) -> float:
    return 1 / (1 + _exp(-logit))


def _sigmoids(logits: list) -> list:
    return [_sigmoid(logit) for logit in logits]


def _softmax(logits: list) -> list:
    largest = max(logits)
    weights = [exp(logit - largest) for logit in logits]
    total = sum(weights)
    return [weight / total for weight in weights]


def _overlaps_any(corners: tuple, others: list, limit_iou: float) -> bool:
    left, top, right, bottom = corners
    area = (right - left) * (bottom - top)
    for other_left, other_top, other_right, other_bottom in others:
        if other_left < right and left < other_right and other_top < bottom and top < other_bottom:
            width = min(right, other_right) - max(left, other_left)
            common = width * (min(bottom, other_bottom) - max(top, other_top))
            if common > limit_iou * (area + (other_right - other_left) * (other_bottom - other_top) - common):
                return True
    return False


def _box(class_id: int, score: float, corners: tuple) -> tuple:
    """As run_yolo2 rounds: corners truncate to unsigned integers, and sides keep 16 signed bits."""
    left, top, right, bottom = [int(min(value, LARGEST_CORNER)) if value > 0 else 0 for value in corners]
    return class_id, score, left, top, _signed_16(right - left), _signed_16(bottom - top)


def _signed_16(value: int) -> int:
    return (value + 0x8000) % 0x10000 - 0x8000
