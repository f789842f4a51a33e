"""MaixPy's end of the serial line, and the waits from which the board's time is made."""

import math
from collections.abc import Generator
from typing import NamedTuple, TypeVar

from k210_host.virtual.events import Halt
from k210_host.virtual.wire import Wire

CTRL_C = 3
_RING_BYTES = 2048
_MAX_BAUD = 0x500000
_WATCHDOG_HZ = 13_000_000
_CAUSES = {"misaligned load": 4, "fault load": 5}
_CRASH_ADDRESS = 0x8004C1D6


class Raised(Exception):
    """An exception for the board's own Python to raise."""

    def __init__(self, kind: type[BaseException], *arguments: str | int) -> None:
        super().__init__(*arguments)
        self.kind = kind


class Barked(Exception):
    """The watchdog's time has run out once, so its callback is due."""


class Wait(NamedTuple):
    until_s: float
    or_input: bool = False


Result = TypeVar("Result")
Timed = Generator[Wait, None, Result]
"""Work that takes modelled time: it yields each wait, and is resumed when the wait is over."""


class Console:
    """Its public methods are also the calls behind `sys.stdin`, `sys.stdout`, the REPL's UART and `utime`."""

    def __init__(self, wire: Wire) -> None:
        self.ring = bytearray()
        self._wire = wire
        self._booted_s = wire.now_s
        self._capacity = _RING_BYTES
        self._interrupt_char = -1
        self._interrupt_pending = False
        self._attentive = False
        self._watchdog_s = self._bark_at_s = self.bite_at_s = math.inf

    @property
    def now_s(self) -> float:
        return self._wire.now_s

    def start_watchdog(self, timeout_ms: int | None) -> None:
        """None stops it. The hardware's period is a power of two of its cycles, rounded down."""
        cycles = math.inf if timeout_ms is None else 2 ** int(math.log2(timeout_ms * _WATCHDOG_HZ / 1000))
        self._watchdog_s = cycles / _WATCHDOG_HZ
        self.feed_watchdog()

    def feed_watchdog(self) -> None:
        # MaixPy clears the first interrupt, and the chip resets a period after the second.
        self._bark_at_s, self.bite_at_s = self.now_s + self._watchdog_s, self.now_s + 3 * self._watchdog_s

    def raise_pending_bark(self) -> None:
        if self.now_s >= self._bark_at_s:
            self._bark_at_s = math.inf
            raise Barked

    def receive(self, data: bytes) -> None:
        kept = data[: self._capacity - len(self.ring)]
        self.ring += kept
        if self._interrupt_char >= 0:
            for _ in range(kept.count(self._interrupt_char)):
                # A second Ctrl-C cancels the first, unless the interpreter was free to act on that at once.
                self._interrupt_pending = self._attentive or not self._interrupt_pending

    def kbd_intr(self, char: int) -> None:
        self._interrupt_char = char if 0 <= char <= 255 else -1
        self._interrupt_pending &= char >= 0

    def raise_pending_interrupt(self) -> None:
        if self._interrupt_pending:
            self._interrupt_pending = False
            raise Raised(KeyboardInterrupt)

    def say(self, text: str) -> Timed[None]:
        yield from self.print(text.encode())

    def print(self, data: bytes) -> Timed[None]:
        yield from self.write(data.replace(b"\n", b"\r\n"))

    def write(self, data: bytes) -> Timed[int]:
        self._wire.send(data)
        yield Wait(self._wire.idle_at_s)
        return len(data)

    def busy(self, seconds: float) -> Timed[None]:
        """Native code, which Ctrl-C does not cut short."""
        yield Wait(self._wire.now_s + seconds)

    def sleep(self, seconds: float) -> Timed[None]:
        until_s = self._wire.now_s + seconds
        while self._wire.now_s < until_s:
            yield from self._listen(min(until_s, self._bark_at_s))
            self.raise_pending_bark()

    def await_input(self) -> Timed[None]:
        while not self.ring:
            yield from self._listen(math.inf)

    def read(self, count: int) -> Timed[bytes]:
        data = bytearray()
        while len(data) < count:
            yield from self.await_input()
            data += self.take(count - len(data))
        return bytes(data)

    def take(self, count: int) -> bytes:
        data = bytes(self.ring[:count])
        del self.ring[:count]
        return data

    def any(self) -> int:
        return len(self.ring)

    def configure(self, baud: int, ring_bytes: int = _RING_BYTES) -> None:
        if not 0 < baud <= _MAX_BAUD:
            raise Raised(ValueError, "[MAIXPY]UART:invalid baudrate")
        self._wire.board_baud = int(baud)
        self._capacity = int(ring_bytes)
        self.ring.clear()

    def ticks_us(self) -> int:
        return round((self._wire.now_s - self._booted_s) * 1e6)

    def dump_core(self, cause: str) -> Timed[None]:
        """Native code has crashed. No Python exception follows, only silence."""
        registers = "".join(
            f"reg[{number:02}] = {0:#018x}, reg[{number + 1:02}] = {0:#018x}\n" for number in range(0, 32, 2)
        )
        yield from self.say(
            f"core dump: {cause}\nCause {_CAUSES[cause]:#018x}, EPC {_CRASH_ADDRESS:#018x}\n{registers}"
        )
        raise Halt

    def _listen(self, until_s: float) -> Timed[None]:
        self.raise_pending_interrupt()
        self._attentive = True
        yield Wait(until_s, or_input=True)
        self._attentive = False
        self.raise_pending_interrupt()
