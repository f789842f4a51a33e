"""Reading kmodel V4, which nncase 0.2 writes."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from k210_host.base.errors import InputError
from k210_host.kmodel.cursor import Cursor
from k210_host.kmodel.layout import LINE_BYTES, MAIN_RAM_BYTES, RAM_LINES, FeatureMap
from k210_host.kmodel.v4.operations import CONSTANTS, KPU, MAIN, READERS, Operation, Tensor
from k210_host.kmodel.versions import MAX_LAYERS, MAX_OUTPUTS, require_version

HEADER_BYTES = 40
_MAX_INSTRUCTIONS = 1 << 36
"""Four minutes a frame on a board; it keeps a damaged file from hanging the simulator."""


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


class Graph(Struct, frozen=True):
    constants: bytes
    main_bytes: int
    input: Tensor
    outputs: tuple[Tensor, ...]
    operations: tuple[Operation, ...]

    @property
    def input_place(self) -> FeatureMap | None:
        """Where in KPU RAM the picture goes, unless it goes to the main buffer."""
        return FeatureMap(self.input.start // LINE_BYTES, *self.input.shape[1:]) if self.input.memory == KPU else None


def read_counts(head: bytes) -> Counts:
    require_version(head, 4)
    counts = Counts(*Cursor(head).unpack("16x5I4x"))
    if not (1 <= counts.nodes <= MAX_LAYERS and all(1 <= n <= MAX_OUTPUTS for n in (counts.inputs, counts.outputs))):
        raise InputError(
            f"the V4 header gives {counts.nodes:,} layers, {counts.inputs:,} inputs and {counts.outputs:,} outputs; "
            "the file is damaged"
        )
    return counts


def read_nodes(table: bytes, counts: Counts) -> list[tuple[int, ...]]:
    """Each operation's code, and the size of its body."""
    return Cursor(table).records("2I", counts.nodes)


def read_graph(data: bytes) -> Graph:
    counts, cursor = read_counts(data), Cursor(data, HEADER_BYTES)
    if counts.inputs > 1:
        raise InputError(f"the model has {counts.inputs} inputs, and MaixPy fills only one")
    if counts.main_bytes > MAIN_RAM_BYTES:
        raise InputError(f"the model asks for {counts.main_bytes:,} bytes of RAM, and a K210 has {MAIN_RAM_BYTES:,}")
    source = Tensor.read(cursor).shaped(*cursor.unpack("4i"))
    outputs = tuple(Tensor.read(cursor) for _ in range(counts.outputs))
    constants, nodes = cursor.take(counts.constants_bytes), read_nodes(cursor.take(8 * counts.nodes), counts)
    # The padding of the last body may be missing.
    cursor.take(max(0, sum(size for _, size in nodes) - 7))
    graph = Graph(constants, counts.main_bytes, source, outputs, tuple(_read_operations(data, nodes, counts)))
    if min(source.shape) > 0 and source.is_bytes and source.shape[0] == 1 and graph.input_place:
        _check_place(graph.input_place)
    else:
        _check_tensor(source, counts, written=True)
    for output in outputs:
        _check_tensor(output, counts)
    if sum(map(_work, graph.operations)) > _MAX_INSTRUCTIONS:
        raise InputError("the model asks for far more work a frame than a K210 can do; the file is damaged")
    return graph


def _work(operation: Operation) -> float:
    layer = operation.options.get("layer")
    return float(128 * layer.steps * operation.options["batch"] if layer else operation.instructions)


def _read_operations(data: bytes, nodes: list[tuple[int, ...]], counts: Counts) -> Iterator[Operation]:
    position = counts.bodies_at
    for index, (code, size) in enumerate(nodes):
        if code not in READERS:
            raise InputError(
                f"layer {index} has the operation code {code:#x}, which nncase 0.2 does not write for the K210; "
                "compile the source model with `host compile`"
            )
        name, read = READERS[code]
        try:
            operation = read(Cursor(data, position, position + size))
            _check_memory(operation, counts)
        except InputError as error:
            raise InputError(f"layer {index} ({name}): {error}") from error
        yield replace(operation, name=name, body_bytes=size)
        position += size


def _check_memory(operation: Operation, counts: Counts) -> None:
    for source in operation.sources:
        _check_tensor(source, counts)
    if operation.target:
        _check_tensor(operation.target, counts, written=True)
    options = operation.options
    if layer := options.get("layer"):
        _check_place(layer.kpu_source, options["batch"])
        _check_place(layer.kpu_target, options["batch"])
    elif "place" in options:
        _check_place(options["place"], options["batch"])


def _check_tensor(tensor: Tensor, counts: Counts, written: bool = False) -> None:
    room = {MAIN: counts.main_bytes, CONSTANTS: 0 if written else counts.constants_bytes}.get(tensor.memory, 0)
    if min(tensor.shape) < 1 or tensor.start + tensor.size > room:
        raise InputError(f"{tensor.size:,} bytes at offset {tensor.start:,} lie outside the model's memory")


def _check_place(place: FeatureMap, batch: int = 1) -> None:
    if (end_line := place.line + batch * place.lines) > RAM_LINES:
        raise InputError(f"a map ends at line {end_line:,} of KPU RAM, which has {RAM_LINES:,}")
