"""The outer layout of kmodel V4: enough to describe one and to flash it."""

from typing import NamedTuple

from k210_host.base.errors import InputError
from k210_host.kmodel.cursor import Cursor
from k210_host.kmodel.versions import MAX_LAYERS, MAX_OUTPUTS, require_version

HEADER_BYTES = 40
_CPU_OPERATIONS = (
    *("binary", "concat", "conv2d", "dequantize", "matmul", "pad", "quantize", "reduce", "reduce window", "copy"),
    *("resize", "softmax", "transpose", "strided slice", "unary", "quantised conv2d", "quantised matmul"),
    *("quantised binary", "table lookup", "transposed conv2d", "unary program"),
)
_KPU_OPERATIONS = {0x2001: "upload", 0x2002: "convolution"}


class Range(NamedTuple):
    memory: int
    is_bytes: int
    start: int
    size: int

    @property
    def values(self) -> int:
        return self.size if self.is_bytes else self.size // 4


class Node(NamedTuple):
    opcode: int
    body_bytes: int

    @property
    def on_kpu(self) -> bool:
        return self.opcode in _KPU_OPERATIONS

    @property
    def name(self) -> str:
        names = dict(enumerate(_CPU_OPERATIONS)) | _KPU_OPERATIONS
        return names.get(self.opcode, f"operation {self.opcode:#x}")


class Counts(NamedTuple):
    constants_bytes: int
    main_bytes: int
    nodes: int
    inputs: int
    outputs: int

    @property
    def nodes_at(self) -> int:
        return HEADER_BYTES + 32 * self.inputs + 16 * self.outputs + self.constants_bytes

    @property
    def bodies_at(self) -> int:
        return self.nodes_at + 8 * self.nodes


class Outline(NamedTuple):
    main_bytes: int
    input: Range
    input_shape: tuple[int, ...]
    outputs: list[Range]
    nodes: list[Node]


def read_counts(head: bytes) -> Counts:
    require_version(head, 4)
    counts = Counts(*Cursor(head).unpack("16x5I4x"))
    if not (1 <= counts.nodes <= MAX_LAYERS and all(1 <= n <= MAX_OUTPUTS for n in (counts.inputs, counts.outputs))):
        raise InputError(
            f"the V4 header gives {counts.nodes:,} layers, {counts.inputs:,} inputs and {counts.outputs:,} outputs; "
            "the file is damaged"
        )
    return counts


def read_nodes(table: bytes, counts: Counts) -> list[Node]:
    return [Node(*pair) for pair in Cursor(table).records("2I", counts.nodes)]


def read_outline(data: bytes) -> Outline:
    counts = read_counts(data)
    cursor = Cursor(data, HEADER_BYTES)
    inputs, shapes = cursor.records("4I", counts.inputs), cursor.records("4i", counts.inputs)
    outputs = [Range(*fields) for fields in cursor.records("4I", counts.outputs)]
    nodes = read_nodes(cursor.take_at(counts.nodes_at, 8 * counts.nodes), counts)
    # The padding of the last body may be missing.
    cursor.take(max(0, sum(node.body_bytes for node in nodes) - 7))
    if min(*shapes[0], *(output.values for output in outputs)) < 1:
        raise InputError("the V4 header gives an empty input or output; the file is damaged")
    return Outline(counts.main_bytes, Range(*inputs[0]), shapes[0], outputs, nodes)
