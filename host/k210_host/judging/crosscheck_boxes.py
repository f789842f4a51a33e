"""Whether a board's boxes are the ones that the host decodes from the same tensor."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from k210_host.base.arrays import Floats
from k210_host.bundle.settings import BoardSettings
from k210_host.vision.boxes import Box, Detections
from k210_host.vision.detect import HeadMap, detect_in_heads
from k210_host.vision.nms import suppress

# The board works in 32 bits with fast-math, truncates corners, and prints five decimals of a score.
PIXEL_TOLERANCE = 1
SCORE_TOLERANCE = 1e-4
IOU_TOLERANCE = 1e-3

_NO_SUPPRESSION = 2.0


class Sample(NamedTuple):
    sequence: int
    tensor: Floats
    """The values of every head, end to end."""
    boxes: list[Box]
    """The board's."""


class Decoding(NamedTuple):
    """Everything that goes into decoding, besides the tensor."""

    decoder: str
    heads: tuple[HeadMap, ...]
    threshold: float
    nms: float
    size_px: tuple[int, int]
    classes: int

    @classmethod
    def of(cls, settings: BoardSettings) -> Self:
        width, height, _ = settings.input
        listed = tuple(HeadMap(head.shape, head.anchors_cells) for head in settings.heads)
        heads = listed or (HeadMap(settings.output_shape, settings.anchors),)
        return cls(settings.decoder, heads, settings.threshold, settings.nms, (width, height), len(settings.labels))

    @property
    def values(self) -> int:
        return sum(math.prod(head.shape) for head in self.heads)

    def has_box_in(self, number: int, tensor: Floats) -> bool:
        """Whether that head has a box, if the others are left out."""
        start = self._replace(heads=self.heads[:number]).values
        return bool(self._replace(heads=self.heads[number : number + 1]).boxes(tensor[start:]))

    def boxes(self, tensor: Floats) -> list[Box]:
        return self._detect(tensor, self.threshold, self.nms).boxes()

    def candidates(self, tensor: Floats) -> Detections:
        """Every box that is over the threshold or a hair under it, before NMS."""
        return self._detect(tensor, self.threshold - SCORE_TOLERANCE, _NO_SUPPRESSION)

    def _detect(self, tensor: Floats, threshold: float, nms: float) -> Detections:
        return detect_in_heads(self.decoder, tensor, self.heads, threshold, nms, self.size_px, self.classes)


def pixel_error(one: Box, other: Box) -> int:
    """The largest difference in any corner's coordinate."""
    dx, dy = one.x - other.x, one.y - other.y
    return max(abs(dx), abs(dy), abs(dx + one.w - other.w), abs(dy + one.h - other.h))


def scored_alike(one: Box, other: Box) -> bool:
    return one.class_id == other.class_id and abs(one.score - other.score) <= SCORE_TOLERANCE


def is_same(one: Box, other: Box) -> bool:
    return scored_alike(one, other) and pixel_error(one, other) <= PIXEL_TOLERANCE


class Pairing(NamedTuple):
    pairs: list[tuple[Box, Box]]
    board_only: list[Box]
    host_only: list[Box]

    @property
    def is_whole(self) -> bool:
        return not self.board_only and not self.host_only


def pair_up(board: Sequence[Box], host: Sequence[Box]) -> Pairing:
    pairing = Pairing([], [], list(host))
    for box in board:
        if twins := [other for other in pairing.host_only if is_same(box, other)]:
            twin = min(twins, key=lambda other: pixel_error(box, other))
            pairing.host_only.remove(twin)
            pairing.pairs.append((box, twin))
        else:
            pairing.board_only.append(box)
    return pairing


def agrees(sample: Sample, recipe: Decoding) -> bool:
    return pair_up(sample.boxes, recipe.boxes(sample.tensor)).is_whole or differs_by_close_calls(sample, recipe)


def differs_by_close_calls(sample: Sample, recipe: Decoding) -> bool:
    """Whether the host gets the board's boxes once each tie, and each case right at a threshold, goes the board's way.

    A quantised output has many equal scores, and the order in which the board's NMS takes those is unspecified.
    """
    candidates = recipe.candidates(sample.tensor)
    reported = np.array([any(is_same(box, other) for other in sample.boxes) for box in candidates.boxes()], bool)
    rows = reported | (candidates.scores > recipe.threshold + SCORE_TOLERANCE)
    candidates, reported = candidates.select(rows), reported[rows]
    favoured = candidates._replace(scores=candidates.scores + SCORE_TOLERANCE * reported)
    return any(
        pair_up(sample.boxes, candidates.select(suppress(favoured, recipe.nms + leeway)).boxes()).is_whole
        for leeway in (0, -IOU_TOLERANCE, IOU_TOLERANCE)
    )
