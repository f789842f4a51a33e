"""The slow streams that DMA serves: sound, which is thrown away, and the UARTs."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from k210_host.virtual.chip.machine import Device, Machine
from k210_host.virtual.chip.spi import Dma
from k210_host.virtual.chip.state import COMPILED_PAGES, NEVER, RX_BYTES, SECOND
from k210_host.virtual.chip.system import Sysctl


class I2s(Device):
    """Playing takes the sound's own time, and a microphone hears silence."""

    _CONFIG, _FROM_MICROPHONE, _TO_SPEAKER = 0x10, 0x1C0, 0x1C8
    _BOTH_CHANNELS_IN_A_WORD = 1 << 9
    _TICKS_PER_WORD = 32

    def __init__(self, machine: Machine, sysctl: Sysctl, dma: Dma, number: int) -> None:
        super().__init__(machine, 0x5025_0000 + (number << 16))
        self._sysctl, self._number = sysctl, number
        self.busy_until = 0
        dma.ports[self.base + self._FROM_MICROPHONE] = dma.ports[self.base + self._TO_SPEAKER] = self

    def is_ready(self, wanted: int) -> bool:
        return True

    def push(self, words: NDArray[Any]) -> None:
        ticks = len(words) * self._TICKS_PER_WORD * (2 if self[self._CONFIG] & self._BOTH_CHANNELS_IN_A_WORD else 1)
        self.busy_until = self.machine.now + ticks * SECOND // self._sysctl.i2s_hz(self._number)

    def pull(self, count: int) -> NDArray[Any]:
        self.push(silence := np.zeros(count, np.uint32))
        return silence


class UartDma:
    """Bytes leave at the UART's rate, after those that are in its FIFO. Those that arrive are polled for."""

    _BITS_PER_BYTE, _BATCH_BYTES = 10, 8

    def __init__(self, machine: Machine, dma: Dma, index: int) -> None:
        self._machine, self._dma, self._uart = machine, dma, machine.state["uarts"][index]
        self.busy_until = self._polls_at = 0
        self._received: list[int] = []
        dma.ports[COMPILED_PAGES[index]] = self

    @property
    def _byte_ps(self) -> int:
        return self._BITS_PER_BYTE * max(1, int(self._uart["bit_ticks"])) * SECOND // int(self._machine.state["apb_hz"])

    def is_ready(self, wanted: int) -> bool:
        machine, uart = self._machine, self._uart
        while len(self._received) < wanted and uart["rx_taken"] < uart["rx_count"]:
            self._received.append(int(uart["rx"][uart["rx_taken"] % RX_BYTES]))
            uart["rx_taken"] += 1
        if len(self._received) < wanted and self._polls_at <= machine.now:
            self._polls_at = machine.now + self._BATCH_BYTES * self._byte_ps
            machine.at(self._polls_at, self._dma.advance)
        return len(self._received) >= wanted

    def push(self, words: NDArray[Any]) -> None:
        machine, uart, byte_ps = self._machine, self._uart, self._byte_ps
        fifo_empty_at = (
            0 if uart["sent_at"] == NEVER else uart["sent_at"] + (uart["tx_count"] - uart["tx_taken"]) * byte_ps
        )
        self.busy_until = max(self.busy_until, machine.now, int(fifo_empty_at))
        for first in range(0, len(words), self._BATCH_BYTES):
            batch = (words[first : first + self._BATCH_BYTES] & 255).tolist()
            self.busy_until += len(batch) * byte_ps
            machine.at(self.busy_until, partial(self._record, batch, byte_ps))

    def pull(self, count: int) -> NDArray[Any]:
        taken, self._received = self._received[:count], self._received[count:]
        return np.array(taken, np.uint32)

    def _record(self, batch: list[int], byte_ps: int) -> None:
        state = self._machine.state
        for bytes_after, byte in zip(reversed(range(len(batch))), batch, strict=True):
            state["sent"][state["sent_count"]] = (
                self._uart["tx_pin"],
                byte,
                byte_ps,
                self._machine.now - bytes_after * byte_ps,
            )
            state["sent_count"] += 1
