"""One run of the ONNX graph, which gives every shape, every constant, and values to check our rewrites against."""

import copy
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx.inliner
from numpy.typing import NDArray

from k210_host.base.errors import InputError
from k210_host.inference.onnx_file import OnnxSession, graph_inputs, picture_shape
from k210_host.kmodel.layout import Bytes
from k210_host.vision.preprocess import normalise

_LARGEST_PROBE_PIXELS = 1 << 20
_SHAPE_OPS = ("Shape", "Size")


class Node(NamedTuple):
    name: str
    type: str
    inputs: list[str]
    output: str
    other_outputs: list[str]
    attributes: dict[str, Any]


class Probe(NamedTuple):
    nodes: list[Node]
    """Only those that depend on the picture and lead to the output."""
    input: str
    output: str
    pixels: Bytes
    values: dict[str, NDArray[Any]]


def probe_graph(model: onnx.ModelProto, mean: Sequence[float], std: Sequence[float]) -> Probe:
    shape = picture_shape(model)
    if math.prod(shape[1:]) > _LARGEST_PROBE_PIXELS:
        raise InputError(f"a {shape[2]}x{shape[1]} input is far over the KPU's 512x256; export it at 224x224")
    if len(model.graph.output) > 1:
        listed = ", ".join(output.name for output in model.graph.output)
        raise InputError(f"the network has several outputs ({listed}) and the firmware reads one; export only that")
    exposed, names = with_every_output(model)
    source, output = graph_inputs(model)[0].name, model.graph.output[0].name
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    picture = normalise(pixels, tuple(mean), tuple(std))
    values = dict(zip(names, OnnxSession(exposed, optimise=False).run(picture), strict=True))
    values |= {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in exposed.graph.initializer}
    values[source] = picture[None]
    return Probe(_live_nodes(exposed.graph, source, output), source, output, pixels, values)


def with_every_output(model: onnx.ModelProto) -> tuple[onnx.ModelProto, list[str]]:
    """A copy whose outputs are all of its tensors, and their names."""
    exposed = onnx.inliner.inline_local_functions(model) if model.functions else copy.deepcopy(model)
    names = [name for node in exposed.graph.node for name in node.output if name]
    del exposed.graph.output[:]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return exposed, names


def _live_nodes(graph: onnx.GraphProto, source: str, output: str) -> list[Node]:
    varying, nodes = {source}, []
    for proto in graph.node:
        node = _plain(proto)
        if node.type not in _SHAPE_OPS and varying.intersection(node.inputs):
            varying.update(proto.output)
            nodes.append(node)
    if output not in varying:
        raise InputError("the network's output does not depend on its input")
    needed, live = {output}, []
    for node in reversed(nodes):
        if needed.intersection([node.output, *node.other_outputs]):
            needed.update(node.inputs)
            live.append(node)
    return live[::-1]


def _plain(node: onnx.NodeProto) -> Node:
    attributes = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
    # A branch reads tensors from outside without listing them as the node's inputs.
    branches = [value for value in attributes.values() if isinstance(value, onnx.GraphProto)]
    inputs = [*node.input, *(name for branch in branches for inner in branch.node for name in _plain(inner).inputs)]
    if node.op_type == "CastLike":
        del inputs[1:]  # It takes only a type from its second input.
    kind = node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"
    return Node(node.name or node.output[0], kind, inputs, node.output[0], list(node.output[1:]), attributes)
