"""Opening ONNX and TFLite files, and running them. Import this only on meeting one: it needs the compile extra."""

import ast
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnx.external_data_helper import ExternalDataInfo, load_external_data_for_model, uses_external_data

from k210_host.base.errors import InputError
from k210_host.base.files import read_bytes
from k210_host.base.limits import MAX_ONNX_BYTES
from k210_host.kmodel.versions import identify
from k210_host.readers.source_files import is_source_model, is_tflite
from k210_host.readers.tflite_file import read_tflite
from k210_host.readers.tflite_onnx import RANGE_KEY, TO_CHANNELS_FIRST, TO_CHANNELS_LAST, as_onnx

_SETS_LAYOUT = ("Transpose", "Reshape", "Conv", "MaxPool", "AveragePool", "Unsqueeze", "Expand")
_KEEPS_VALUES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Cast", "Transpose")
_LARGEST_SETTING = 64
"""A constant of more values than this is no shape, axis or scale."""


@contextmanager
def _refusing(cause: str) -> Iterator[None]:
    # Protobuf, onnx and onnxruntime raise many types that share no base but Exception.
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{cause}: {str(error).strip()}") from error


def load_onnx(path: Path) -> onnx.ModelProto:
    """An ONNX or TFLite file as one ONNX model, with its weights inside and a batch of one.

    Its picture and the maps that it gives are channels first, and it ends in no logarithm.
    """
    is_source_model(path)
    data = read_bytes(path, MAX_ONNX_BYTES)
    if identify(data):
        raise InputError(f"{path} is a kmodel, which is compiled already; `host bundle` makes a bundle of it")
    model = _from_tflite(data, path) if is_tflite(data) else _from_onnx(data, path)
    _drop_final_log(model.graph)
    put_channels_first(model)
    return model


def metadata(model: onnx.ModelProto, key: str) -> Any:
    """A value as Ultralytics stores it: a Python literal, or else plain text. None if it is absent."""
    text = next((entry.value for entry in model.metadata_props if entry.key == key), None)
    try:
        return text and ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text


def stated_normalisation(model: onnx.ModelProto) -> tuple[tuple[float], tuple[float]]:
    """The mean and std that a quantised TFLite file implies, and otherwise 0 and 1."""
    match metadata(model, RANGE_KEY):
        case (float(black), float(white)) if black < white:
            return (0 - black / (white - black),), (1 / (white - black),)
    return (0.0,), (1.0,)


def _from_tflite(data: bytes, path: Path) -> onnx.ModelProto:
    with _refusing(f"{path} is a TFLite file that is damaged or cannot be read"):
        return as_onnx(read_tflite(data))


def _from_onnx(data: bytes, path: Path) -> onnx.ModelProto:
    with _refusing(f"{path} is not an ONNX file or a TFLite file"):
        model = onnx.load_from_string(data)
    if not (model.graph.node and model.graph.output and graph_inputs(model)):
        raise InputError(f"{path} is not an ONNX file with a network in it")
    # Protobuf gives bytes for text that is not UTF-8.
    if not all(isinstance(name, str) for node in model.graph.node for name in (node.name, *node.output)):
        raise InputError(f"{path} is damaged: a name in it is not text; export it again")
    if not all(node.output for node in model.graph.node):
        raise InputError(f"{path} is damaged: a layer in it has no output; export it again")
    with _refusing(f"{path} keeps its weights in another file, which must lie beside it"):
        _refuse_large_weights(model, path)
        load_external_data_for_model(model, str(path.parent))
    with _refusing(f"{path} has damaged weights"):
        for tensor in model.graph.initializer:
            numpy_helper.to_array(tensor)
    batch = graph_inputs(model)[0].type.tensor_type.shape.dim[:1]
    if batch and batch[0].dim_value > 1:
        with _refusing(f"{path} has a fixed batch that cannot be cut to one"):
            _cut_batch(model, batch[0].dim_value)
    return model


def _refuse_large_weights(model: onnx.ModelProto, path: Path) -> None:
    names = {ExternalDataInfo(tensor).location for tensor in model.graph.initializer if uses_external_data(tensor)}
    if sum((path.parent / name).stat().st_size for name in names) > MAX_ONNX_BYTES:
        raise InputError(f"the weights of {path} are over the limit of {MAX_ONNX_BYTES:,} bytes for an ONNX file")


def final_nodes(graph: onnx.GraphProto) -> list[str]:
    """The types of the last two nodes that change the first output's values, the last one first."""
    producers = {name: node for node in graph.node for name in node.output}
    kinds, node = [], producers.get(graph.output[0].name)
    for _ in producers:
        if node is None or not node.input:
            break
        kinds.append(node.op_type)
        node = producers.get(node.input[0])
    return [kind for kind in kinds if kind not in _KEEPS_VALUES][:2]


def _drop_final_log(graph: onnx.GraphProto) -> None:
    """A network trained with NLLLoss gives the log of its probabilities, and the board has no logarithm."""
    kinds = {name: node.op_type for node in graph.node for name in node.output}
    for node in graph.node:
        if graph.output[0].name not in node.output:
            continue
        if node.op_type == "LogSoftmax":
            node.op_type = "Softmax"
        elif node.op_type == "Log" and [kinds.get(name) for name in node.input] == ["Softmax"]:
            node.op_type = "Identity"


def put_channels_first(model: onnx.ModelProto) -> None:
    graph = model.graph
    producers = {name: node for node in graph.node for name in node.output}
    for output in graph.output:
        if _is_channels_last(output.name, producers):
            turned = f"{output.name}/channels_first"
            graph.node.append(helper.make_node("Transpose", [output.name], [turned], perm=TO_CHANNELS_FIRST))
            output.CopyFrom(onnx.ValueInfoProto(name=turned))
    picture = graph_inputs(model)[0]
    sides = [dim.dim_value for dim in picture.type.tensor_type.shape.dim]
    if len(sides) == 3 and min(sides[1:]) > 3:
        # A grey picture with no axis for its channel, as Keras has MNIST.
        stacked, shape = f"{picture.name}/channels_first", [1, 1, *sides[1:]]
        graph.initializer.append(numpy_helper.from_array(np.array([1, *sides[1:]], np.int64), f"{stacked}/shape"))
        graph.node.insert(0, helper.make_node("Reshape", [stacked, f"{stacked}/shape"], [picture.name]))
        picture.CopyFrom(helper.make_tensor_value_info(stacked, picture.type.tensor_type.elem_type, shape))
    elif len(sides) == 4 and sides[3] in (1, 3) and sides[1] not in (1, 3):
        turned, shape = f"{picture.name}/channels_first", [1, sides[3], sides[1] or None, sides[2] or None]
        graph.node.insert(0, helper.make_node("Transpose", [turned], [picture.name], perm=TO_CHANNELS_LAST))
        picture.CopyFrom(helper.make_tensor_value_info(turned, picture.type.tensor_type.elem_type, shape))


def _is_channels_last(tensor: str, producers: dict[str, onnx.NodeProto]) -> bool:
    """Whether the last thing to set the tensor's layout was a transpose from channels first."""
    for _ in producers:
        node = producers.get(tensor)
        if node is None or node.op_type in ("Squeeze", "Flatten", "Gather", "Gemm") or _drops_axes(node):
            break
        if node.op_type in _SETS_LAYOUT:
            return any(given.name == "perm" and list(given.ints) == TO_CHANNELS_LAST for given in node.attribute)
        tensor = next((name for name in node.input if name in producers and producers[name].input), "")
    return False


def _drops_axes(node: onnx.NodeProto) -> bool:
    return any(given.name == "keepdims" and not given.i for given in node.attribute)


def _cut_batch(model: onnx.ModelProto, batch: int) -> None:
    graph = model.graph
    del graph.value_info[:]
    for value in (graph_inputs(model)[0], *graph.output):
        for dim in value.type.tensor_type.shape.dim[:1]:
            dim.dim_value = 1
    # Exporters write a fixed batch into the target of each Reshape.
    constants = {tensor.name: tensor for tensor in graph.initializer}
    constants |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    for name in {node.input[1] for node in graph.node if node.op_type == "Reshape"} & constants.keys():
        sides = numpy_helper.to_array(constants[name]).copy()
        if sides[0] == batch:
            sides[0] = 1
            constants[name].CopyFrom(numpy_helper.from_array(sides, name))


def graph_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """Old exporters list the weights among the inputs."""
    weights = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in weights]


def picture_shape(model: onnx.ModelProto) -> tuple[int, int, int]:
    """Channels, rows and columns of the model's one input."""
    inputs = graph_inputs(model)
    tensor = inputs[0].type.tensor_type
    dims = [dim.dim_value for dim in tensor.shape.dim]
    if len(inputs) > 1:
        raise InputError(f"the network has {len(inputs)} inputs; export it with the picture as its only one")
    if len(dims) == 4 and dims[1] in (1, 3) and min(dims[2:]) < 1:
        raise InputError("the network's height and width are not fixed; export it at one size, such as 224x224")
    if len(dims) != 4 or dims[1] not in (1, 3):
        given = ", ".join(str(dim.dim_value or dim.dim_param or "?") for dim in tensor.shape.dim)
        raise InputError(f"the network's input is [{given}]; export it as [batch, 3 or 1, height, width] at one size")
    if tensor.elem_type != onnx.TensorProto.FLOAT:
        raise InputError("the network's input is not float32; export the float model")
    return dims[1], dims[2], dims[3]


def tensor_shapes(model: onnx.ModelProto) -> dict[str, list[int]]:
    """The shape of each node's result, worked out without running anything. A side that is not known counts as 1."""
    light = [tensor for tensor in model.graph.initializer if math.prod(tensor.dims) <= _LARGEST_SETTING]
    weights = [
        helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        for tensor in model.graph.initializer
        if math.prod(tensor.dims) > _LARGEST_SETTING
    ]
    graph = helper.make_graph(model.graph.node, "shapes", [*graph_inputs(model), *weights], [], light)
    for dim in graph.input[0].type.tensor_type.shape.dim[:1]:
        dim.dim_value = 1
    bare = helper.make_model(graph, opset_imports=model.opset_import, functions=model.functions)
    with _refusing("the network's nodes do not fit together"):
        inferred = onnx.shape_inference.infer_shapes(bare, data_prop=True).graph.value_info
    return {value.name: [max(dim.dim_value, 1) for dim in value.type.tensor_type.shape.dim] for value in inferred}


class OnnxSession:
    """onnxruntime on one thread, so that results do not depend on the core count. Threads can share a session."""

    def __init__(self, model: onnx.ModelProto, *, optimise: bool = True) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        if not optimise:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._input_name = graph_inputs(model)[0].name
        with _refusing("onnxruntime cannot load the network"):
            # Its fallback would print to standard output, and try the same provider again.
            self._session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False
            )

    def run(self, picture: NDArray[Any]) -> list[NDArray[Any]]:
        """float32 [C,H,W] to each output, with its batch axis."""
        return self.run_on(picture[None])

    def run_on(self, tensor: NDArray[Any]) -> list[NDArray[Any]]:
        with _refusing("onnxruntime cannot run the network on one picture"):
            return self._session.run(None, {self._input_name: tensor})
