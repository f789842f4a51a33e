"""Writes our ops as the plainest ONNX there is, so that none of nncase's traps can spring.

The file has its weights inside, a batch of one, every shape, no padding nodes and no normalisation.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from k210_host.kmodel.layout import Pool
from k210_tools.compile import ops
from k210_tools.compile.activations import LINEAR, Floats
from k210_tools.compile.build.geometry import KPU_POOLS
from k210_tools.compile.nncase.environment import NncaseError
from k210_tools.compile.ops import Conv, Op

Step = tuple[str, list[Floats], dict[str, Any]]
"""A node's type, its constant inputs and its attributes."""


def plain_onnx(order: list[Op]) -> bytes:
    """Its input is the picture's bytes less the border value."""
    tensors = {order[0]: "picture"}
    nodes: list[onnx.NodeProto] = []
    constants: list[onnx.TensorProto] = []
    for op in order[1:]:
        inputs = [tensors[source] for source in op.sources]
        for kind, values, attributes in _steps(op):
            names = [f"constant{len(constants) + index}" for index in range(len(values))]
            constants += map(numpy_helper.from_array, [np.asarray(value, np.float32) for value in values], names)
            nodes.append(helper.make_node(kind, [*inputs, *names], [f"tensor{len(nodes)}"], **attributes))
            inputs = list(nodes[-1].output)
        tensors[op] = inputs[0]
    ends = [
        helper.make_tensor_value_info(tensors[op], onnx.TensorProto.FLOAT, (1, *op.shape))
        for op in (order[0], order[-1])
    ]
    graph = helper.make_graph(nodes, "network", ends[:1], ends[1:], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    return onnx.shape_inference.infer_shapes(model).SerializeToString()


def _steps(op: Op) -> Iterator[Step]:
    if isinstance(op, Conv) and len(op.sources) == 1 and not op.activation.table:
        yield from _conv_steps(op)
    elif isinstance(op, ops.GlobalPool):
        yield "GlobalAveragePool", [], {}
    elif not isinstance(op, ops.Quantize | ops.Dequantize):
        raise NncaseError(f"{op.name}: what nncase makes of this is not repacked")


def _conv_steps(op: Conv) -> Iterator[Step]:
    weights, bias, source = op.weights, op.bias, op.sources[0]
    if isinstance(source, ops.Picture):
        weights = weights * (source.gain.reshape(-1, 1, 1, 1) if op.depthwise else source.gain[:, None, None])
        shift = source.border - source.zero
        bias = bias + (weights.sum((1, 2, 3)) * shift if op.depthwise else weights.sum((2, 3)) @ shift)
    geometry = {"kernel_shape": [op.kernel] * 2, "pads": [op.kernel // 2] * 4, "strides": [op.pick.stride] * 2}
    yield "Conv", [weights, bias], geometry | {"group": len(weights) if op.depthwise else 1}
    if op.activation.cap < math.inf:
        yield "Clip", [np.array(0), np.array(op.activation.cap)], {}
    elif op.activation != LINEAR:
        yield ("LeakyRelu", [], {"alpha": op.activation.slope}) if op.activation.slope else ("Relu", [], {})
    for (kind, side, stride), pool in KPU_POOLS.items():
        if pool == op.pool:
            end_pad = int(pool == Pool.MAX_2_STRIDE_1)
            yield kind, [], {"kernel_shape": [side] * 2, "strides": [stride] * 2, "pads": [0, 0, end_pad, end_pad]}
