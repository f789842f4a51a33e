"""Reads a classifier's prototypes from its kmodel, and writes others into that and into its ONNX file."""

from pathlib import Path

import numpy as np
from msgspec.structs import asdict

from k210_host.base.flash_map import BLOCK_BYTES
from k210_host.kmodel.layer import Span
from k210_host.kmodel.layout import round_up
from k210_host.kmodel.v3.container import Model, read_header, read_model, write_model
from k210_host.kmodel.v3.layers import FullyConnected, L2Normalise, Softmax
from k210_host.kmodel.versions import identify
from k210_host.learning.prototypes import NO_OWNER, SHARPNESS, Head

ROOM_TO_LEARN_BYTES = 8 << 10

_HEAD_LAYERS = (L2Normalise, FullyConnected, Softmax, FullyConnected)


def head_of(kmodel: bytes) -> Head | None:
    """None for a model that ends in any other way."""
    layers = read_model(kmodel).layers[-len(_HEAD_LAYERS) :] if identify(kmodel) == 3 else ()
    match layers:
        case L2Normalise(), FullyConnected() as first, Softmax(), FullyConnected() as last:
            (likeness, offsets), (sums, _) = first.weights_and_biases(), last.weights_and_biases()
            owners = np.where(sums.any(0), sums.argmax(0), NO_OWNER)
            head = Head(likeness[1:] / SHARPNESS, owners[1:], last.outputs, offsets[1:] / SHARPNESS)
            rebuilt = np.concatenate([part.ravel() for layer in head.dense_layers() for part in layer])
            return head if np.allclose(np.frombuffer(first.table + last.table, "<f4"), rebuilt, atol=1e-5) else None
    return None


def embedding_model(kmodel: bytes) -> bytes:
    """The same kmodel, ending at the embedding."""
    model = read_model(kmodel)
    body = model.layers[: 1 - len(_HEAD_LAYERS)]
    return write_model(Model(body, tuple(body[-1].writes), model.main_bytes))


class _PaddedNormalise(L2Normalise, frozen=True):
    """Its body runs on to the file offset `end`."""

    end: int

    def pack(self, position: int) -> bytes:
        return L2Normalise(self.source, self.target, self.count).pack(position).ljust(self.end - position, b"\0")


def kmodel_with(kmodel: bytes, head: Head, head_at: int | None = None) -> bytes:
    """Only the header changes, and the bytes from the head on. The head moves only if `head_at` is given."""
    model = read_model(kmodel)
    *body, normalise = model.layers[: 1 - len(_HEAD_LAYERS)]
    embedding, units = normalise.writes[0], len(head.owners) + 1
    likeness_at, shares_at, scores_at = (round_up(embedding.end, 8) + n * round_up(4 * units, 8) for n in range(3))
    first, last = (weights.tobytes() + biases.tobytes() for weights, biases in head.dense_layers())
    layers = (
        *body,
        _PaddedNormalise(**asdict(normalise), end=head_at or _head_start(kmodel)),
        FullyConnected(embedding.start, likeness_at, head.prototypes.shape[1], units, 0, first),
        Softmax(likeness_at, shares_at, units),
        FullyConnected(shares_at, scores_at, units, head.classes, 0, last),
    )
    scores = Span(scores_at, 4 * head.classes)
    return write_model(Model(layers, (scores,), max(model.main_bytes, round_up(scores.end, 8))))


def with_room_to_learn(kmodel: bytes) -> bytes:
    """Move the head to the start of a flash block, if that is what keeps it within one as it grows."""
    head, start = head_of(kmodel), _head_start(kmodel)
    fits = start % BLOCK_BYTES + len(kmodel) - start + ROOM_TO_LEARN_BYTES <= BLOCK_BYTES
    if head is None or fits or len(kmodel) - start > BLOCK_BYTES:
        return kmodel
    return kmodel_with(kmodel, head, round_up(start, BLOCK_BYTES))


def _head_start(kmodel: bytes) -> int:
    return read_header(kmodel).bodies[1 - len(_HEAD_LAYERS)].start


def onnx_with(path: Path, head: Head) -> bytes:
    """Put the head after the graph's last LpNormalization, in place of whatever follows it."""
    from onnx import TensorProto, helper, load_model_from_string, numpy_helper

    model = load_model_from_string(path.read_bytes())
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
