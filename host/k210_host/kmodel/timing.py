"""How long a model takes on a board. These are estimates; docs/kmodel.md says what each figure rests on."""

import math

from k210_host.kmodel.container import read_model
from k210_host.kmodel.convolution import Convolution
from k210_host.kmodel.layers import Layer
from k210_host.kmodel.versions import identify

KPU_HZ = 400_000_000
CPU_HZ = 403_000_000
CAMERA_FRAME_S = 1 / 30

_START_CYCLES = 2000
_CYCLES_BETWEEN_PASSES = 3.5
_WEIGHT_BYTES_PER_CYCLE = 2.9
_CYCLES_PER_INSTRUCTION = 1.5
_CYCLES_PER_FETCHED_BYTE = 34
"""The CPU reads KPU RAM a byte at a time, past its cache."""
_REST_OF_FRAME_S = 0.012
"""The firmware's rule, its record and the LCD."""


def convolution_cycles(layer: Convolution) -> int:
    """KPU cycles, from the registers alone.

    The KPU takes one 64-byte line of its RAM in a cycle, whatever the kernel. For each output channel it passes over
    the input once, and then once over the result. Weights load meanwhile, so they only matter on small maps.
    """
    source, (out_channels, in_channels, _, _) = layer.kpu_source, layer.weight_shape
    passes = out_channels * (math.ceil(in_channels / source.channels_per_line) + 1) * source.lines_per_row
    weight_bytes = layer.registers["para_size"] * (layer.registers["load_time"] + 1)
    busy = max(passes * (source.height + _CYCLES_BETWEEN_PASSES), weight_bytes / _WEIGHT_BYTES_PER_CYCLE)
    return _START_CYCLES + round(busy)


def layer_seconds(layer: Layer) -> float:
    if not isinstance(layer, Convolution):
        return layer.instructions * _CYCLES_PER_INSTRUCTION / CPU_HZ
    fetched_bytes = sum(span.size for span in layer.writes)
    return convolution_cycles(layer) / KPU_HZ + fetched_bytes * _CYCLES_PER_FETCHED_BYTE / CPU_HZ


def forward_seconds(kmodel: bytes) -> float:
    """All of one kpu.forward."""
    return sum(map(layer_seconds, read_model(kmodel).layers)) if identify(kmodel) == 3 else 0.05


def frames_per_second(forward_s: float, second_buffer: bool = True) -> float:
    """With one buffer, the camera waits for the work, and the work for a whole new frame."""
    work_s = forward_s + _REST_OF_FRAME_S
    if second_buffer:
        return 1 / max(work_s, CAMERA_FRAME_S)
    return 1 / (CAMERA_FRAME_S * (1 + math.ceil(work_s / CAMERA_FRAME_S)))
