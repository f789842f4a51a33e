"""The calls behind `Maix.FPIOA`, `Maix.GPIO` and the second `machine.UART`."""

import errno

from k210_host.virtual.header import PIN_COUNT, Header
from k210_host.virtual.standin.console import Console, Raised, Timed
from k210_host.virtual.wire import garbled, rates_match, wire_time_s

_FIFO_BYTES = 16


class Pins:
    """A function, such as "GPIOHS8" or "UART1_TX", reaches the header only through the pin that it is set to."""

    def __init__(self, header: Header, console: Console) -> None:
        self._header = header
        self._console = console
        self._pin_of: dict[str, int] = {}
        self._baud = 0
        self._ring = bytearray()
        self._capacity = 0
        self._idle_at_s = 0.0
        header.on_serial = self._hear

    def set_function(self, pin: int, function: str) -> Timed[None]:
        if not 0 <= pin < PIN_COUNT:
            yield from self._console.say("[Maix]:Opps!Can not set fpioa\n")
            raise Raised(OSError, errno.EIO)
        self._pin_of[function] = pin

    def set_level(self, function: str, level: int) -> None:
        if function in self._pin_of:
            self._header.output(self._pin_of[function], int(bool(level)))

    def level(self, function: str, pulled_up: bool) -> int:
        level = self._header.level(self._pin_of[function]) if function in self._pin_of else None
        return int(pulled_up) if level is None else level

    def configure(self, baud: int, ring_bytes: int) -> None:
        self._baud, self._capacity = baud, ring_bytes
        self._ring.clear()

    def any(self) -> int:
        return len(self._ring)

    def take(self, count: int | None) -> bytes:
        data = bytes(self._ring[:count])
        del self._ring[: len(data)]
        return data

    def write(self, data: bytes) -> Timed[int]:
        now_s = self._console.now_s
        if "UART1_TX" in self._pin_of:
            self._header.send(self._pin_of["UART1_TX"], data, self._baud)
        self._idle_at_s = max(self._idle_at_s, now_s) + wire_time_s(len(data), self._baud)
        yield from self._console.busy(max(0, self._idle_at_s - now_s - wire_time_s(_FIFO_BYTES, self._baud)))
        return len(data)

    def _hear(self, pin: int, data: bytes, baud: int) -> None:
        if self._baud and self._pin_of.get("UART1_RX") == pin:
            heard = data if rates_match(baud, self._baud) else garbled(data, baud, self._baud)
            self._ring += heard[: self._capacity - len(self._ring)]
