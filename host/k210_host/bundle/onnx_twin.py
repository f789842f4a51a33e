"""Takes in the ONNX file that a wrapped kmodel was compiled from."""

import math
from pathlib import Path

import onnx

from k210_host.bundle.manifest import Manifest
from k210_host.errors import InputError


def read_onnx_twin(path: Path, manifest: Manifest) -> bytes:
    """As one self-contained file, for a copy that left its external weights behind would compute nothing."""
    try:
        model = onnx.load(path, format="protobuf")
        onnx.checker.check_model(model)
    except Exception as error:  # onnx and protobuf share no base class for their errors.
        raise InputError(f"{path} is not a usable ONNX file: {error}") from error
    sides = [dim.dim_value for output in model.graph.output[:1] for dim in output.type.tensor_type.shape.dim[1:]]
    if sides and all(sides) and math.prod(sides) != math.prod(manifest.output.shape):
        raise InputError(
            f"{path} gives {math.prod(sides)} values and the kmodel {math.prod(manifest.output.shape)}; "
            "they are not the same network"
        )
    return bytes(model.SerializeToString())
