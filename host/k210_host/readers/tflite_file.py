"""The tensors and operators of a TFLite file, with quantised weights turned back into floats."""

from typing import Any, NamedTuple

import numpy as np
import tflite
from numpy.typing import NDArray


def _names(enumeration: type) -> dict[int, str]:
    return {value: name for name, value in vars(enumeration).items() if not name.startswith("_")}


_OPERATORS, _OPTIONS, _TYPES = map(_names, (tflite.BuiltinOperator, tflite.BuiltinOptions, tflite.TensorType))


class Tensor(NamedTuple):
    name: str
    shape: tuple[int, ...]
    """A side that is only known at run time is stored as 1."""
    type: str
    values: NDArray[Any] | None
    """A constant's. They are float32, or int64 where they count something."""
    span: tuple[float, float] | None
    """The lowest and highest value that a quantised tensor can hold."""


class Operator(NamedTuple):
    kind: str
    inputs: list[int]
    """An input that is left out is -1."""
    outputs: list[int]
    options: Any
    """The schema's table for this kind of operator, or None."""


class TfliteGraph(NamedTuple):
    tensors: list[Tensor]
    operators: list[Operator]
    inputs: list[int]
    outputs: list[int]


def read_tflite(data: bytes) -> TfliteGraph:
    model = tflite.Model.GetRootAs(data)
    if not model.SubgraphsLength():
        raise ValueError("it holds no network")
    graph = model.Subgraphs(0)
    return TfliteGraph(
        [_tensor(model, graph.Tensors(index), index, data) for index in range(graph.TensorsLength())],
        [_operator(model, graph.Operators(index)) for index in range(graph.OperatorsLength())],
        whole_numbers(graph.InputsAsNumpy()),
        whole_numbers(graph.OutputsAsNumpy()),
    )


def whole_numbers(vector: NDArray[Any] | int) -> list[int]:
    """The schema's reader gives 0 for a list that is absent."""
    return [] if isinstance(vector, int) else vector.tolist()


def _operator(model: Any, operator: Any) -> Operator:
    code, table, options = model.OperatorCodes(operator.OpcodeIndex()), operator.BuiltinOptions(), None
    kind = (code.CustomCode() or b"").decode() or _OPERATORS.get(code.BuiltinCode(), f"number {code.BuiltinCode()}")
    if table and (reader := getattr(tflite, _OPTIONS.get(operator.BuiltinOptionsType(), ""), None)):
        options = reader()
        options.Init(table.Bytes, table.Pos)
    return Operator(kind, whole_numbers(operator.InputsAsNumpy()), whole_numbers(operator.OutputsAsNumpy()), options)


def _tensor(model: Any, tensor: Any, index: int, data: bytes) -> Tensor:
    # Converters join the names of every layer that was fused into a tensor, and may repeat a name.
    name = f"{(tensor.Name() or b'').decode(errors='replace').split(';')[0]}:{index}"
    shape, kind = tuple(whole_numbers(tensor.ShapeAsNumpy())), _TYPES[tensor.Type()].lower()
    buffer, quantisation = model.Buffers(tensor.Buffer()), tensor.Quantization()
    stored = buffer.DataAsNumpy() if buffer.DataLength() else data[buffer.Offset() : buffer.Offset() + buffer.Size()]
    if tensor.Sparsity():
        raise ValueError("its weights are sparse; convert it without EXPERIMENTAL_SPARSITY")
    values = np.frombuffer(stored, kind).reshape(shape) if len(stored) else None
    if "int" not in kind or not quantisation or not quantisation.ScaleLength():
        return Tensor(name, shape, kind, None if values is None else values.astype(plain_type(kind)), None)
    scale = quantisation.ScaleAsNumpy().astype(np.float64)
    zero = np.resize(quantisation.ZeroPointAsNumpy(), len(scale))
    if values is None:
        low, high = (float(scale[0] * (end - int(zero[0]))) for end in (np.iinfo(kind).min, np.iinfo(kind).max))
        return Tensor(name, shape, kind, None, (low, high))
    # Some converters give a bias its weights' axis.
    axis = min(quantisation.QuantizedDimension(), len(shape) - 1)
    along = [-1 if other == axis else 1 for other in range(len(shape))]
    return Tensor(name, shape, kind, np.asarray((values - zero.reshape(along)) * scale.reshape(along), "f4"), None)


def plain_type(kind: str) -> type:
    return np.float32 if "float" in kind else np.bool_ if kind == "bool" else np.int64
