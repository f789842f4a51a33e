"""How long a model takes on a board. These are estimates; docs/internals/kmodel.md gives their grounds."""

import math
from typing import NamedTuple

from k210_host.kmodel.convolution import Convolution
from k210_host.kmodel.layer import Layer
from k210_host.kmodel.v3.container import read_model
from k210_host.kmodel.v4.graph import read_graph
from k210_host.kmodel.v4.operations import Operation
from k210_host.kmodel.versions import identify

KPU_HZ = 400_000_000
CPU_HZ = 403_000_000
CAMERA_FRAME_S = 1 / 30

_START_CYCLES = 2000
_CYCLES_BETWEEN_PASSES = 3.5
_CYCLES_PER_INSTRUCTION = 1.5
_CYCLES_PER_FETCHED_BYTE = 34
"""The CPU reads KPU RAM a byte at a time, past its cache."""
_START_FORWARD_S = 0.001
"""The call itself, and copying the picture to KPU RAM."""
CROP_S = 0.002
"""Finding one item's box in the finder's output, and cutting it out for the namer."""
_REST_OF_FRAME_S = 0.012
"""The firmware's rule, its record and the LCD."""


def convolution_cycles(layer: Convolution) -> int:
    """KPU cycles, from the registers alone.

    The KPU takes one 64-byte line of its RAM in a cycle, whatever the kernel. For each output channel it passes over
    the input once, and then once over the result. Weights are taken to load meanwhile.
    """
    source, (out_channels, in_channels, _, _) = layer.kpu_source, layer.weight_shape
    passes = out_channels * (math.ceil(in_channels / source.channels_per_line) + 1) * source.lines_per_row
    return _START_CYCLES + round(passes * (source.height + _CYCLES_BETWEEN_PASSES))


class Work(NamedTuple):
    kpu_cycles: int = 0
    instructions: float = 0
    fetched_bytes: int = 0
    """Copied out of KPU RAM."""

    @property
    def seconds(self) -> float:
        cpu_cycles = self.instructions * _CYCLES_PER_INSTRUCTION + self.fetched_bytes * _CYCLES_PER_FETCHED_BYTE
        return self.kpu_cycles / KPU_HZ + cpu_cycles / CPU_HZ


def work_by_layer(kmodel: bytes) -> list[Work]:
    if identify(kmodel) == 4:
        return [_v4_work(operation) for operation in read_graph(kmodel).operations]
    return [_v3_work(layer) for layer in read_model(kmodel).layers]


def _v3_work(layer: Layer) -> Work:
    if isinstance(layer, Convolution):
        return Work(convolution_cycles(layer), fetched_bytes=sum(span.size for span in layer.writes))
    return Work(instructions=layer.instructions)


def _v4_work(operation: Operation) -> Work:
    if layer := operation.options.get("layer"):
        fetched_bytes = operation.target.size if operation.target else 0
        return Work(convolution_cycles(layer) * operation.options["batch"], fetched_bytes=fetched_bytes)
    return Work(instructions=operation.instructions)


def forward_seconds(kmodel: bytes) -> float:
    """All of one kpu.forward."""
    return _START_FORWARD_S + sum(work.seconds for work in work_by_layer(kmodel))


def frames_per_second(forward_s: float, second_buffer: bool = True) -> float:
    """With one buffer, the camera waits for the work, and the work for a whole new frame."""
    work_s = forward_s + _REST_OF_FRAME_S
    if second_buffer:
        return 1 / max(work_s, CAMERA_FRAME_S)
    return 1 / (CAMERA_FRAME_S * (1 + math.ceil(work_s / CAMERA_FRAME_S)))
