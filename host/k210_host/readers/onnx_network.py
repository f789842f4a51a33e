"""An ONNX or TFLite file that takes one picture, perhaps of any size, and what its metadata says."""

from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto

from k210_host.base.arrays import Floats
from k210_host.base.errors import InputError
from k210_host.readers.onnx_file import (
    OnnxSession,
    final_nodes,
    graph_inputs,
    load_onnx,
    metadata,
    picture_shape,
    stated_normalisation,
)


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
        self._metadata = {entry.key: metadata(model, entry.key) for entry in model.metadata_props}
        self.mean, self.std = stated_normalisation(model)
        ending = final_nodes(model.graph)
        self.ends_in_sigmoid = ending[:1] == ["Sigmoid"]
        self.ends_in_softmax = ending[:1] == ["Softmax"] or ending in (["Gemm", "Softmax"], ["MatMul", "Softmax"])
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
        return self.run_all(chw)[0]

    def run_all(self, chw: Floats) -> list[Floats]:
        outputs = [np.asarray(output, np.float32) for output in self._session.run(chw.astype(self._type, copy=False))]
        return [output[0] if output.ndim > 1 else output for output in outputs]

    def metadata(self, key: str) -> Any:
        return self._metadata.get(key)
