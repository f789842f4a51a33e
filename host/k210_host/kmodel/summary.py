"""What the rest of the project needs to know about a kmodel, without running it."""

import math
from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct

from k210_host.base.errors import InputError
from k210_host.base.limits import MAX_KMODEL_BYTES
from k210_host.kmodel.convolution import Convolution
from k210_host.kmodel.layer import Span
from k210_host.kmodel.layout import Shape
from k210_host.kmodel.v3 import layers
from k210_host.kmodel.v3.container import read_header, read_model
from k210_host.kmodel.v4 import graph as v4
from k210_host.kmodel.v4.operations import MAIN, Operation, Tensor
from k210_host.kmodel.versions import MAX_LAYERS, MAX_OUTPUTS, identify

__all__ = ["Summary", "identify", "stored_length", "summarise"]

Grid = tuple[int, int]
_VECTOR = (1, 1)


class Summary(Struct, frozen=True):
    version: int
    input_shape: Shape | None
    """None for a V3 model that takes a vector of floats."""
    takes_image: bool
    output_sizes: tuple[int, ...]
    """The number of values in each output."""
    output_shape: Shape | None
    """That of output 0."""
    float_output: bool
    ends_in_softmax: bool
    file_bytes: int
    heap_bytes: int
    """What the loaded model holds: the file and its main buffer."""
    output_shapes: tuple[Shape, ...] = ()
    """Channels, rows and columns, or (n, 1, 1) for a vector. No file stores them: they follow from the layers."""
    ends_in_sigmoid: bool = False
    has_sigmoid_map: bool = False
    run_yolo2_shape: Shape | None = None
    """What run_yolo2 takes a V3 model's output to be: the map of the last convolution."""
    dense_bytes: int = 0
    """The weights and biases of the largest V3 dense layer, which CanMV copies on every run."""
    has_quantised_flatten: bool = False


def summarise(data: bytes) -> Summary:
    return _summarise_v4(data) if identify(data) == 4 else _summarise_v3(data)


def stored_length(read: Callable[[int, int], bytes]) -> int | None:
    """The length of the V3 or V4 model that `read(offset, count)` reaches, or None if there is none."""
    head = read(0, v4.HEADER_BYTES)
    try:
        if identify(head) == 3:
            outputs, layers = (int.from_bytes(head[at : at + 4], "little") for at in (24, 12))
            length = read_header(read(0, 28 + 8 * min(outputs + layers, MAX_OUTPUTS + MAX_LAYERS))).bodies[-1].end
        else:
            counts = v4.read_counts(head)
            if counts.bodies_at > MAX_KMODEL_BYTES:
                return None
            nodes = v4.read_nodes(read(counts.nodes_at, 8 * counts.nodes), counts)
            length = counts.bodies_at + sum(size for _, size in nodes)
    except InputError:
        return None
    return length if length <= MAX_KMODEL_BYTES else None


def _summarise_v3(data: bytes) -> Summary:
    model = read_model(data)
    first, last = model.layers[0], model.producer(model.outputs[0])
    input_shape = first.kpu_source.shape if isinstance(first, Convolution) else None
    grids = _Grids()
    for layer in model.layers:
        for span in layer.writes:
            grids.note(span, _v3_grid(layer) or grids.shared_by(layer.reads))
    shapes = tuple(grids.shape(span, span.size // model.producer(span).OUT_BYTES) for span in model.outputs)
    dense = [layer for layer in model.layers if isinstance(layer, layers.FullyConnected)]
    return Summary(
        version=3,
        input_shape=input_shape,
        takes_image=input_shape is not None and input_shape[0] in (1, 3),
        output_sizes=tuple(map(math.prod, shapes)),
        output_shape=shapes[0],
        float_output=last.OUT_BYTES == 4,
        ends_in_softmax=isinstance(last, layers.Softmax) or _adds_up_shares(model.layers, last),
        file_bytes=len(data),
        heap_bytes=model.heap_bytes(len(data)),
        output_shapes=shapes,
        ends_in_sigmoid=isinstance(last, layers.Logistic) and shapes[0][1:] == _VECTOR,
        has_sigmoid_map=any(
            isinstance(model.producer(span), layers.Logistic) and shape[1:] != _VECTOR
            for span, shape in zip(model.outputs, shapes, strict=True)
        ),
        run_yolo2_shape=model.convolutions[-1].kpu_target.shape if model.convolutions else None,
        dense_bytes=max((len(layer.table) for layer in dense), default=0),
        has_quantised_flatten=any(isinstance(layer, layers.QuantisedFlatten) for layer in model.layers),
    )


def _adds_up_shares(every: Sequence[layers.Layer], last: layers.Layer) -> bool:
    """Whether a dense layer only sums a softmax's shares, each into one class at most. Those are probabilities too."""
    before = every[every.index(last) - 1]
    if not (isinstance(last, layers.FullyConnected) and isinstance(before, layers.Softmax)):
        return False
    weights, biases = last.weights_and_biases()
    return bool(before.writes == last.reads and not biases.any() and weights.min() >= 0 and weights.sum(0).max() <= 1)


class _Grids:
    """The rows and columns of what each part of the main buffer holds."""

    def __init__(self) -> None:
        self._written: list[tuple[Span, Grid]] = []

    def note(self, span: Span, grid: Grid) -> None:
        self._written.append((span, grid))

    def shared_by(self, spans: Iterable[Span]) -> Grid:
        found = {
            next((grid for written, grid in reversed(self._written) if written.start <= start < written.end), _VECTOR)
            for start, _ in spans
        }
        return found.pop() if len(found) == 1 else _VECTOR

    def shape(self, span: Span, values: int) -> Shape:
        rows, columns = self.shared_by([span])
        is_map = values % (rows * columns) == 0 and values > max(rows, columns)
        return (values // (rows * columns), rows, columns) if is_map else (values, 1, 1)


def _v3_grid(layer: layers.Layer) -> Grid | None:
    """None for a layer that keeps the grid of what it reads."""
    match layer:
        case Convolution():
            return layer.kpu_target.height, layer.kpu_target.width
        case layers.WindowPool() | layers.Resize():
            return layer.out_height, layer.out_width
        case layers.Flatten() | layers.FullyConnected() | layers.Softmax():
            return _VECTOR
        case layers.GlobalAveragePool() | layers.RemovePadding():
            return _VECTOR
    return None


def _summarise_v4(data: bytes) -> Summary:
    graph = v4.read_graph(data)
    grids = _Grids()
    for operation in graph.operations:
        if target := operation.target:
            read = [_span(source) for source in operation.sources if source.memory == MAIN]
            grid = (target.shape[2], target.shape[3]) if len(target.shape) == 4 else grids.shared_by(read)
            grids.note(_span(target), grid)
    shapes = tuple(grids.shape(_span(output), output.values) for output in graph.outputs)
    _, channels, height, width = graph.input.shape
    ending, is_vector = _v4_ending(graph.operations), shapes[0][1:] == _VECTOR
    return Summary(
        version=4,
        input_shape=(channels, height, width),
        takes_image=graph.input.is_bytes and channels in (1, 3),
        output_sizes=tuple(output.values for output in graph.outputs),
        output_shape=shapes[0],
        float_output=not graph.outputs[0].is_bytes,
        ends_in_softmax=is_vector and ending == "softmax",
        file_bytes=len(data),
        heap_bytes=len(data) + graph.main_bytes,
        output_shapes=shapes,
        ends_in_sigmoid=is_vector and ending == "sigmoid",
        has_sigmoid_map=ending == "sigmoid" and all(shape[1:] != _VECTOR for shape in shapes),
    )


def _span(tensor: Tensor) -> Span:
    return Span(tensor.start, tensor.size)


def _v4_ending(operations: Sequence[Operation]) -> str:
    """nncase 0.2 spells softmax and sigmoid out, and may fold the steps of one into a program or a table."""
    steps = [
        step
        for operation in operations
        if operation.name not in ("copy", "quantize", "dequantize", "transpose")
        for step in operation.options.get("steps", [operation.options.get("variant", operation.name)])
        if isinstance(step, str) and step not in ("input", "return")
    ]
    if steps[-1:] == ["softmax"] or steps[-2:] == ["sum", "divide"]:
        return "softmax"
    last = operations[-1].options
    spans_0_to_1 = last.get("zero") == 0 and last["scale"] >= 254
    is_sigmoid = steps[-3:] == ["exp", "add", "divide"] or (steps[-1:] == ["table lookup"] and spans_0_to_1)
    return "sigmoid" if is_sigmoid else ""
