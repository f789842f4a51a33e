"""Follows values through the nodes that only move them: transposes, reshapes, slices, joins, pads and resizes.

Such a node does no work on the board. Each tensor is an array of tags, which say where every value comes from, and
the node is applied to the tags. When a layer reads the tensor, the tags show what it really needs, however the exporter
spelt it. So channels-last graphs, Keras's Flatten, channel shuffles and YOLO's Focus need no rules of their own.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from k210_tools.compile import ops
from k210_tools.compile.activations import Floats, match_curve
from k210_tools.compile.build import geometry
from k210_tools.compile.build.geometry import Map, Sliding, UnsupportedError, pair
from k210_tools.compile.ops import Op, Pair

Tags = NDArray[np.int64]
"""From the high bits down: the number of a source, a channel of it, and a pixel. ZERO is padding."""
ZERO = -1
_BITS = 20
_MASK = (1 << _BITS) - 1
_SOURCE_SHIFT = 2 * _BITS

REORDERED = "it reads values in an order that the board cannot arrange; keep each channel's rows and columns together"


@dataclass
class Source:
    map: Map
    curve: Floats | None = None
    """What the elementwise nodes since `map` make of GRID. They wait to see what comes next."""
    node: str = ""
    result: Map | None = None


class Padded(NamedTuple):
    map: Map
    before: Pair
    after: Pair


def channels_of(tags: Tags) -> Tags:
    return tags >> _BITS & _MASK


def numbers_of(tags: Tags) -> Tags:
    return tags >> _SOURCE_SHIFT


def renumbered(tags: Tags, old: int, new: int) -> Tags:
    return tags + ((new - old) << _SOURCE_SHIFT)


def same_places(one: Tags, other: Tags) -> bool:
    return not ((one ^ other) & (1 << _SOURCE_SHIFT) - 1).any()


def same_pixels(one: Tags, other: Tags) -> bool:
    return not ((one ^ other) & ~(_MASK << _BITS)).any()


def is_planar(tags: Tags) -> bool:
    """Whether each entry of the first axis comes from one channel."""
    planes = tags.reshape(len(tags), -1) >> _BITS
    return bool((planes == planes[:, :1]).all())


def is_flattened(vector: Tags) -> bool:
    """Whether it holds several pixels of one channel."""
    return len(np.unique(vector >> _BITS)) < len(np.unique(vector))


def by_source(tags: Tags) -> list[tuple[int, NDArray[np.bool_] | slice]]:
    """Each source's number, and an index to its places in the tensor."""
    low, high = int(numbers_of(tags.min())), int(numbers_of(tags.max()))
    if low == high:
        return [(low, slice(None))]
    numbers = numbers_of(tags)
    return [(low + int(n), numbers == low + n) for n in np.flatnonzero(np.bincount(numbers.ravel() - low))]


class Sources:
    def __init__(self) -> None:
        self.all: list[Source] = []

    def add(self, source: Source) -> int:
        self.all.append(source)
        return len(self.all) - 1

    def tags(self, source: Map) -> Tags:
        """[1, channels, rows, columns] for a new source."""
        channels, height, width = source.shape
        planes = (self.add(Source(source)) << _SOURCE_SHIFT) + (np.arange(channels, dtype=np.int64) << _BITS)
        return (planes[:, None] + np.arange(height * width)).reshape(1, channels, height, width)

    def result(self, number: int) -> Map:
        """A source after its waiting nodes."""
        source = self.all[number]
        if source.curve is None:
            return source.map
        if source.result is None:
            if match := match_curve(source.curve):
                activated = geometry.scaled(source.node, source.map, np.ones(1), np.zeros(1), match.activation)
                source.result = geometry.scaled(source.node, activated, np.array(match.gain), np.array(match.bias))
            else:
                cause = "the KPU's table cannot follow this curve, which never straightens out; use ReLU or SiLU"
                source.result = Map.of(ops.Obstacle(source.node, [source.map.op], source.map.shape, cause))
        return source.result

    def as_map(self, name: str, tags: Tags) -> Map:
        """`tags` is [channels, rows, columns]."""
        padded = self.as_padded(name, tags)
        if any(padded.before + padded.after):
            raise UnsupportedError("padding must come directly before its convolution or pool")
        return padded.map

    def as_padded(self, name: str, tags: Tags) -> Padded:
        is_real = tags.max(0) != ZERO
        rows, columns = np.flatnonzero(is_real.any(1)), np.flatnonzero(is_real.any(0))
        if not len(rows):
            raise UnsupportedError("it reads nothing but padding")
        inner = tags[:, rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        before = int(rows[0]), int(columns[0])
        return Padded(self._selected(name, inner), before, pair(np.subtract(tags.shape[1:], inner.shape[1:]) - before))

    def as_columns(self, name: str, tags: Tags, weights: Floats) -> tuple[Op, Floats]:
        """A source for a dense layer, and its weights in the order of that source's values."""
        tags, parts, columns = tags.ravel(), [], []
        for number, places in by_source(tags):
            if number != ZERO:
                parts.append(op := geometry.exact(self.result(number)))
                columns.append(np.zeros((op.size, len(weights))))
                chosen = channels_of(tags[places]) * op.shape[1] * op.shape[2] + (tags[places] & _MASK)
                if len(np.unique(chosen)) < len(chosen):
                    np.add.at(columns[-1], chosen, weights.T[places])
                else:
                    columns[-1][chosen] = weights.T[places]
        return ops.join_op(name, parts), np.ascontiguousarray(np.vstack(columns).T)

    def as_floats(self, name: str, tags: Tags) -> Op:
        """An op with exactly the tensor's values, in their order: whole maps, each channels first or last."""
        tags, pieces = tags.ravel(), []
        if tags.min() == ZERO:
            raise UnsupportedError("padding must come directly before its convolution or pool")
        while len(tags):
            height, width = self.all[numbers_of(tags[0])].map.size
            planes, channels_last = _leading_maps(tags, height * width)
            if not len(planes):
                raise UnsupportedError(REORDERED)
            runs = np.split(planes, np.flatnonzero(np.diff(numbers_of(planes))) + 1)
            maps = [self._channels(name, int(numbers_of(run[0])), channels_of(run)) for run in runs]
            piece = ops.join_op(name, list(map(geometry.exact, maps)))
            pieces.append(ops.Interleave(name, [piece], (piece.size, 1, 1)) if channels_last else piece)
            tags = tags[piece.size :]
        return ops.join_op(name, pieces)

    def _channels(self, name: str, number: int, channels: Tags) -> Map:
        return _selection(name, [(self.result(number), np.arange(len(channels)), channels)], len(channels))

    def _selected(self, name: str, tags: Tags) -> Map:
        if not is_planar(tags):
            raise UnsupportedError(REORDERED)
        if tags[0].size == 1 and is_flattened(tags):
            flat = self.as_floats(name, tags)
            return Map.of(ops.Join(name, [flat], (flat.size, 1, 1)))
        return _selection(name, list(self._groups(name, tags)), len(tags))

    def _groups(self, name: str, tags: Tags) -> Iterator[tuple[Map, Tags, Tags]]:
        """For each set of channels that see one source alike: what they see, their places, and their channels."""
        keys = tags[:, 0, 0] & ~(_MASK << _BITS)
        for key in dict.fromkeys(keys[tags[:, 0, 0] != ZERO].tolist()):
            places = np.flatnonzero(keys == key)
            group = tags if len(places) == len(tags) else tags[places]
            if not same_pixels(group, group[0]):
                raise UnsupportedError(REORDERED)
            yield _seen(name, self.result(key >> _SOURCE_SHIFT), group[0] & _MASK), places, channels_of(group[:, 0, 0])


def _selection(name: str, groups: list[tuple[Map, Tags, Tags]], count: int) -> Map:
    first, _, channels = groups[0]
    if len(groups) == 1 and count == first.shape[0] and np.array_equal(channels, np.arange(count)):
        return first
    terms = [(source, np.zeros((count, source.shape[0]), np.float32)) for source, _, _ in groups]
    for (_, matrix), (_, places, channels) in zip(terms, groups, strict=True):
        matrix[places, channels] = 1
    return geometry.mixed(name, terms, ops.Select)


def _seen(name: str, source: Map, pixels: Tags) -> Map:
    """The map whose pixels are these of `source`."""
    height, width = source.size
    rows, columns = pixels[:, 0] // width, pixels[0] % width
    if np.array_equal(pixels, rows[:, None] * width + columns):
        steps = [np.unique(np.diff(places)).tolist() or [1] for places in (rows, columns)]
        if all(len(step) == 1 and step[0] > 0 for step in steps):
            sliding = Sliding((1, 1), (steps[0][0], steps[1][0]), pair([rows[0], columns[0]]), pair(pixels.shape))
            return geometry.sampled(name, source, sliding)
        if all(
            np.array_equal(places, np.arange(len(places)) * side // len(places))
            for places, side in ((rows, height), (columns, width))
        ):
            return geometry.resized(name, source, pair(pixels.shape))
        factors, corner = zip(*map(_repeats, (rows, columns)), strict=True)
        if all(factors):
            enlarged = geometry.resized(name, source, pair(np.multiply(source.size, factors)))
            return Map(enlarged.op, pair(corner), pair(pixels.shape))
    raise UnsupportedError("the board can crop a map, stride over it, pad it with zeros or enlarge it, but not this")


def _repeats(places: Tags) -> tuple[int, int]:
    """If the places are a run out of a side that was enlarged: by what factor, and where the run starts. Else zeros."""
    counts = np.unique(places, return_counts=True)[1]
    factor = int(counts.max())
    start = int((places[0] + 1) * factor - counts[0])
    return (factor, start) if np.array_equal(places, (start + np.arange(len(places))) // factor) else (0, 0)


def _leading_maps(tags: Tags, pixels: int) -> tuple[Tags, bool]:
    """The channels of the whole maps that the tensor starts with, and whether they are channels last."""
    count = pixels
    channels_last = pixels > 1 and len(tags) > 1 and not tags[1] & _MASK
    if channels_last:
        count *= int((tags & _MASK > 0).argmax())
        maps = tags[:count].reshape(pixels, -1).T if 0 < count <= len(tags) else np.empty((0, pixels), np.int64)
    else:
        maps = tags[: len(tags) // pixels * pixels].reshape(-1, pixels)
    is_whole = (maps == (maps[:, :1] & ~_MASK) + np.arange(pixels)).all(1)
    if not channels_last:
        # The next map may be larger, and only start like a whole one.
        is_whole &= np.append(tags[pixels::pixels] & _MASK == 0, True)[: len(maps)]
    whole = len(maps) if is_whole.all() else 0 if channels_last else int(is_whole.argmin())
    return maps[:whole, 0], channels_last
