"""Opening ONNX files and running them. Import this only on meeting one: it needs the compile extra."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import numpy_helper
from onnx.external_data_helper import load_external_data_for_model

from k210_host.errors import InputError
from k210_host.files import read_bytes
from k210_host.limits import MAX_ONNX_BYTES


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
    """The whole model, with weights from any external file brought inside and a fixed batch cut to one."""
    with _refusing(f"{path} is not an ONNX file"):
        model = onnx.load_from_string(read_bytes(path, MAX_ONNX_BYTES))
    if not (model.graph.node and model.graph.output and graph_inputs(model)):
        raise InputError(f"{path} is not an ONNX file with a network in it")
    with _refusing(f"{path} keeps its weights in another file, which must lie beside it"):
        load_external_data_for_model(model, str(path.parent))
    batch = graph_inputs(model)[0].type.tensor_type.shape.dim[:1]
    if batch and batch[0].dim_value > 1:
        with _refusing(f"{path} has a fixed batch that cannot be cut to one"):
            _cut_batch(model, batch[0].dim_value)
    return model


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
    if len(dims) == 4 and dims[3] in (1, 3) and dims[1] not in (1, 3):
        raise InputError("the network takes its picture as NHWC; export it as NCHW (tf2onnx: --inputs-as-nchw)")
    if len(dims) != 4 or dims[1] not in (1, 3) or min(dims[2:]) < 1:
        given = ", ".join(str(dim.dim_value or dim.dim_param or "?") for dim in tensor.shape.dim)
        raise InputError(f"the network's input is [{given}]; export it as [batch, 3 or 1, height, width] at one size")
    if tensor.elem_type != onnx.TensorProto.FLOAT:
        raise InputError("the network's input is not float32; export the float model")
    return dims[1], dims[2], dims[3]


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
            self._session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])

    def run(self, picture: NDArray[Any]) -> list[NDArray[Any]]:
        """float32 [C,H,W] to each output, with its batch axis."""
        with _refusing("onnxruntime cannot run the network on one picture"):
            return self._session.run(None, {self._input_name: picture[None]})
