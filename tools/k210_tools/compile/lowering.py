"""ONNX nodes to our ops, one node at a time. fusion.py then fuses the result into KPU layers."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from k210_host.kmodel.layout import Shape
from k210_tools.compile import ops, spatial
from k210_tools.compile.elementwise import FUNCTIONS, GRID, match_curve
from k210_tools.compile.ops import LINEAR, Floats, Op
from k210_tools.compile.probe import Node, Probe
from k210_tools.compile.spatial import NO_PADS, Pads, UnsupportedError

_KEEP_ORDER = ("Identity", "Dropout", "Cast", "CastLike", "Flatten", "Reshape", "Squeeze", "Unsqueeze")
_MAY_KEEP_ORDER = ("Transpose", "Slice", "Gather", "Expand", "If")
_ACTIVATION_ADVICE = "use ReLU, ReLU6 or LeakyReLU"
_ADVICE = {
    **dict.fromkeys(
        ["HardSwish", "Swish", "Tanh", "Gelu", "Erf", "Elu", "Selu", "Celu", "Mish", "Softplus"], _ACTIVATION_ADVICE
    ),
    **dict.fromkeys(["Resize", "Upsample", "ConvTranspose"], "use a network without upsampling"),
    **dict.fromkeys(["InstanceNormalization", "LayerNormalization", "GroupNormalization"], "use BatchNorm"),
    **dict.fromkeys(["QuantizeLinear", "DequantizeLinear", "QLinearConv"], "export the float model"),
    "LogSoftmax": "export the logits",
    **dict.fromkeys(["GlobalMaxPool", "ReduceMax", "ReduceSum"], "use global average pooling"),
}


@dataclass
class Pending:
    """An op's values, with work that waits to see what comes next."""

    op: Op
    node: Node | None = None
    curve: Floats | None = None
    """What the elementwise nodes up to `node` make of GRID, for each channel."""
    pads: Pads = NO_PADS


class Lowering:
    def __init__(self, probe: Probe, mean: Sequence[float], std: Sequence[float]) -> None:
        self.problems: list[str] = []
        self._probe = probe
        self._uses = Counter(name for node in probe.nodes for name in node.inputs)
        channels = len(probe.pixels)
        gain, zero = 1 / (255 * np.resize(std, channels)), 255 * np.resize(mean, channels)
        self._pending = {probe.input: Pending(ops.Picture(probe.input, [], self._shape(probe.input), gain, zero))}
        for node in probe.nodes:
            self._lower(node)
        self.output = self._op(probe.output)

    def _lower(self, node: Node) -> None:
        try:
            if any(self._uses[name] for name in node.other_outputs if name):
                raise UnsupportedError("a node with several outputs cannot run on the board; remove it")
            if 0 in self._shape(node.output):
                raise UnsupportedError("its result is empty; use a larger input")
            result = self._handler(node)(node)
        except UnsupportedError as error:
            for name in filter(None, (node.output, *node.other_outputs)):
                self._pending[name] = Pending(self._give_up(node, name, str(error)))
            return
        if isinstance(result, Op):
            result.tensor = node.output
            result = Pending(result)
        self._pending[node.output] = result

    def _handler(self, node: Node) -> Callable[[Node], Op | Pending]:
        handlers: dict[str, Callable[[Node], Op | Pending]] = {
            **dict.fromkeys(FUNCTIONS, self._elementwise),
            **dict.fromkeys(_KEEP_ORDER + _MAY_KEEP_ORDER, self._same_values),
            **dict.fromkeys(["GlobalAveragePool", "ReduceMean"], self._mean),
            **dict.fromkeys(["MaxPool", "AveragePool"], self._pool),
            **dict.fromkeys(["Gemm", "MatMul"], self._dense),
            "BatchNormalization": self._batch_norm,
            "Concat": self._concat,
            "Conv": self._conv,
            "LpNormalization": lambda node: ops.Normalise(
                node.name, [self._op(node.inputs[0])], self._shape(node.output)
            ),
            "Pad": self._pad,
            "Sigmoid": self._sigmoid,
            "Softmax": self._softmax,
        }
        if node.type not in handlers:
            raise UnsupportedError(f"the KPU has no such operation; {_ADVICE.get(node.type, 'remove or replace it')}")
        return handlers[node.type]

    def _give_up(self, node: Node, tensor: str, cause: str) -> Op:
        """Note the problem and stand in for the node, so that later problems are found in the same run."""
        self.problems.append(f"{node.name} ({node.type}): {cause}")
        sources = [self._pending[name].op for name in node.inputs if name in self._pending]
        return Op(node.name, sources, self._shape(tensor))

    def _shape(self, tensor: str) -> Shape:
        dims = np.shape(self._probe.values[tensor]) if isinstance(self._probe.values[tensor], np.ndarray) else ()
        return (dims[1], dims[2], dims[3]) if len(dims) == 4 else (math.prod(dims), 1, 1)

    def _constant(self, node: Node, index: int, default: Any = None) -> Any:
        name = node.inputs[index] if index < len(node.inputs) else ""
        if name in self._pending:
            raise UnsupportedError("its weights depend on the picture; only fixed weights can be compiled")
        return self._probe.values[name].astype(np.float64) if name else default

    def _op(self, tensor: str) -> Op:
        """The op that has the tensor's values, in their order but perhaps not their shape."""
        pending = self._pending[tensor]
        if pending.node is None:
            return pending.op
        match = None if pending.curve is None else match_curve(pending.curve)
        if pending.curve is None:
            op = self._give_up(pending.node, tensor, "padding runs only as the border of a 3x3 convolution")
        elif match is None:
            op = self._give_up(pending.node, tensor, f"the KPU has no such activation; {_ACTIVATION_ADVICE}")
        else:
            op, name = pending.op, pending.node.name
            op = ops.scale_op(name, op, np.ones_like(match.gain), np.zeros_like(match.bias), match.activation)
            op = ops.scale_op(name, op, match.gain, match.bias)
            op.tensor = tensor
        self._pending[tensor] = Pending(op)
        return op

    def _source(self, node: Node, index: int = 0) -> Op:
        """An input that is laid out as the KPU would hold it."""
        tensor = node.inputs[index]
        if tensor not in self._pending:
            raise UnsupportedError("it has a constant where the picture's values belong")
        op = self._op(tensor)
        if op.shape != self._shape(tensor):
            raise UnsupportedError("its input was reshaped; keep maps as [batch, channels, height, width]")
        return op

    def _padded_source(self, node: Node) -> tuple[Op, Pads]:
        pending = self._pending.get(node.inputs[0])
        return (pending.op, pending.pads) if pending and any(pending.pads) else (self._source(node), NO_PADS)

    def _same_values(self, node: Node) -> Pending:
        after = np.ravel(self._probe.values[node.output])
        for name in node.inputs:
            if name in self._pending and np.array_equal(np.ravel(self._probe.values[name]), after):
                # A probe that happens to be uniform would hide a real transpose.
                if node.type == "Transpose" and sum(side > 1 for side in self._probe.values[name].shape) > 1:
                    break
                if node.type not in ("Identity", "Cast", "CastLike"):
                    self._op(name)
                return self._pending[name]
        raise UnsupportedError("the board cannot reorder, cut or convert values; export the plain map or scores")

    def _elementwise(self, node: Node) -> Op | Pending:
        varying = [name for name in node.inputs if name in self._pending]
        if any(any(self._pending[name].pads) for name in varying):
            raise UnsupportedError("padding must come directly before its convolution")
        if len({self._pending[name].op for name in varying}) > 1:
            return self._add(node)
        op = self._pending[varying[0]].op
        with np.errstate(all="ignore"):
            curve = FUNCTIONS[node.type](*(self._operand(node, name, op) for name in node.inputs), **node.attributes)
        is_plain = self._pending[varying[0]].curve is None and len(varying) == 1 and self._uses[varying[0]] == 1
        if is_plain and (match := match_curve(curve)) and match.activation == LINEAR:
            return ops.scale_op(node.name, op, match.gain, match.bias)
        return Pending(op, node, curve)

    def _operand(self, node: Node, name: str, op: Op) -> Floats | None:
        if not name:
            return None
        channels, result = op.shape[0], self._probe.values[node.output]
        if name in self._pending and result.size == math.prod(op.shape):
            curve = self._pending[name].curve
            return np.tile(GRID, (channels, 1)) if curve is None else curve
        if result.size == math.prod(op.shape):
            by_channel = np.broadcast_to(self._probe.values[name], result.shape).reshape(channels, -1)
            if (by_channel == by_channel[:, :1]).all():
                return by_channel[:, :1].astype(np.float64)
        raise UnsupportedError("a constant may differ only from channel to channel")

    def _add(self, node: Node) -> Op:
        if node.type not in ("Add", "Sum", "Sub"):
            raise UnsupportedError("two maps can only be added; remove gates such as squeeze-and-excitation or SiLU")
        sources = [self._source(node, index) for index in range(len(node.inputs))]
        shape = sources[0].shape
        if any(source.shape != shape for source in sources) or sources[0].is_vector:
            raise UnsupportedError("only maps of one shape can be added")
        signs = [1, -1] if node.type == "Sub" else [1] * len(sources)
        weights = np.concatenate([sign * ops.identity(shape[0]) for sign in signs], axis=1)
        return ops.Conv(node.name, sources, shape, weights, np.zeros(shape[0]))

    def _concat(self, node: Node) -> Op:
        sources = [self._source(node, index) for index in range(len(node.inputs))]
        shape = self._shape(node.output)
        if sum(source.shape[0] for source in sources) != shape[0] or any(source.is_vector for source in sources):
            raise UnsupportedError("only maps of one size can be joined, along their channels")
        return ops.Conv(node.name, sources, shape, ops.identity(shape[0]), np.zeros(shape[0]))

    def _batch_norm(self, node: Node) -> Op:
        if node.attributes.get("training_mode"):
            raise UnsupportedError("it is in training mode; call eval() before exporting")
        scale, bias, mean, variance = (self._constant(node, index) for index in range(1, 5))
        gain = scale / np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
        return ops.scale_op(node.name, self._source(node), gain, bias - mean * gain)

    def _pad(self, node: Node) -> Pending:
        source, before = self._padded_source(node)
        amounts = np.reshape(self._constant(node, 1, node.attributes.get("pads")), (2, -1)).astype(int)
        pads = np.zeros((2, 4), int)
        pads[:, np.asarray(self._constant(node, 3, range(amounts.shape[1])), int)] = amounts
        if not pads.any() and not any(before):
            return Pending(source)
        fill = self._constant(node, 2, node.attributes.get("value", 0))
        if node.attributes.get("mode", b"constant") != b"constant" or np.any(fill) or pads[:, :2].any():
            raise UnsupportedError("the KPU pads only rows and columns, and only with zeros")
        return Pending(source, node, pads=tuple(int(pad) for pad in pads[:, 2:].ravel() + before))

    def _conv(self, node: Node) -> Op:
        weights = self._constant(node, 1)
        bias = self._constant(node, 2, np.zeros(len(weights)))
        return spatial.lower_conv(node, *self._padded_source(node), self._shape(node.output), weights, bias)

    def _pool(self, node: Node) -> Op | Pending:
        # An adaptive pool to the size that the map has already, as in VGG.
        is_idle = self._shape(node.inputs[0]) == self._shape(node.output) and max(node.attributes["kernel_shape"]) == 1
        if is_idle and node.type == "AveragePool":
            return self._same_values(node)
        return spatial.lower_pool(node, self._source(node), self._shape(node.output))

    def _mean(self, node: Node) -> Op | Pending:
        source, result = self._op(node.inputs[0]), self._probe.values[node.output]
        axes = np.ravel(self._constant(node, 1, node.attributes.get("axes", [2, 3])))
        rank = self._probe.values[node.inputs[0]].ndim
        if (axes % rank < 2).any() or result.shape[:2] != (1, source.shape[0]):
            raise UnsupportedError("only the mean over a whole map can be taken")
        if result.size == source.shape[0]:
            return ops.GlobalPool(node.name, [source], (source.shape[0], 1, 1))
        next_types = {later.type for later in self._probe.nodes if node.output in later.inputs}
        if next_types != {"ReduceMean"}:
            raise UnsupportedError("only the mean over a whole map can be taken")
        return Pending(source)

    def _dense(self, node: Node) -> Op:
        weights, attributes = self._constant(node, 1), node.attributes
        source = self._op(node.inputs[0])
        weights = attributes.get("alpha", 1.0) * (weights if attributes.get("transB") else weights.T)
        if weights.ndim != 2 or weights.shape[1] != math.prod(source.shape):
            raise UnsupportedError("a fully connected layer must take all of a vector or flattened map; use a 1x1 conv")
        bias = attributes.get("beta", 1.0) * np.resize(self._constant(node, 2, 0.0), len(weights))
        return ops.Dense(node.name, [source], (len(weights), 1, 1), weights, bias)

    def _softmax(self, node: Node) -> Op:
        source = self._op(node.inputs[0])
        if not source.is_vector:
            raise UnsupportedError("softmax runs only on class scores; export a detector's raw map")
        return ops.Softmax(node.name, [source], source.shape)

    def _sigmoid(self, node: Node) -> Op:
        # The firmware applies its own softmax or sigmoid to whatever is not a softmax already.
        if node.output == self._probe.output:
            raise UnsupportedError("the firmware would score these values a second time; export the logits")
        raise UnsupportedError(f"the KPU has no such activation; {_ACTIVATION_ADVICE}")
