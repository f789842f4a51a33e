"""The DMA controller, the SPI controllers, and the flash chip at the end of one of them."""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from k210_host.virtual.chip.machine import Device, Machine, Queue, Words, picoseconds
from k210_host.virtual.chip.state import QUEUE_WORDS, SECOND
from k210_host.virtual.chip.system import Sysctl
from k210_host.virtual.flash import ERASED, MAKER_ID, Flash


class DmaPort(Protocol):
    """A register that DMA reads or writes."""

    busy_until: int

    def is_ready(self, wanted: int) -> bool:
        """`wanted` is how many items are to be read from it."""

    def push(self, words: NDArray[Any]) -> None: ...

    def pull(self, count: int) -> NDArray[Any]: ...


class Dma(Device):
    """A transfer is made at once, and reported when it would have ended."""

    _ENABLE, _RESET, _CHANNELS = 0x18, 0x58, 6
    _SOURCE, _TARGET, _LAST, _CONTROL, _STATUS_ENABLE, _STATUS, _CLEAR = 0, 8, 0x10, 0x18, 0x80, 0x88, 0x98
    _DONE, _FIXED_SOURCE, _FIXED_TARGET = 2, 1 << 4, 1 << 6
    _CYCLES_PER_ITEM = 2

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine, 0x5000_0000)
        self.ports: dict[int, DmaPort] = {}
        self._waiting: list[int] = []
        self._ends: dict[int, int] = {}
        self.on_write(self._ENABLE, self._enable)
        self.on_read(self._RESET, lambda: 0)
        for channel in range(self._CHANNELS):
            self.on_change(0x100 * (channel + 1) + self._STATUS_ENABLE, partial(self._show, channel))
            self.on_change(0x100 * (channel + 1) + self._CLEAR, partial(self._clear, channel))

    def _enable(self, value: int) -> None:
        before, chosen = self.overwritten, value >> 8 & 63
        self[self._ENABLE] = now = before & ~chosen | value & chosen
        if now != before:
            for channel in range(self._CHANNELS):
                if (now & ~before) >> channel & 1:
                    self._waiting.append(channel)
                elif (before & ~now) >> channel & 1:
                    self._ends.pop(channel, None)
                    self._waiting = [other for other in self._waiting if other != channel]
            self.advance()

    def advance(self) -> None:
        """Start the transfers whose ports are ready. Those that send go first, since they carry the requests."""
        for sending in (True, False):
            for channel in self._waiting[:]:
                first = 0x100 * (channel + 1)
                source, target = self.ports.get(self[first]), self.ports.get(self[first + self._TARGET])
                port = source or target
                if (source is None) == sending and (
                    port is None or port.is_ready(self._count(channel) if source else 0)
                ):
                    self._waiting.remove(channel)
                    self._transfer(channel, source, target)

    def _count(self, channel: int) -> int:
        return (self[0x100 * (channel + 1) + self._LAST] & 0x3F_FFFF) + 1

    def _transfer(self, channel: int, source: DmaPort | None, target: DmaPort | None) -> None:
        first, machine = 0x100 * (channel + 1), self.machine
        control, count = self[first + self._CONTROL], self._count(channel)
        width = 1 << min(control >> 8 & 7, 3)
        if source:
            items = source.pull(count).astype(f"<u{width}", copy=False)
        else:
            items = machine.memory(self[first], width * (1 if control & self._FIXED_SOURCE else count)).view(
                f"<u{width}"
            )
            items = items if len(items) == count else items.repeat(count)
        if target:
            target.push(items)
        else:
            kept = items[-1:] if control & self._FIXED_TARGET else items
            machine.memory(self[first + self._TARGET], kept.nbytes)[:] = kept.view(np.uint8)
        end = machine.now + count * self._CYCLES_PER_ITEM * int(machine.state["cycle_ps"])
        self._ends[channel] = end = max(end, port.busy_until) if (port := source or target) else end
        machine.at(end, partial(self._end, channel))

    def _end(self, channel: int) -> None:
        if self._ends.get(channel) == self.machine.now:
            first = 0x100 * (channel + 1)
            self[self._ENABLE] &= ~(1 << channel)
            self[first + self._STATUS], self[first + self._CLEAR] = self._DONE, 0
            self._show(channel)

    def _clear(self, channel: int, _: int) -> None:
        self[0x100 * (channel + 1) + self._STATUS] = 0
        self._show(channel)

    def _show(self, channel: int, _: int = 0) -> None:
        first = 0x100 * (channel + 1)
        self.machine.set_interrupt(27 + channel, self[first + self._STATUS] & self[first + self._STATUS_ENABLE])


class Spi(Device):
    """A controller with nothing on its bus. Subclasses are the device at the other end."""

    _FORMAT, _LAST_FRAME, _SELECT, _DIVIDER, _RECEIVED, _STATUS, _DATA = 0, 4, 0x10, 0x14, 0x24, 0x28, 0x60
    _WIDE_FORMAT, _ENDIAN = 0xF4, 0x118
    _RECEIVE_ONLY = 2

    def __init__(self, machine: Machine, sysctl: Sysctl, dma: Dma, number: int) -> None:
        super().__init__(machine, 0x5400_0000 if number == 3 else 0x5200_0000 + (number << 24))
        self._sysctl, self._dma, self._number = sysctl, dma, number
        self.busy_until = 0
        self._is_first_word = True
        # Its FIFOs never hold a driver up: there is always room to send, and more to read.
        self[self._RECEIVED], self[self._STATUS] = 32, 6
        self._output, self._input = Queue(machine), Queue(machine)
        self._output.collect(self, [self._DATA], self._push_by_hand)
        self._input.supply(self, self._DATA, self._pull_by_hand)
        self._frames_read = 0
        self.on_change(self._SELECT, self._select)
        dma.ports[self.base + self._DATA] = self

    def send(self, data: bytes) -> None:
        """Bytes have gone to the device."""

    def receive(self, count: int) -> bytes:
        return bytes(count)

    def deselect(self) -> None:
        """The transfer is over."""

    def is_ready(self, wanted: int) -> bool:
        return self[self._SELECT] != 0

    def _format(self) -> tuple[int, int, int]:
        """The bytes in a frame, the data lines, and the direction."""
        word = self[self._FORMAT]
        size, lanes, mode = (word, word >> 22, word >> 10) if self._number == 3 else (word >> 16, word >> 21, word >> 8)
        return (1, 2, 4, 4)[(size & 31) // 8], 1 << (lanes & 3), mode & 3

    def _frame_type(self, frame_bytes: int) -> str:
        return f"{'<' if self[self._ENDIAN] else '>'}u{frame_bytes}"

    def _occupy(self, byte_count: int, lanes: int) -> None:
        ticks = byte_count * 8 // lanes * max(2, self[self._DIVIDER])
        self.busy_until = max(self.busy_until, self.machine.now) + ticks * SECOND // self._sysctl.spi_hz(self._number)

    def push(self, words: NDArray[Any]) -> None:
        frame_bytes, lanes, mode = self._format()
        if mode == self._RECEIVE_ONLY and lanes == 1:
            return
        head = b""
        if lanes > 1 and self._is_first_word:
            # With several data lines, an instruction and an address come first, each as one word of its own length.
            wide = self[self._WIDE_FORMAT]
            for size in ((0, 1, 1, 2)[wide >> 8 & 3], min(4, (wide >> 2 & 15) // 2)):
                if size and len(words):
                    head, words = head + int(words[0]).to_bytes(8, "big")[-size:], words[1:]
        self._is_first_word = False
        data = head + words.astype(self._frame_type(frame_bytes)).tobytes()
        self._occupy(len(data), lanes)
        self.send(data)

    def pull(self, count: int) -> NDArray[Any]:
        frame_bytes, lanes, _ = self._format()
        self._output.drain()
        data = self.receive(count * frame_bytes)
        self._occupy(len(data), lanes)
        return np.frombuffer(data, self._frame_type(frame_bytes))

    def _push_by_hand(self, words: Words) -> None:
        self.push(words)
        self.machine.spend(self.busy_until)

    def _pull_by_hand(self) -> Words:
        count = min(max(1, (self[self._LAST_FRAME] & 0xFFFF) + 1 - self._frames_read), QUEUE_WORDS)
        self._frames_read += count
        words = self.pull(count)
        self.machine.spend(self.busy_until)
        return words

    def _select(self, value: int) -> None:
        if value:
            self._dma.advance()
            return
        self._output.drain()
        self._input.discard()
        self._is_first_word, self._frames_read = True, 0
        self.deselect()


class FlashBus(Spi):
    """A serial flash chip, with the typical times of the W25Q128's data sheet."""

    _READS = frozenset((0x03, 0x0B, 0x3B, 0x6B, 0xBB, 0xEB))
    _PROGRAMS = (0x02, 0x32)
    _READ_STATUS, _QUAD_ENABLED = 0x05, b"\x02"
    _PAGE_BYTES, _PAGE_S = 256, 0.0004
    _ERASE_ALL_S = 40

    def __init__(self, machine: Machine, sysctl: Sysctl, dma: Dma, flash: Flash, spoils: Callable[[int], bool]) -> None:
        super().__init__(machine, sysctl, dma, 3)
        self.lent = b""
        """Bytes that are read in place of the first ones."""
        self._flash, self._spoils = flash, spoils
        self._request, self._read_bytes, self._working_until, self._was_asked = b"", 0, 0, False
        everything = (flash.size_bytes, self._ERASE_ALL_S)
        self._erases = {0x20: (4 << 10, 0.045), 0x52: (32 << 10, 0.12), 0xD8: (64 << 10, 0.15)}
        self._erases |= {0x60: everything, 0xC7: everything}
        size = flash.size_bytes.bit_length() - 1
        self._answers = {
            0x35: self._QUAD_ENABLED,
            0x90: bytes([MAKER_ID, size - 1]),
            0x9F: bytes([MAKER_ID, 0x40, size]),
        }

    def send(self, data: bytes) -> None:
        self._request += data

    def receive(self, count: int) -> bytes:
        command = self._request[0] if self._request else 0
        if command in self._READS:
            address = int.from_bytes(self._request[1:4], "big") + self._read_bytes
            self._read_bytes += count
            lent = self.lent[address : address + count]
            return lent + self._flash.read(address + len(lent), count - len(lent))
        if command == self._READ_STATUS:
            # A driver asks until the chip is done. Its second question is answered only then, which saves the rest.
            if not self._was_asked and self._working_until - self.machine.now > picoseconds(self._PAGE_S):
                self._was_asked = True
                return b"\x03" * count
            self.busy_until = max(self.busy_until, self._working_until)
        return self._answers.get(command, b"").ljust(count, b"\0")[:count]

    def deselect(self) -> None:
        request, self._request, self._read_bytes = self._request, b"", 0
        address = int.from_bytes(request[1:4], "big")
        if len(request) > 4 and request[0] in self._PROGRAMS:
            self._program(address, request[4:][-self._PAGE_BYTES :])
            self._work(self._PAGE_S)
        elif request and request[0] in self._erases:
            size, seconds = self._erases[request[0]]
            self._flash.write(address & -size, ERASED * size)
            self._work(seconds)

    def _work(self, seconds: float) -> None:
        self._working_until, self._was_asked = self.machine.now + picoseconds(seconds), False

    def _program(self, address: int, data: bytes) -> None:
        """Programming only clears bits, and wraps around within its page."""
        start, room = address & -self._PAGE_BYTES, self._PAGE_BYTES - address % self._PAGE_BYTES
        page = data[room:].ljust(address - start, ERASED) + data[:room].ljust(room, ERASED)
        bits = int.from_bytes(page) & int.from_bytes(self._flash.read(start, self._PAGE_BYTES))
        if self._spoils(address):
            bits ^= 0x10 << 8 * (room - 1)
        self._flash.write(start, bits.to_bytes(self._PAGE_BYTES))
