"""Boxes from the raw output of `kpu.forward`, for the detectors that `run_yolo2` cannot read.

Every float that is read takes a block of the heap and some 800 instructions. So only the score planes are scanned, and
many values at a time; a cell's other values are read once it is over the threshold.
A box is (class_id, score, x, y, w, h), with the order and rounding of the host's decoder.
"""

from math import exp, log

# A float is -2 or less exactly when its top two bits are set. One long integer tests that for a whole slice.
_SLICE_VALUES = (256, 16)
_TOP_BITS = b"\0\0\0\xc0"
_FAR_UNDER = -2
# MicroPython's exp raises where it would overflow. A box this many e-folds wide is far past any picture.
LARGEST_EXPONENT = 40.0
LARGEST_CORNER = 0xFFFFFFFF
# A slot numbers a box's head, anchor and cell.
_SLOTS_PER_HEAD, _SLOT_BITS = 1 << 20, 24
_SLOT_MASK = (1 << _SLOT_BITS) - 1
_RANK_STEPS = float(1 << 32)

_masks = {}  # type: dict


class _Head:
    """One grid of cells, whose channels may lie in several of the model's outputs."""

    def __init__(self, described: dict, size: tuple, threshold: float) -> None:
        rows, self.columns = described["grid"]
        self.cells = rows * self.columns
        self.cell_width_px, self.cell_height_px = size[0] / self.columns, size[1] / rows
        self.anchors = described["anchors_cells"] or [(1, 1)]
        self.channels = described["channels"]
        self.values = []  # type: list
        # Comparing logits saves a sigmoid for every value. The floor is a little low, and the score then decides.
        self.floor = log(threshold / (1 - threshold)) - 0.01 if 0 < threshold < 1 else -LARGEST_EXPONENT
        self._pieces_of = {}  # type: dict

    def _pieces(self, channel: int, count: int) -> list:
        """For each output that holds some of these channels: its number, the first one's start, and their end."""
        key = channel << _SLOT_BITS | count
        if key not in self._pieces_of:
            pieces = self._pieces_of[key] = []
            for part, held in enumerate(self.channels):
                if channel < held and channel + count > 0:
                    pieces.append((part, max(channel, 0) * self.cells, min(channel + count, held) * self.cells))
                channel -= held
        return self._pieces_of[key]

    def over_floor(self, channel: int, count: int) -> list:
        """The place of each logit that may pass, counted from the start of the first of these channels."""
        found, floor, passed = [], self.floor, 0
        for part, start, stop in self._pieces(channel, count):
            values, spans = self.values[part], [(start, stop)]
            for size in _SLICE_VALUES if floor >= _FAR_UNDER else ():
                spans = _slices_not_far_under(values, spans, size)
            for first, end in spans:
                found += [passed + at - start for at in range(first, end) if values[at] > floor]
            passed += stop - start
        return found

    def over_floor_in_cell(self, cell: int, channel: int, count: int) -> list:
        """(number, logit) for each of these channels that may pass."""
        found, floor, cells, passed = [], self.floor, self.cells, 0
        for part, start, stop in self._pieces(channel, count):
            values = self.values[part]
            for at in [at for at in range(start + cell, stop, cells) if values[at] > floor]:
                found.append(((passed + at - start) // cells, values[at]))
            passed += stop - start
        return found

    def of_cell(self, cell: int, channel: int, count: int) -> list:
        found = []
        for part, start, stop in self._pieces(channel, count):
            values = self.values[part]
            found += [values[at] for at in range(start + cell, stop, self.cells)]
        return found

    def corners_px(self, cell: int, left: float, top: float, right: float, bottom: float) -> tuple:
        """The sides are given in cells, from the cell's top-left corner."""
        row, column = divmod(cell, self.columns)
        width, height = self.cell_width_px, self.cell_height_px
        return (column + left) * width, (row + top) * height, (column + right) * width, (row + bottom) * height


class Decoder:
    def __init__(self, settings: dict) -> None:
        self._kind, self._classes = settings["decoder"], len(settings["labels"])
        self._threshold, self._nms = settings["threshold"], settings["nms"]
        shape, anchors = settings["output_shape"], settings["anchors"]
        pairs = [anchors[at : at + 2] for at in range(0, len(anchors), 2)]
        described = settings.get("heads") or [{"grid": shape[1:], "channels": shape[:1], "anchors_cells": pairs}]
        self._heads = [_Head(head, settings["input"], self._threshold) for head in described]

    def boxes(self, fmaps: list) -> list:
        """`fmaps` are the outputs of each head in turn."""
        values = [memoryview(fmap) for fmap in fmaps]
        for head in self._heads:
            head.values, values = values[: len(head.channels)], values[len(head.channels) :]
        return self._dfl_boxes() if self._kind == "dfl" else self._anchored_boxes()

    def _anchored_boxes(self) -> list:
        """A head is [anchor][tx, ty, tw, th, objectness, classes][row][column]. Boxes come in that order."""
        # A box competes in every class that it passes, and then reports the best one that it still holds.
        best = {}  # type: dict
        for class_id, ranks in self._ranks_by_class().items():
            ranks.sort()
            kept = []  # type: list
            for rank in ranks:
                slot = rank & _SLOT_MASK
                corners = self._slot_corners_px(slot)
                if not _overlaps_any(corners, kept, self._nms):
                    kept.append(corners)
                    best[slot] = min(best.get(slot, _SLOT_MASK), rank - slot + class_id)
        # Corners are worked out again, because holding them all would break the heap into pieces too small to use.
        return [_box(best[at] & _SLOT_MASK, _value_of(best[at]), self._slot_corners_px(at)) for at in sorted(best)]

    def _ranks_by_class(self) -> dict:
        ranks = {}  # type: dict
        classes, threshold = self._classes, self._threshold
        for number, head in enumerate(self._heads):
            for anchor in range(len(head.anchors)):
                channel, first_slot = anchor * (5 + classes), number * _SLOTS_PER_HEAD + anchor * head.cells
                for cell in head.over_floor(channel + 4, 1):
                    objectness = _sigmoid(head.of_cell(cell, channel + 4, 1)[0])
                    for class_id, share in self._class_shares(head, cell, channel + 5, threshold / objectness):
                        ranks.setdefault(class_id, []).append(_rank(objectness * share, first_slot + cell))
        return ranks

    def _class_shares(self, head: _Head, cell: int, channel: int, least: float) -> list:
        """(class id, share) for each share over `least`."""
        if self._kind != "softmax":
            shares = [(at, _sigmoid(logit)) for at, logit in head.over_floor_in_cell(cell, channel, self._classes)]
            return [pair for pair in shares if pair[1] > least]
        weights = _weights(head.of_cell(cell, channel, self._classes))
        total = sum(weights)
        least *= total
        return [(at, weights[at] / total) for at in range(self._classes) if weights[at] > least]

    def _slot_corners_px(self, slot: int) -> tuple:
        head = self._heads[slot // _SLOTS_PER_HEAD]
        anchor, cell = divmod(slot % _SLOTS_PER_HEAD, head.cells)
        x, y, width, height = head.of_cell(cell, anchor * (5 + self._classes), 4)
        if self._kind == "yolo5":
            x, y = 2 * _sigmoid(x) - 0.5, 2 * _sigmoid(y) - 0.5
            width, height = (2 * _sigmoid(width)) ** 2, (2 * _sigmoid(height)) ** 2
        else:
            width, height = _exp(width), _exp(height)
            if self._kind != "yolox":
                x, y = _sigmoid(x), _sigmoid(y)
        half_width, half_height = width * head.anchors[anchor][0] / 2, height * head.anchors[anchor][1] / 2
        return head.corners_px(cell, x - half_width, y - half_height, x + half_width, y + half_height)

    def _dfl_boxes(self) -> list:
        """A head is [left, top, right and bottom bins, then classes][row][column]. Boxes come best first."""
        boxes = []
        kept_of_class = {}  # type: dict
        best = self._best_classes()
        for rank in sorted([held - (held & _SLOT_MASK) + slot for slot, held in best.items()]):
            slot, score = rank & _SLOT_MASK, _sigmoid(_value_of(rank))
            class_id = best[slot] & _SLOT_MASK
            if score <= self._threshold:
                break
            head, cell = self._heads[slot // _SLOTS_PER_HEAD], slot % _SLOTS_PER_HEAD
            bins = (sum(head.channels) - self._classes) // 4
            logits = head.of_cell(cell, 0, 4 * bins)
            left, top, right, bottom = [_mean_bin(logits[at : at + bins]) for at in range(0, 4 * bins, bins)]
            corners = head.corners_px(cell, 0.5 - left, 0.5 - top, 0.5 + right, 0.5 + bottom)
            kept = kept_of_class.setdefault(class_id, [])
            if not _overlaps_any(corners, kept, self._nms):
                kept.append(corners)
                boxes.append(_box(class_id, score, corners))
        return boxes

    def _best_classes(self) -> dict:
        """For each promising slot, the rank of its best class. Logits stay distinct where scores round to 1."""
        best = {}  # type: dict
        for number, head in enumerate(self._heads):
            first = sum(head.channels) - self._classes
            for place in head.over_floor(first, self._classes):
                class_id, cell = divmod(place, head.cells)
                rank = _rank(min(head.of_cell(cell, first + class_id, 1)[0], LARGEST_EXPONENT), class_id)
                slot = number * _SLOTS_PER_HEAD + cell
                best[slot] = min(best.get(slot, rank), rank)
        return best


def _rank(value: float, index: int) -> int:
    """Sorts by value, highest first, and then by index. Unlike a tuple or a float, it takes no room on the heap."""
    return (-int(value * _RANK_STEPS) << _SLOT_BITS) + index


def _value_of(rank: int) -> float:
    return -(rank >> _SLOT_BITS) / _RANK_STEPS


def _slices_not_far_under(values: memoryview, spans: list, size: int) -> list:
    found = []
    for start, stop in spans:
        for first in range(start, stop, size):
            end = first + size if first + size < stop else stop
            if end - first not in _masks:
                _masks[end - first] = int.from_bytes(_TOP_BITS * (end - first), "little")
            mask = _masks[end - first]
            if int.from_bytes(values[first:end], "little") & mask != mask:
                found.append((first, end))
    return found


def _mean_bin(logits: list) -> float:
    total = weighted = 0.0
    # The running total is added once for each bin below the one that a weight belongs to.
    for weight in reversed(_weights(logits)):
        weighted += total
        total += weight
    return weighted / total


def _exp(value: float) -> float:
    return exp(value if value < LARGEST_EXPONENT else LARGEST_EXPONENT)


def _sigmoid(logit: float) -> float:
    return 1 / (1 + _exp(-logit))


def _weights(logits: list) -> list:
    """Softmax, but for the division by their sum."""
    largest = max(logits)
    if -LARGEST_EXPONENT < largest < LARGEST_EXPONENT:
        return list(map(exp, logits))
    return [exp(logit - largest) for logit in logits]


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
