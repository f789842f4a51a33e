"""From PyTorch to one ONNX file that gives the same numbers."""

import copy
import io
import warnings

import numpy as np
import onnx
import torch
from torch import nn

from k210_host.base.errors import HostError
from k210_host.readers.onnx_file import OnnxSession
from k210_tools.train.task import Task

OPSET = 17
TOLERANCE = 1e-4
# Outputs such as boxes in pixels are too large for float32 to hold to the tolerance, so there it is relative.
LARGEST_PLAIN_OUTPUT = 32.0
ROUNDING_MARGIN = 10


def export_onnx(task: Task, network: nn.Module) -> onnx.ModelProto:
    model = as_onnx(task.exported(network), *task.model_size)
    onnx.helper.set_model_props(model, task.onnx_metadata())
    return model


def as_onnx(network: nn.Module, width: int, height: int) -> onnx.ModelProto:
    exported, file = network.eval(), io.BytesIO()
    with warnings.catch_warnings():
        # The tracing exporter is deprecated, but it is far quicker than its successor and needs no other package.
        warnings.simplefilter("ignore")
        example = (torch.zeros(1, 3, height, width),)
        names = {"input_names": ["images"], "output_names": ["output0"]}
        torch.onnx.export(exported, example, file, dynamo=False, opset_version=OPSET, **names)  # type: ignore[arg-type]
    return onnx.shape_inference.infer_shapes(onnx.load_from_string(file.getvalue()))


def checked_difference(task: Task, network: nn.Module, model: onnx.ModelProto, pictures: list[np.ndarray]) -> float:
    """The largest difference between PyTorch and onnxruntime on uint8 [C,H,W] pictures."""
    expected = np.stack(list(task.outputs(network, pictures)))
    session = OnnxSession(model)
    inputs = task.inputs(np.stack(pictures).transpose(0, 2, 3, 1)).contiguous().numpy()
    found = np.concatenate([session.run(one)[0] for one in inputs])
    difference = float(np.abs(found - expected).max())
    allowed = TOLERANCE * max(1.0, np.abs(expected).max() / LARGEST_PLAIN_OUTPUT)
    if difference > allowed:
        allowed = max(allowed, ROUNDING_MARGIN * _own_rounding_error(task.exported(network), inputs, expected))
    if not difference <= allowed:
        raise HostError(f"the ONNX export differs from PyTorch by {difference:.2g}, more than {allowed:.2g}")
    return difference


def _own_rounding_error(network: nn.Module, inputs: np.ndarray, outputs: np.ndarray) -> float:
    """How far PyTorch's float32 is from its float64. A deep, barely trained network magnifies rounding a lot."""
    exact = copy.deepcopy(network).cpu().double().eval()
    with torch.no_grad():
        return max(
            float(np.abs(exact(torch.from_numpy(one[None]).double())[0].numpy() - output).max())
            for one, output in zip(inputs, outputs, strict=True)
        )
