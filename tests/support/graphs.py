"""Small ONNX networks with random weights, and pictures to calibrate them on."""

import numpy as np
import onnx
from onnx import helper, numpy_helper
from PIL import Image


class Graph:
    """Each method adds a node and returns its output's name. The picture is `x`."""

    def __init__(self, size=32, channels=3, opset=13, batch=1):
        self.rng = np.random.default_rng(0)
        self.input_shape = [batch, channels, size, size]
        self.opset, self.nodes, self.constants = opset, [], []

    def node(self, kind, *inputs, name=None, **attributes):
        name = name or f"{kind}{len(self.nodes)}"
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        self.nodes.append(helper.make_node(kind, names, [name], name=name, **attributes))
        return name

    def constant(self, value):
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def weights(self, *shape):
        return self.rng.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape)

    def conv(self, x, inputs, outputs, kernel=3, stride=1, group=1, **attributes):
        attributes = {"strides": [stride] * 2, "group": group} | attributes
        if "auto_pad" not in attributes:
            attributes.setdefault("pads", [kernel // 2] * 4)
        weights = self.weights(outputs, inputs // group, kernel, kernel)
        return self.node("Conv", x, weights, self.rng.normal(0, 0.1, outputs), **attributes)

    def unit(self, x, *geometry, **options):
        return self.node("Relu", self.conv(x, *geometry, **options))

    def batch_norm(self, x, channels):
        gain, variance = self.rng.uniform(0.5, 1.5, (2, channels))
        return self.node("BatchNormalization", x, gain, *self.rng.normal(0, 0.2, (2, channels)), variance)

    def head(self, x, channels, classes=3):
        features = self.node("Flatten", self.node("GlobalAveragePool", x))
        return self.node("Gemm", features, self.weights(classes, channels), np.zeros(classes), transB=1)

    def model(self, *outputs):
        picture = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, self.input_shape)
        results = [onnx.ValueInfoProto(name=output) for output in outputs]
        graph = helper.make_graph(self.nodes, "test", [picture], results, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=9)


def colour_network(**options):
    """Tells red, green and blue photos apart when given -1 to 1, and nearly always says red when given 0 or more."""
    graph = Graph(**options)
    weights = graph.weights(4, 3, 3, 3) / 100
    weights[:3, :, 1, 1] += np.eye(3)
    weights[3, :, 1, 1] += 1
    strengths = graph.node("Relu", graph.node("Conv", "x", weights, pads=[1] * 4, strides=[2, 2]))
    features = graph.node("Flatten", graph.node("GlobalAveragePool", strengths))
    head = np.column_stack([8 * np.eye(3), [20.0, 0, 0]])
    return graph.model(graph.node("Gemm", features, head, np.zeros(3), transB=1))


def pictures(count, size=32, channels=3, seed=0):
    """Smooth blotches of colour with some grain. `size` is a side, or the rows and columns."""
    size = tuple(np.resize(size, 2)[::-1])
    rng = np.random.default_rng(seed)
    coarse = rng.integers(0, 256, (count, 4, 4, 3), np.uint8)
    smooth = np.array([Image.fromarray(one).resize(size, Image.Resampling.BILINEAR) for one in coarse])
    grainy = (smooth + rng.normal(0, 12, smooth.shape)).clip(0, 255).astype(np.uint8)
    return list(np.ascontiguousarray(grainy.transpose(0, 3, 1, 2)[:, :channels]))
