"""Reads a classifier's head from its kmodel, and writes another into that and into its ONNX file."""

import numpy as np

from k210_host.kmodel.layer import Span
from k210_host.kmodel.layout import round_up
from k210_host.kmodel.v3.container import Model, read_model, write_model
from k210_host.kmodel.v3.layers import FullyConnected, L2Normalise, Softmax
from k210_host.kmodel.versions import identify
from k210_host.learning.head import NO_OWNER, Head

_HEAD_LAYERS = (L2Normalise, FullyConnected, Softmax, FullyConnected)


def head_of(kmodel: bytes) -> Head | None:
    """None for a model that ends in any other way."""
    layers = read_model(kmodel).layers[-len(_HEAD_LAYERS) :] if identify(kmodel) == 3 else ()
    match layers:
        case L2Normalise(), FullyConnected() as first, Softmax(), FullyConnected() as last:
            (likeness, offsets), (sums, _) = first.weights_and_biases(), last.weights_and_biases()
            owners = np.where(sums.any(0), sums.argmax(0), NO_OWNER)
            head = Head(likeness[1:], offsets[1:] - offsets[0], owners[1:], last.outputs)
            adds_up_shares = last.table == b"".join(part.tobytes() for part in head.dense_layers()[1])
            return head if adds_up_shares and not likeness[0].any() else None
    return None


def embedding_model(kmodel: bytes) -> bytes:
    """The same kmodel, ending at the embedding."""
    model = read_model(kmodel)
    body = model.layers[: 1 - len(_HEAD_LAYERS)]
    return write_model(Model(body, tuple(body[-1].writes), model.main_bytes))


def kmodel_with(kmodel: bytes, head: Head) -> bytes:
    """Only the header changes, and the bytes from the head on."""
    model = read_model(kmodel)
    *body, normalise = model.layers[: 1 - len(_HEAD_LAYERS)]
    embedding, units = normalise.writes[0], len(head.owners) + 1
    likeness_at, shares_at, scores_at = (round_up(embedding.end, 8) + n * round_up(4 * units, 8) for n in range(3))
    first, last = (weights.tobytes() + biases.tobytes() for weights, biases in head.dense_layers())
    layers = (
        *body,
        normalise,
        FullyConnected(embedding.start, likeness_at, head.weights.shape[1], units, 0, first),
        Softmax(likeness_at, shares_at, units),
        FullyConnected(shares_at, scores_at, units, head.classes, 0, last),
    )
    scores = Span(scores_at, 4 * head.classes)
    return write_model(Model(layers, (scores,), max(model.main_bytes, round_up(scores.end, 8))))


def onnx_with(onnx: bytes, head: Head) -> bytes:
    """Put the head after the graph's last LpNormalization, in place of whatever follows it."""
    from onnx import TensorProto, helper, load_model_from_string, numpy_helper

    model = load_model_from_string(onnx)
    source = model.graph
    last = max(at for at, node in enumerate(source.node) if node.op_type == "LpNormalization")
    nodes, output = source.node[: last + 1], source.output[0].name
    used = {name for node in nodes for name in node.input}
    names = ["head.likeness.weight", "head.likeness.bias", "head.sums.weight", "head.sums.bias"]
    values = (part for layer in head.dense_layers() for part in layer)
    graph = helper.make_graph(
        [
            *nodes,
            helper.make_node("Gemm", [nodes[-1].output[0], *names[:2]], ["head.likeness"], "likeness", transB=1),
            helper.make_node("Softmax", ["head.likeness"], ["head.shares"], "shares", axis=1),
            helper.make_node("Gemm", ["head.shares", *names[2:]], [output], "sums", transB=1),
        ],
        source.name,
        source.input,
        [helper.make_tensor_value_info(output, TensorProto.FLOAT, [1, head.classes])],
        [*(item for item in source.initializer if item.name in used), *map(numpy_helper.from_array, values, names)],
    )
    rebuilt = helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
    return bytes(rebuilt.SerializeToString())
