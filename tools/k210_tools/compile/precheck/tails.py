"""A network's tail is what follows its last learned layers: box decoding, NMS, an argmax. It can be cut off."""

import copy
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

from k210_host.bundle.detection import Decoder
from k210_host.readers.onnx_file import graph_inputs, put_channels_first
from k210_tools.compile.probe.run import Node, leading_to, live_nodes, plain_node

_WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul", "QLinearConv", "QLinearMatMul", "LSTM", "GRU", "RNN")
_SCALES = ("BatchNormalization", "Add", "Sub", "Mul", "Div", "Identity")
_FINISHES_A_LAYER = (*_SCALES, "Relu", "Clip", "LeakyRelu", "MaxPool", "AveragePool")
_KEEPS_MAPS_RAW = (*_SCALES, "Transpose", "Concat")
_KEEPS_THE_WINNER = (
    *("ArgMax", "TopK", "Softmax", "LogSoftmax", "Exp", "Log", "Cast", "Identity"),
    *("Flatten", "Reshape", "Squeeze", "Unsqueeze"),
)


class Cut(NamedTuple):
    model: onnx.ModelProto
    """The network without its tail."""
    last_nodes: list[str]
    removed: list[str]
    """The types of the nodes that are gone."""

    @property
    def keeps_the_winner(self) -> bool:
        """Whether a classifier still gives its best class the highest score."""
        return all(kind in _KEEPS_THE_WINNER for kind in self.removed)


class Tail:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model
        self.outputs = [output.name for output in model.graph.output]
        self._all = live_nodes(model, self.outputs)
        self._producers = {name: node for node in self._all for name in node.outputs}
        self._varying = {*self._producers, graph_inputs(model)[0].name}
        self._constants = {tensor.name: tensor for tensor in model.graph.initializer}
        heads = [self._finished(node.outputs[0]) for node in self._all if self._is_learned(node)]
        self.body = leading_to(self._all, heads or self.outputs)
        self._in_body = {graph_inputs(model)[0].name, *(name for node in self.body for name in node.outputs)}
        self.nodes = [node for node in self._all if node.outputs[0] not in self._in_body]

    @property
    def tensors(self) -> set[str]:
        """Everywhere that a cut may fall."""
        return {*self.outputs, *(name for node in self.nodes for name in node.inputs)}

    @property
    def decodes(self) -> bool:
        """Whether it does more to a detector's maps than to put their channels together."""
        return any(node.type not in _KEEPS_MAPS_RAW for node in self.nodes)

    def likely_decoder(self, has_anchors: bool) -> Decoder | None:
        """What the tail of a YOLO export shows about how its maps are read."""
        kinds = {node.type for node in self.nodes}
        if has_anchors:
            return "yolo5" if "Sigmoid" in kinds and "Exp" not in kinds and "Mul" in kinds else None
        if "Sigmoid" not in kinds or "Concat" not in kinds:
            return None
        widths = [self._width(name) for name in self.raw_maps(self.outputs)]
        if widths[:2] == [4, 1]:
            return "yolox"
        return "dfl" if "Softmax" in kinds and any(node.type in _WEIGHTED for node in self.nodes) else None

    def raw_maps(self, tensors: Sequence[str]) -> list[str]:
        """The results of learned layers that these tensors are worked out from, in the order that they are used."""
        found: dict[str, None] = {}
        pending = list(reversed(tensors))
        while pending:
            if (name := pending.pop()) not in found:
                found[name] = None
                pending += [] if name in self._in_body else reversed(self._sources(self._producers[name]))
        return [name for name in found if name in self._in_body]

    def runnable_ends(self, runs: Callable[[str], bool]) -> list[str]:
        """For each output: itself, or what it is a function of, or else its raw maps."""
        ends: list[str] = []
        for output in self.outputs:
            name = output
            while not runs(name) and name not in self._in_body and len(self._sources(self._producers[name])) == 1:
                (name,) = self._sources(self._producers[name])
            ends += [name] if runs(name) else self.raw_maps([output])
        return list(dict.fromkeys(ends))

    def cut_at(self, ends: Sequence[str]) -> Cut:
        model = copy.deepcopy(self._model)
        graph = model.graph
        kept = leading_to(list(map(plain_node, graph.node)), ends)
        made = {name for node in kept for name in node.outputs}
        read = {name for node in kept for name in (*node.inputs, *node.outputs)}
        for field, is_kept in (
            (graph.node, lambda node: node.output[0] in made),
            (graph.value_info, lambda value: value.name in read and value.name not in ends),
            (graph.output, lambda _: False),
        ):
            for index in reversed([index for index, entry in enumerate(field) if not is_kept(entry)]):
                del field[index]
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in ends)
        put_channels_first(model)
        last_nodes = [self._producers[name].name if name in self._producers else name for name in ends]
        return Cut(model, last_nodes, sorted({node.type for node in self.nodes if node.outputs[0] not in made}))

    def _sources(self, node: Node) -> list[str]:
        return [name for name in dict.fromkeys(node.inputs) if name in self._varying]

    def _width(self, tensor: str) -> int:
        node = self._producers.get(tensor)
        weights = self._constants.get(node.inputs[1]) if node and node.type == "Conv" else None
        return int(weights.dims[0]) if weights else 0

    def _is_learned(self, node: Node) -> bool:
        if node.type not in _WEIGHTED:
            return False
        # YOLOv8 takes the mean of each side's distribution with a convolution whose weights are 0, 1, 2 and so on.
        stored = self._constants.get(node.inputs[1])
        if stored is None or not 2 < np.prod(stored.dims) <= 64:
            return True
        weights = numpy_helper.to_array(stored).ravel()
        return not np.allclose(weights, np.arange(len(weights)), atol=0.1)

    def _finished(self, tensor: str) -> str:
        """A layer's result after its own bias, batch norm, activation and pool."""
        while tensor not in self.outputs:
            readers = [node for node in self._all if tensor in node.inputs]
            if len(readers) != 1 or readers[0].type not in _FINISHES_A_LAYER or len(self._sources(readers[0])) > 1:
                break
            tensor = readers[0].outputs[0]
        return tensor
