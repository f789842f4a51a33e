"""Nodes that work on each value by itself: scales, activations, and sums of maps."""

from collections.abc import Callable
from typing import Any

import numpy as np

from k210_tools.compile.activations import FUNCTIONS, GRID, RELU, SIGMOID, Floats
from k210_tools.compile.build import geometry
from k210_tools.compile.build.geometry import Map, UnsupportedError
from k210_tools.compile.lower import views
from k210_tools.compile.lower.views import ZERO, Source, Sources, Tags
from k210_tools.compile.probe.run import Node

_SUMS = ("Add", "Sum", "Sub")


class Elementwise:
    """One node. Its operands are tags, or float constants, or None where an optional one is left out."""

    def __init__(self, sources: Sources, node: Node) -> None:
        self._sources, self._node = sources, node

    def apply(self, operands: list[Any], is_private: bool) -> Tags:
        """`is_private` says that no other node reads its operands."""
        kind = self._node.type
        varying = [operand for operand in operands if _is_tags(operand)]
        constants = [operand for operand in operands if operand is not None and not _is_tags(operand)]
        tags = varying[0]
        if not all(self._on_one_base(tags, other) for other in varying[1:]):
            if kind not in _SUMS or constants:
                raise UnsupportedError("two maps can only be added; remove gates such as squeeze-and-excitation")
            return self._sum(varying, [1, -1] if kind == "Sub" else [1] * len(varying))
        if np.broadcast_shapes(tags.shape, *map(np.shape, constants))[-tags.ndim :] != tags.shape:
            raise UnsupportedError("its constant is larger than the map")
        tags = np.broadcast_to(tags, np.broadcast_shapes(tags.shape, *map(np.shape, constants)))
        is_uniform = all(np.ptp(constant) == 0 for constant in constants)
        is_linear = len(varying) == 1 and (kind in (*_SUMS, "Mul", "Neg") or (kind == "Div" and _is_tags(operands[0])))
        is_plain = all(self._sources.all[number].curve is None for number, _ in views.by_source(tags))
        # A plain scale that nothing else reads cannot be part of a curve such as x * relu6(x + 3) / 6.
        if is_linear and (not is_uniform or (is_plain and is_private)):
            bias, at_one = (self._call([x if _is_tags(one) else one for one in operands]) for x in (0.0, 1.0))
            return self.scale(tags, at_one - bias, bias)
        if is_uniform:
            return self._for_each_source(tags, lambda number, places: self._curved(operands, number, places))
        if kind == "PRelu":
            rectified = self._for_each_source(tags, self._rectified)
            return self._sum([tags, rectified], [operands[1], 1 - operands[1]])
        raise UnsupportedError("its limits must be the same for every channel")

    def scale(self, tags: Tags, gain: Floats, bias: Floats) -> Tags:
        gain, bias = np.broadcast_to(gain, tags.shape), np.broadcast_to(bias, tags.shape)
        if tags.size == max(tags.shape, default=1) and views.is_flattened(tags):
            tags = self._sources.tags(self._sources.as_map(self._node.name, tags.reshape(-1, 1, 1))).reshape(tags.shape)

        def scaled(number: int, places: Any) -> Source:
            source = self._sources.result(number)
            gains, biases = (_by_channel(values[places], tags[places], source) for values in (gain, bias))
            return Source(geometry.scaled(self._node.name, source, gains, biases))

        return self._for_each_source(tags, scaled)

    def softmax_of_pairs(self, tags: Tags, partners: Tags) -> Tags:
        """A softmax of two scores is the sigmoid of their difference."""
        if not views.same_pixels(tags, partners):
            raise UnsupportedError("the two scores must be channels of one map")

        def scored(number: int, places: Any) -> Source:
            source = self._sources.result(number)
            others = _by_channel(views.channels_of(partners[places]), tags[places], source)
            own = np.eye(len(others))
            difference = geometry.mixed(self._node.name, [(source, own - own[others])])
            return Source(geometry.scaled(self._node.name, difference, np.ones(1), np.zeros(1), SIGMOID))

        return self._for_each_source(tags, scored)

    def _call(self, operands: list[Any]) -> Floats:
        with np.errstate(all="ignore"):
            return np.asarray(FUNCTIONS[self._node.type](*operands, **self._node.attributes), np.float64)

    def _for_each_source(self, tags: Tags, change: Callable[[int, Any], Source]) -> Tags:
        result = np.empty(tags.shape, np.int64)
        for number, places in views.by_source(tags):
            if number == ZERO:
                raise UnsupportedError("padding must come directly before its convolution or pool")
            result[places] = views.renumbered(tags[places], number, self._sources.add(change(number, places)))
        return result

    def _on_one_base(self, one: Tags, other: Tags) -> bool:
        """Whether two tensors are curves of the very same values."""
        if one.shape != other.shape or min(one.min(), other.min()) == ZERO or not views.same_places(one, other):
            return False
        pairs = [(number, views.by_source(other[places])) for number, places in views.by_source(one)]
        return all(
            len(found) == 1 and self._sources.all[n].map == self._sources.all[found[0][0]].map for n, found in pairs
        )

    def _curved(self, operands: list[Any], number: int, places: Any) -> Source:
        def values(operand: Any) -> Any:
            if not _is_tags(operand):
                return None if operand is None else np.ravel(operand)[0]
            chosen = operand if isinstance(places, slice) else operand.reshape(places.shape)[places]
            curve = self._sources.all[views.numbers_of(chosen.flat[0])].curve
            return GRID if curve is None else curve

        name = f"{self._node.name} ({self._node.type})"
        return Source(self._sources.all[number].map, self._call(list(map(values, operands))), name)

    def _rectified(self, number: int, _: Any) -> Source:
        return Source(geometry.scaled(self._node.name, self._sources.result(number), np.ones(1), np.zeros(1), RELU))

    def _sum(self, terms: list[Tags], factors: list[Any]) -> Tags:
        shape = terms[0].shape
        if any(term.shape != shape for term in terms):
            raise UnsupportedError("only maps of one shape can be added")
        places = np.arange(terms[0].size).reshape(shape)
        if len(shape) == 4 and shape[0] == 1:
            layouts = [places[0], places[0].transpose(2, 0, 1)]
        else:
            layouts = [places.reshape(-1, 1, 1)] * (places.size == max(shape))
        planar = [one for one in layouts if all(views.is_planar(term.ravel()[one]) for term in terms)]
        if not planar:
            raise UnsupportedError("only whole maps can be added")
        layout = min(planar, key=len)
        maps = [self._sources.as_map(self._node.name, term.ravel()[layout]) for term in terms]
        gains = [np.broadcast_to(factor, shape).ravel()[layout[:, 0, 0]] for factor in factors]
        total = geometry.mixed(self._node.name, [(one, np.diag(gain)) for one, gain in zip(maps, gains, strict=True)])
        result = np.empty(places.size, np.int64)
        result[layout] = self._sources.tags(total)[0]
        return result.reshape(shape)


def _is_tags(operand: Any) -> bool:
    return operand is not None and operand.dtype == np.int64


def _by_channel(values: Floats, tags: Tags, source: Map) -> Floats:
    """One of `values` for each channel of the source. A channel that the tensor leaves out gets the first."""
    channels = views.channels_of(tags)
    found = np.full(source.shape[0], values.flat[0])
    found[channels] = values
    if not np.array_equal(found[channels], values, equal_nan=True):
        raise UnsupportedError("a constant may differ only from channel to channel")
    return found
