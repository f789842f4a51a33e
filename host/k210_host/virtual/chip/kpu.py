"""The KPU's registers. Its convolutions are the simulator's."""

import math
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from k210_host.base.errors import InputError
from k210_host.kmodel.convolution import Convolution
from k210_host.kmodel.layout import LINE_BYTES, MAIN_RAM_BYTES, RAM_LINES, Bytes
from k210_host.kmodel.registers import unpack_registers
from k210_host.kmodel.tables import ACTIVATION
from k210_host.kmodel.timing import convolution_cycles
from k210_host.virtual.chip.machine import Crash, Device, Machine, Queue, Words
from k210_host.virtual.chip.spi import Dma
from k210_host.virtual.chip.state import SECOND
from k210_host.virtual.chip.system import Sysctl
from k210_host.virtual.options import Options

_LAYER_WORDS = 24
_MAX_REMEMBERED_LAYERS = 1000


class _Layer:
    """A layer's twelve registers, with the arithmetic prepared for the tables that they last pointed at."""

    def __init__(self, words: Words, weight_bytes: int) -> None:
        bare = self._bare = Convolution(unpack_registers(words.tobytes()), b"", b"", b"")
        bare.check_geometry()
        self.source, self.target, self.cycles = bare.kpu_source, bare.kpu_target, convolution_cycles(bare)
        if max(self.source.end_line, self.target.end_line) > RAM_LINES:
            raise InputError(f"a map does not fit the KPU's {RAM_LINES * LINE_BYTES >> 20} MiB")
        self.sends, self.interrupts = bare.registers["send_data_out"], bare.registers["int_en"]
        sizes = (math.prod(bare.weight_shape) * weight_bytes, 8 * self.target.channels, ACTIVATION.size)
        self._spans = list(zip(words[[11, 9, 15]].tolist(), sizes, strict=True))
        self._tables: list[bytes] = []

    def run(self, machine: Machine, options: Options) -> Bytes:
        tables = [machine.memory(address, size).tobytes() for address, size in self._spans]
        if tables != self._tables:
            from k210_host.kmodel.kpu import KpuConvolution

            layer = Convolution(self._bare.registers, tables[0], tables[1], tables[2])
            self._tables, self._compute = tables, KpuConvolution(layer, options.rounding)
        return self._compute(self.source.load(machine.ram[MAIN_RAM_BYTES:]))


class Kpu(Device):
    _STATUS, _RAW, _MASK, _CLEAR, _OUTPUT, _EIGHT_BITS = 8, 0x10, 0x18, 0x20, 0x30, 0x40
    _DONE, _WANTS_LAYERS = 1, 2

    def __init__(self, machine: Machine, sysctl: Sysctl, dma: Dma, options: Options, on_layer: Callable[[], None]):  # noqa: ANN204
        super().__init__(machine, 0x4080_0000)
        self._sysctl, self._dma, self._options, self._on_layer = sysctl, dma, options, on_layer
        self._known: dict[bytes, _Layer] = {}
        self._queued: deque[_Layer] = deque()
        self._output = b""
        self.busy_until = 0
        self[self._MASK] = 7
        Queue(machine).collect(self, [0, 4], self._take, _LAYER_WORDS)
        self.on_change(self._MASK, self._show)
        self.on_write(self._CLEAR, self._clear)
        dma.ports[self.base + self._OUTPUT] = self

    def _take(self, words: Words) -> None:
        weight_bytes = 1 if self[self._EIGHT_BITS] & 1 else 2
        key = words.tobytes() + bytes(weight_bytes)
        if key not in self._known:
            if len(self._known) >= _MAX_REMEMBERED_LAYERS:
                self._known.clear()
            try:
                self._known[key] = _Layer(words, weight_bytes)
            except InputError as error:
                raise Crash("fault store", detail=f"the KPU was given a layer that it cannot run: {error}") from error
        self._queued.append(self._known[key])
        self._on_layer()
        if len(self._queued) == 1:
            self._start()

    def _start(self) -> None:
        duration_ps = self._queued[0].cycles * SECOND // self._sysctl.kpu_hz
        self.machine.at(self.machine.now + int(duration_ps), self._finish)

    def _finish(self) -> None:
        layer = self._queued.popleft()
        result = layer.run(self.machine, self._options)
        layer.target.store(self.machine.ram[MAIN_RAM_BYTES:], result)
        if layer.sends:
            self._output = result.tobytes()
            self._dma.advance()
        self[self._RAW] |= self._WANTS_LAYERS | self._DONE * layer.interrupts
        self._show()
        if self._queued:
            self._start()

    def _clear(self, value: int) -> None:
        self[self._RAW] &= ~value
        self._show()

    def _show(self, _: int = 0) -> None:
        self[self._STATUS] = self[self._RAW] & ~self[self._MASK]
        self.machine.set_interrupt(25, self[self._STATUS])

    def is_ready(self, wanted: int) -> bool:
        return bool(self._output)

    def push(self, words: NDArray[Any]) -> None:
        """Its output register takes nothing."""

    def pull(self, count: int) -> NDArray[Any]:
        data, self._output = self._output, b""
        return np.frombuffer(data.ljust(8 * count, b"\0"), "<u8", count)
