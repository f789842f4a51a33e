"""Turns ONNX nodes into the compiler's ops. A node that cannot run becomes an Obstacle, which says what to change."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from k210_tools.compile import ops
from k210_tools.compile.activations import FUNCTIONS, Floats
from k210_tools.compile.build import geometry
from k210_tools.compile.build.convolutions import convolved
from k210_tools.compile.build.geometry import Map, Sliding, UnsupportedError, pair
from k210_tools.compile.lower import views
from k210_tools.compile.lower.elementwise import Elementwise
from k210_tools.compile.lower.views import ZERO, Padded, Tags
from k210_tools.compile.ops import Op
from k210_tools.compile.probe.run import Node, Probe

_KEEP_ORDER = ("Identity", "Dropout", "Cast", "CastLike", "Flatten", "Reshape", "Squeeze", "Unsqueeze", "If")
_MOVE = ("Slice", "Split", "Gather", "Expand", "Tile", "Pad", "Resize", "Upsample", "SpaceToDepth", "DepthToSpace")
_ADVICE = {
    "ConvTranspose": "use nearest upsampling and a convolution",
    **dict.fromkeys(["InstanceNormalization", "LayerNormalization", "GroupNormalization", "LRN"], "use BatchNorm"),
    **dict.fromkeys(["QuantizeLinear", "DequantizeLinear", "QLinearConv"], "export the float model"),
    "LogSoftmax": "export the logits",
}
_READS_MAPS = ("Conv", "MaxPool", "AveragePool")
_PARTLY_DENSE = "a fully connected layer must take all of a vector or flattened map, or the channels of each pixel"
ATTENTION = "its weights depend on the picture, as in attention; use a network without it, such as YOLOv8"


def unknown_causes(kinds: Collection[str]) -> dict[str, str]:
    return {
        kind: f"the board has no such operation; {_ADVICE.get(kind, 'remove or replace it')}"
        for kind in kinds
        if kind not in _HANDLERS
    }


class Lowering:
    def __init__(self, probe: Probe, mean: Sequence[float], std: Sequence[float], kept: Collection[str]) -> None:
        """`kept` are the tensors that `result` may be asked for."""
        self._probe = probe
        self._sources = views.Sources()
        self._uses = Counter([*(name for node in probe.nodes for name in node.inputs), *probe.outputs])
        channels, height, width = probe.pixels.shape
        gain, zero = 1 / (255 * np.resize(std, channels)), 255 * np.resize(mean, channels)
        self._tags = {probe.input: self._new(ops.Picture(probe.input, [], (channels, height, width), gain, zero))}
        self._blocked: dict[str, Op] = {}
        """Tensors that come after an obstacle, in a layout that is not known."""
        last_reader = {name: node for node in probe.nodes for name in node.inputs}
        for node in probe.nodes:
            self._lower(node)
            for name in node.inputs:
                if last_reader[name] is node and name not in kept:
                    self._tags.pop(name, None)

    def result(self, tensor: str) -> Op:
        if tensor in self._blocked:
            return self._blocked[tensor]
        try:
            return self._sources.as_floats(tensor, self._tags[tensor])
        except UnsupportedError as error:
            return ops.Obstacle(tensor, self._ops_of([tensor]), (1, 1, 1), str(error))

    def runs(self, tensor: str) -> bool:
        return not any(isinstance(op, ops.Obstacle) for op in ops.in_run_order(self.result(tensor)))

    def _lower(self, node: Node) -> None:
        outputs = [name for name in node.outputs if self._uses[name]]
        cause = unknown_causes([node.type]).get(node.type, "")
        if node.type in _READS_MAPS and node.inputs[0] in self._blocked and len(self._shape(node.inputs[0])) == 4:
            _, channels, height, width = self._shape(node.inputs[0])
            before = self._blocked.pop(node.inputs[0])
            self._tags[node.inputs[0]] = self._new(ops.Obstacle(before.name, [before], (channels, height, width), ""))
        if not cause and not self._blocked.keys() & node.inputs:
            try:
                if any(0 in self._shape(name) for name in outputs):
                    raise UnsupportedError("its result is empty; use a larger input")
                results = _HANDLERS[node.type](self, node)
                self._tags |= zip(node.outputs, results if isinstance(results, list) else [results], strict=False)
                if not self._tags.keys() >= set(outputs):
                    raise UnsupportedError("only its first output can be computed; do without the others")
                return
            except UnsupportedError as error:
                cause = str(error)
        obstacle = ops.Obstacle(f"{node.name} ({node.type})", self._ops_of(node.inputs), (1, 1, 1), cause)
        self._blocked |= dict.fromkeys(outputs, obstacle)

    def _ops_of(self, tensors: list[str]) -> list[Op]:
        numbers = [number for name in tensors if name in self._tags for number, _ in views.by_source(self._tags[name])]
        known = [self._sources.all[number].map.op for number in numbers if number != ZERO]
        return list(dict.fromkeys([*known, *(self._blocked[name] for name in tensors if name in self._blocked)]))

    def _shape(self, tensor: str) -> tuple[int, ...]:
        values = self._probe.values[tensor]
        return values.shape if isinstance(values, np.ndarray) else ()

    def _new(self, result: Op | Map, node: Node | None = None) -> Tags:
        tags = self._sources.tags(result if isinstance(result, Map) else Map.of(result))
        return tags.reshape(self._shape(node.outputs[0])) if node else tags

    def _constant(self, node: Node, index: int, default: Any = None) -> Any:
        name = node.inputs[index] if index < len(node.inputs) else ""
        if name in self._tags:
            raise UnsupportedError(ATTENTION)
        return self._probe.values[name].astype(np.float64) if name else default

    def _input(self, node: Node) -> Tags:
        if node.inputs[0] not in self._tags:
            raise UnsupportedError("it has a constant where the picture's values belong")
        return self._tags[node.inputs[0]]

    def _padded_map(self, node: Node) -> Padded:
        tags = self._input(node)
        if tags.ndim != 4 or len(tags) != 1:
            raise UnsupportedError("it runs only on one map of [channels, rows, columns]")
        return self._sources.as_padded(node.name, tags[0])

    def _same_values(self, node: Node) -> Tags:
        after = self._probe.values[node.outputs[0]]
        for name in node.inputs:
            before = np.ravel(self._probe.values[name]) if name in self._tags else None
            if before is not None and np.array_equal(before, np.ravel(after), equal_nan=True):
                return self._tags[name].reshape(after.shape)
        raise UnsupportedError("the board cannot convert or choose between values; export the plain map or scores")

    def _transpose(self, node: Node) -> Tags:
        return self._input(node).transpose(node.attributes.get("perm"))

    def _concat(self, node: Node) -> Tags:
        if any(name not in self._tags and self._probe.values[name].any() for name in node.inputs):
            raise UnsupportedError("the board cannot join a constant to a map")
        parts = [self._tags[name] if name in self._tags else np.full(self._shape(name), ZERO) for name in node.inputs]
        return np.concatenate(parts, node.attributes["axis"])

    def _move(self, node: Node) -> list[Tags]:
        """onnxruntime moves the numbers 1, 2, 3 and so on, which shows where each value goes."""
        tags = self._input(node)
        if self._tags.keys() & node.inputs[1:]:
            raise UnsupportedError("where it reads depends on the picture; the board follows only fixed routes")
        if node.type in ("Resize", "Upsample") and node.attributes.get("mode", b"nearest") != b"nearest":
            raise UnsupportedError("the board enlarges only by repeating pixels; use nearest upsampling")
        if node.type == "Pad" and np.any(self._constant(node, 2, node.attributes.get("value", 0))):
            raise UnsupportedError("the KPU pads only with zeros")
        moved = self._probe.run_node(node, np.arange(1, tags.size + 1, dtype=np.float32).reshape(tags.shape))
        by_place = np.append(ZERO, tags)
        return [by_place[places.astype(np.intp)] for places in moved]

    def _elementwise(self, node: Node) -> Tags:
        operands = [
            self._tags[name] if name in self._tags else self._constant(node, n) for n, name in enumerate(node.inputs)
        ]
        is_private = all(self._uses[name] == 1 for name in node.inputs if name in self._tags)
        return Elementwise(self._sources, node).apply(operands, is_private)

    def _batch_norm(self, node: Node) -> Tags:
        if node.attributes.get("training_mode"):
            raise UnsupportedError("it is in training mode; call eval() before exporting")
        tags = self._input(node)
        scale, bias, mean, variance = (self._constant(node, n).reshape(-1, *[1] * (tags.ndim - 2)) for n in range(1, 5))
        gain = scale / np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
        return Elementwise(self._sources, node).scale(tags, gain, bias - mean * gain)

    def _sliding(self, node: Node, source: Padded, kernel: Sequence[int]) -> Sliding:
        """The other two pads follow from the result's size."""
        size, strides = self._shape(node.outputs[0])[2:], node.attributes.get("strides", [1, 1])
        mode = node.attributes.get("auto_pad", b"NOTSET")
        pads = node.attributes.get("pads", [0, 0])[:2]
        if mode.startswith(b"SAME"):
            totals = ((np.array(size) - 1) * strides + kernel - self._shape(node.inputs[0])[2:]).clip(0)
            pads = (totals + (mode == b"SAME_LOWER")) // 2
        return Sliding(pair(kernel), pair(strides), pair(-np.add(pads, source.before)), pair(size))

    def _conv(self, node: Node) -> Tags:
        source, weights = self._padded_map(node), self._constant(node, 1)
        bias, groups = self._constant(node, 2, np.zeros(len(weights))), node.attributes.get("group", 1)
        depthwise = 1 < groups == len(weights) == source.map.shape[0]
        weights = _spread_out(weights, 1 if depthwise else groups, node.attributes.get("dilations", [1, 1]))
        sliding = self._sliding(node, source, weights.shape[2:])
        return self._new(convolved(node.name, source.map, weights, bias, sliding, depthwise))

    def _pool(self, node: Node) -> Tags:
        source = self._padded_map(node)
        if max(node.attributes.get("dilations", [1])) > 1:
            raise UnsupportedError("the board's pools have no dilation; set it to 1")
        sliding = self._sliding(node, source, node.attributes["kernel_shape"])
        has_zeros = any(source.before + source.after)
        counts_pads = node.attributes.get("count_include_pad") and any(node.attributes.get("pads", [0]))
        if node.type == "AveragePool" and (has_zeros or counts_pads):
            channels = source.map.shape[0]
            weights = np.full((channels, 1, *sliding.kernel), 1 / math.prod(sliding.kernel))
            return self._new(convolved(node.name, source.map, weights, np.zeros(channels), sliding, depthwise=True))
        before = ops.origin(source.map.op)
        if has_zeros and not (isinstance(before, ops.Affine) and before.activation.slope == 0):
            raise UnsupportedError("zeros can pad a max pool only after a ReLU; use the pool's own padding")
        return self._new(geometry.pooled(node.name, node.type, source.map, sliding))

    def _reduce(self, node: Node) -> Tags:
        tags, rank = self._input(node), len(self._shape(node.inputs[0]))
        every_axis = range(2 if node.type.startswith("Global") else 0, rank)
        axes = (np.ravel(self._constant(node, 1, node.attributes.get("axes", every_axis))).astype(int) % rank).tolist()
        result = self._shape(node.outputs[0])
        gathered = np.moveaxis(tags, axes, range(-len(axes), 0)).reshape(math.prod(result), -1)
        if gathered.shape[1] == 1:
            return gathered.reshape(result)
        size = self._sources.all[views.numbers_of(gathered[0, 0])].map.size
        if gathered.shape[1] != math.prod(size) or not views.is_planar(gathered):
            # Rows may be reduced first and columns next. Until then they wait in a last axis of their own.
            later = {other.type for other in self._probe.nodes if node.outputs[0] in other.inputs}
            if later == {node.type} and node.outputs[0] not in self._probe.outputs:
                return gathered.reshape(*result, -1)
            raise UnsupportedError("the board reduces only over all the rows and columns of a map")
        source = self._sources.as_map(node.name, np.sort(gathered).reshape(-1, *size))
        whole = Sliding(size, (1, 1), (0, 0), (1, 1))
        pool = geometry.pooled(node.name, "MaxPool" if "Max" in node.type else "AveragePool", source, whole)
        gain = np.array(math.prod(size) if node.type == "ReduceSum" else 1.0)
        return self._new(geometry.scaled(node.name, pool, gain, np.zeros(1)), node)

    def _dense(self, node: Node) -> Tags:
        weights, attributes, tags = self._constant(node, 1), node.attributes, self._input(node)
        weights = attributes.get("alpha", 1.0) * (weights if attributes.get("transB") else weights.T)
        if weights.ndim != 2 or weights.shape[1] not in (tags.size, tags.shape[-1]):
            raise UnsupportedError(_PARTLY_DENSE)
        bias = attributes.get("beta", 1.0) * np.resize(self._constant(node, 2, 0.0), len(weights))
        if weights.shape[1] != tags.size:
            return self._dense_on_each_pixel(node, tags, weights, bias)
        source, weights = self._sources.as_columns(node.name, tags, weights)
        return self._new(ops.Dense(node.name, [source], (len(weights), 1, 1), weights, bias), node)

    def _dense_on_each_pixel(self, node: Node, tags: Tags, weights: Floats, bias: Floats) -> Tags:
        """A 1x1 convolution. Exporters often lay the pixels out in one long row first."""
        planes = tags.reshape(-1, tags.shape[-1]).T
        size = pair(tags.shape[1:3]) if tags.ndim == 4 else self._sources.all[views.numbers_of(tags.max())].map.size
        if not views.is_planar(planes) or math.prod(size) != planes.shape[1]:
            raise UnsupportedError(_PARTLY_DENSE)
        source = self._sources.as_map(node.name, planes.reshape(-1, *size))
        sliding = Sliding((1, 1), (1, 1), (0, 0), size)
        result = self._new(convolved(node.name, source, weights[:, :, None, None], bias, sliding, depthwise=False))
        return result.reshape(len(weights), -1).T.reshape(self._shape(node.outputs[0]))

    def _over_a_vector(self, node: Node) -> Tags:
        tags = self._input(node)
        axis = node.attributes.get("axis", -1)
        if tags.size == max(tags.shape) and node.attributes.get("p", 2) == 2:
            kind = ops.Softmax if node.type == "Softmax" else ops.Normalise
            return self._new(kind(node.name, [self._sources.as_floats(node.name, tags)], (tags.size, 1, 1)), node)
        if node.type == "Softmax" and tags.shape[axis] == 2:
            return Elementwise(self._sources, node).softmax_of_pairs(tags, np.flip(tags, axis))
        raise UnsupportedError("the board runs it only on a vector, not at each pixel of a map")


_HANDLERS: dict[str, Callable[[Lowering, Node], Tags | list[Tags]]] = {
    **dict.fromkeys(FUNCTIONS, Lowering._elementwise),
    **dict.fromkeys(_KEEP_ORDER, Lowering._same_values),
    **dict.fromkeys(_MOVE, Lowering._move),
    **dict.fromkeys(["GlobalAveragePool", "GlobalMaxPool", "ReduceMean", "ReduceMax", "ReduceSum"], Lowering._reduce),
    **dict.fromkeys(["MaxPool", "AveragePool"], Lowering._pool),
    **dict.fromkeys(["Gemm", "MatMul"], Lowering._dense),
    **dict.fromkeys(["Softmax", "LpNormalization"], Lowering._over_a_vector),
    "BatchNormalization": Lowering._batch_norm,
    "Concat": Lowering._concat,
    "Conv": Lowering._conv,
    "Transpose": Lowering._transpose,
}


def _spread_out(weights: Floats, groups: int, dilations: Sequence[int]) -> Floats:
    """The same weights with zeros between the groups and between dilated taps."""
    outputs, inputs, height, width = weights.shape
    down, across = dilations
    spread = np.zeros((outputs, groups * inputs, (height - 1) * down + 1, (width - 1) * across + 1))
    for group, rows in enumerate(np.split(np.arange(outputs), groups)):
        spread[rows, group * inputs : (group + 1) * inputs, ::down, ::across] = weights[rows]
    return spread
