"""One run of the ONNX graph, which gives every shape, every constant, and values to check our rewrites against."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx.inliner
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from k210_host.base.arrays import softmax
from k210_host.base.errors import InputError
from k210_host.kmodel.layout import Bytes
from k210_host.readers.onnx_file import OnnxSession, graph_inputs, picture_shape
from k210_host.vision.preprocess import normalise

_SHAPE_OPS = ("Shape", "Size")


class Node(NamedTuple):
    name: str
    type: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]


class Probe(NamedTuple):
    model: onnx.ModelProto
    nodes: list[Node]
    """Only those that depend on the picture and lead to an output."""
    input: str
    outputs: list[str]
    pixels: Bytes
    values: dict[str, NDArray[Any]]

    def run_node(self, node: Node, first_input: NDArray[np.float32]) -> list[NDArray[Any]]:
        """What the node makes of another first input."""
        proto = next(proto for proto in self.model.graph.node if proto.output[0] == node.outputs[0])
        settings = [numpy_helper.from_array(self.values[name], name) for name in set(node.inputs[1:]) - {""}]
        source = helper.make_tensor_value_info(node.inputs[0], onnx.TensorProto.FLOAT, None)
        ends = [onnx.ValueInfoProto(name=name) for name in node.outputs]
        graph = helper.make_graph([proto], "node", [source], ends, settings)
        model = helper.make_model(
            graph, opset_imports=self.model.opset_import, ir_version=max(self.model.ir_version, 4)
        )
        return OnnxSession(model, optimise=False).run_on(first_input)


def probe_graph(model: onnx.ModelProto, mean: Sequence[float], std: Sequence[float]) -> Probe:
    exposed, names = with_every_output(model)
    source, outputs = graph_inputs(model)[0].name, [output.name for output in model.graph.output]
    pixels = np.random.default_rng(0).integers(0, 256, picture_shape(model), np.uint8)
    picture = normalise(pixels, tuple(mean), tuple(std))
    values = dict(zip(names, OnnxSession(exposed, optimise=False).run(picture), strict=True))
    values |= {tensor.name: numpy_helper.to_array(tensor) for tensor in exposed.graph.initializer}
    values[source] = picture[None]
    nodes = live_nodes(exposed, outputs)
    producers = {name: node for node in nodes for name in node.outputs}
    nodes = leading_to([_as_softmax(node, producers, values) or node for node in nodes], outputs)
    return Probe(exposed, nodes, source, outputs, pixels, values)


def with_every_output(model: onnx.ModelProto) -> tuple[onnx.ModelProto, list[str]]:
    """A copy whose outputs are all of its tensors, and their names."""
    exposed = onnx.inliner.inline_local_functions(model) if model.functions else copy.deepcopy(model)
    names = [name for node in exposed.graph.node for name in node.output if name]
    del exposed.graph.output[:]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return exposed, names


def live_nodes(model: onnx.ModelProto, outputs: Sequence[str]) -> list[Node]:
    varying, nodes = {graph_inputs(model)[0].name}, []
    for node in map(plain_node, model.graph.node):
        if node.type not in _SHAPE_OPS and varying.intersection(node.inputs):
            varying.update(node.outputs)
            nodes.append(node)
    if fixed := [name for name in outputs if name not in varying]:
        raise InputError(f"the network's output {fixed[0]} does not depend on its input; export it without that")
    return leading_to(nodes, outputs)


def leading_to(nodes: Sequence[Node], tensors: Iterable[str]) -> list[Node]:
    needed, found = set(tensors), []
    for node in reversed(nodes):
        if needed.intersection(node.outputs):
            needed.update(node.inputs)
            found.append(node)
    return found[::-1]


def plain_node(node: onnx.NodeProto) -> Node:
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    # A branch reads tensors from outside without listing them as the node's inputs.
    branches = [value for value in attributes.values() if isinstance(value, onnx.GraphProto)]
    inputs = [*node.input, *(name for branch in branches for inner in branch.node for name in plain_node(inner).inputs)]
    if node.op_type == "CastLike":
        del inputs[1:]  # It takes only a type from its second input.
    kind = node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"
    return Node(node.name or node.output[0], kind, inputs, list(node.output), attributes)


def _as_softmax(node: Node, producers: dict[str, Node], values: dict[str, NDArray[Any]]) -> Node | None:
    """Keras spells the softmax of a map out, as exp(x - max(x)) / sum(...)."""
    power = producers.get(node.inputs[0]) if node.type == "Div" else None
    if power is None or power.type != "Exp":
        return None
    lowered = producers.get(power.inputs[0])
    for name in [*(lowered.inputs[:1] if lowered and lowered.type == "Sub" else []), power.inputs[0]]:
        scores, result = values[name], values[node.outputs[0]]
        for axis in range(scores.ndim if scores.shape == result.shape else 0):
            if np.allclose(softmax(scores, axis), result, atol=1e-5):
                return Node(node.name, "Softmax", [name], node.outputs, {"axis": axis})
    return None
