"""An ONNX file that takes one picture, perhaps of any size, and what its metadata says."""

import ast
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto

from k210_host.base.arrays import Floats
from k210_host.base.errors import InputError
from k210_host.inference.onnx_file import OnnxSession, graph_inputs, load_onnx, picture_shape


class OnnxNetwork:
    channels: int
    height: int
    width: int
    """A side that the graph leaves free is 0."""

    def __init__(self, path: Path) -> None:
        self.path = path
        model = load_onnx(path)
        tensor = graph_inputs(model)[0].type.tensor_type
        sides = [max(dim.dim_value, 0) for dim in tensor.shape.dim[1:]]
        self._type = np.float16 if tensor.elem_type == TensorProto.FLOAT16 else np.float32
        self._metadata = {entry.key: entry.value for entry in model.metadata_props}
        try:
            # picture_shape explains any input that is not a picture.
            self.channels, self.height, self.width = (
                sides if len(sides) == 3 and sides[0] in (1, 3) else picture_shape(model)
            )
            self._session = OnnxSession(model)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error

    def run(self, chw: Floats) -> Floats:
        """The first output, without its batch axis."""
        output = np.asarray(self._session.run(chw.astype(self._type, copy=False))[0], np.float32)
        return output[0] if output.ndim > 1 else output

    def metadata(self, key: str) -> Any:
        """A value as Ultralytics stores it: a Python literal, or else plain text. None if it is absent."""
        text = self._metadata.get(key)
        try:
            return text and ast.literal_eval(text)
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return text
