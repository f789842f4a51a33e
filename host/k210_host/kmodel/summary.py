"""What the rest of the project needs to know about a kmodel, without running it."""

from collections.abc import Callable

from msgspec import Struct

from k210_host.base.errors import InputError
from k210_host.base.limits import MAX_KMODEL_BYTES
from k210_host.kmodel import v4
from k210_host.kmodel.container import Model, read_header, read_model
from k210_host.kmodel.convolution import Convolution
from k210_host.kmodel.layers import Flatten, FullyConnected, Softmax
from k210_host.kmodel.layout import Shape
from k210_host.kmodel.versions import MAX_LAYERS, MAX_OUTPUTS, identify

__all__ = ["Summary", "identify", "stored_length", "summarise"]


class Summary(Struct, frozen=True):
    version: int
    input_shape: Shape | None
    """None for a V3 model that takes a vector of floats."""
    takes_image: bool
    output_sizes: tuple[int, ...]
    """The number of values in each output."""
    output_shape: Shape | None
    """Output 0 as run_yolo2 sees it, or (n, 1, 1) for a vector. V4 stores no output shapes."""
    float_output: bool
    ends_in_softmax: bool
    file_bytes: int
    heap_bytes: int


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
            length = counts.bodies_at + sum(node.body_bytes for node in nodes)
    except InputError:
        return None
    return length if length <= MAX_KMODEL_BYTES else None


def _summarise_v3(data: bytes) -> Summary:
    model = read_model(data)
    first, last = model.layers[0], model.producer(model.outputs[0])
    input_shape = first.kpu_source.shape if isinstance(first, Convolution) else None
    sizes = tuple(output.size // model.producer(output).OUT_BYTES for output in model.outputs)
    return Summary(
        version=3,
        input_shape=input_shape,
        takes_image=input_shape is not None and input_shape[0] in (1, 3),
        output_sizes=sizes,
        output_shape=_output_shape(model, sizes[0]),
        float_output=last.OUT_BYTES == 4,
        ends_in_softmax=isinstance(last, Softmax),
        file_bytes=len(data),
        heap_bytes=model.heap_bytes(len(data)),
    )


def _output_shape(model: Model, size: int) -> Shape:
    """V3 stores no output shape: a map is known by having the size of the last convolution's."""
    for layer in reversed(model.layers):
        if isinstance(layer, Flatten | FullyConnected | Softmax):
            break
        if isinstance(layer, Convolution) and layer.kpu_target.size == size:
            return layer.kpu_target.shape
    return size, 1, 1


def _summarise_v4(data: bytes) -> Summary:
    outline = v4.read_outline(data)
    _, channels, height, width = outline.input_shape
    return Summary(
        version=4,
        input_shape=(channels, height, width),
        takes_image=bool(outline.input.is_bytes) and channels in (1, 3),
        output_sizes=tuple(output.values for output in outline.outputs),
        output_shape=None,
        float_output=not outline.outputs[0].is_bytes,
        ends_in_softmax=_v4_ends_in_softmax([node.name for node in outline.nodes]),
        file_bytes=len(data),
        heap_bytes=len(data) + outline.main_bytes,
    )


def _v4_ends_in_softmax(names: list[str]) -> bool:
    """nncase 0.2 may spell softmax out: exp, the sum, and a division."""
    spelt = [name.removeprefix("quantised ") for name in names if name not in ("copy", "quantize", "dequantize")]
    return spelt[-1:] == ["softmax"] or spelt[-3:] == ["unary", "reduce", "binary"]
