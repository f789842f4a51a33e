"""The board's pin header: the levels on its pins, and serial devices wired to them.

Pins are named by their IO numbers, as on the board. Both kinds of virtual board share this side of them.
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from k210_host.virtual.wire import Wire, garbled, rates_match, wire_time_s

PIN_COUNT = 48


class Change(NamedTuple):
    at_s: float
    pin: int
    level: int


class SerialDevice:
    """Something at the far end of a second UART, such as a controller. Neither call moves the board's clock."""

    def __init__(self, header: "Header", board_rx: int, baud: int) -> None:
        self.baud = baud
        self._header, self._board_rx = header, board_rx
        self._arriving: deque[tuple[float, bytes]] = deque()
        self._idle_at_s = 0.0

    def write(self, data: bytes) -> None:
        self._header.on_serial(self._board_rx, bytes(data), self.baud)

    def read(self) -> bytes:
        """All that has come from the board since the last call."""
        data = bytearray()
        while self._arriving and self._arriving[0][0] <= self._header.wire.now_s:
            data += self._arriving.popleft()[1]
        return bytes(data)

    def hear(self, data: bytes, baud: int, start_s: float) -> None:
        self._idle_at_s = max(self._idle_at_s, start_s) + wire_time_s(len(data), baud)
        self._arriving.append(
            (self._idle_at_s, data if rates_match(baud, self.baud) else garbled(data, baud, self.baud))
        )


class Header:
    def __init__(self, wire: Wire) -> None:
        self.wire = wire
        self.changes: deque[Change] = deque(maxlen=100_000)
        """The levels that the board has put on its pins, oldest first."""
        self._inputs: dict[int, int] = {}
        self._outputs: dict[int, int] = {}
        self._devices: dict[int, SerialDevice] = {}
        self.release()

    def drive(self, pin: int, level: int | None) -> None:
        """Hold a pin at 0 or 1, as a switch does. None lets go of it."""
        if level is None:
            self._inputs.pop(pin, None)
        else:
            self._inputs[pin] = int(bool(level))
        self.on_drive()

    def level(self, pin: int) -> int | None:
        """What is on a pin, or None if neither side drives it."""
        return self._inputs.get(pin, self._outputs.get(pin))

    def connect(self, board_tx: int, board_rx: int, baud: int = 115_200) -> SerialDevice:
        """Wire a serial device to the pins on which the board sends and receives."""
        device = self._devices[board_tx] = SerialDevice(self, board_rx, baud)
        return device

    # The rest is for the program that runs on the board.

    def output(self, pin: int, level: int | None, at_s: float | None = None) -> None:
        if level is None:
            self._outputs.pop(pin, None)
        elif self._outputs.get(pin) != level:
            self._outputs[pin] = level
            self.changes.append(Change(self.wire.now_s if at_s is None else at_s, pin, level))

    def send(self, pin: int, data: bytes, baud: int, start_s: float | None = None) -> None:
        if pin in self._devices:
            self._devices[pin].hear(data, baud, self.wire.now_s if start_s is None else start_s)

    def release(self) -> None:
        """A reset: the board drives nothing, and hears nothing until it sets the two callbacks again."""
        self._outputs.clear()
        self.on_drive: Callable[[], None] = lambda: None
        self.on_serial: Callable[[int, bytes, int], None] = lambda pin, data, baud: None
