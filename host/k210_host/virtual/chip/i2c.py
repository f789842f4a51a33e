"""The I2C controllers, and the power chip that some boards have on one of them."""

from collections import deque
from collections.abc import Callable
from typing import Literal

from k210_host.virtual.chip.machine import Device, Machine
from k210_host.virtual.chip.pins import Pins
from k210_host.virtual.chip.state import SECOND
from k210_host.virtual.chip.system import Sysctl

_FIRST_CLOCK_FUNCTION = 126


class Target:
    """A chip on the bus. A write begins with a register's address, and each byte then moves on to the next register."""

    address: int
    address_bytes = 1
    _pointer = _bytes_heard = 0

    def read(self, register: int) -> int:
        raise NotImplementedError

    def write(self, register: int, value: int) -> None:
        raise NotImplementedError

    def begin(self) -> None:
        self._bytes_heard = 0

    def hear(self, byte: int) -> None:
        if self._bytes_heard < self.address_bytes:
            self._pointer = self._pointer << 8 | byte if self._bytes_heard else byte
        else:
            self.write(self._pointer, byte)
            self._pointer += 1
        self._bytes_heard += 1

    def answer(self) -> int:
        self._pointer += 1
        return self.read(self._pointer - 1)


class PowerChip(Target):
    """An AXP192 or AXP173, on USB power and with a full battery. Nobody presses its key."""

    address = 0x34
    PINS = ((24, 27), (28, 29), (30, 31))
    """The clock and the data on an Amigo, an M5StickV and a Cube."""
    _CAMERA_VOLTAGE, _INTERRUPT_FLAGS = 0x28, range(0x44, 0x48)

    def __init__(self) -> None:
        self._registers = {0x00: 0x30, 0x01: 0x20, 0x03: 0x03, 0x5A: 0xB7, 0x78: 0xEE}

    @property
    def powers_camera(self) -> bool:
        return bool(self.read(self._CAMERA_VOLTAGE))

    def read(self, register: int) -> int:
        return self._registers.get(register, 0)

    def write(self, register: int, value: int) -> None:
        if register not in self._INTERRUPT_FLAGS:
            self._registers[register] = value


class I2c(Device):
    """A controller. `find` gives the chip that answers to an address, on the bus whose clock is on a pin."""

    _TARGET, _DATA, _HIGH_TICKS, _CLEAR_ABORT, _STATUS, _RECEIVED, _ABORT = 4, 0x10, 0x14, 0x54, 0x70, 0x78, 0x80
    _ACTIVE, _EMPTY, _READ = 1, 6, 0x100
    _TICKS_PER_BYTE = 18

    def __init__(
        self, machine: Machine, sysctl: Sysctl, pins: Pins, number: int, find: Callable[[int, int], Target | None]
    ) -> None:
        super().__init__(machine, 0x5028_0000 + (number << 16))
        self._sysctl, self._pins, self._number, self._find = sysctl, pins, number, find
        self._idle_at = 0
        self._replies: deque[int] = deque()
        self[self._STATUS] = self._EMPTY
        self.on_write(self._DATA, self._send)
        self.on_read(self._DATA, self._take)
        self.on_read(self._CLEAR_ABORT, lambda: self.__setitem__(self._ABORT, 0))

    def _send(self, value: int) -> None:
        is_first = self[self._STATUS] == self._EMPTY
        clock_pin = self._pins.pin_of(_FIRST_CLOCK_FUNCTION + 2 * self._number)
        if not (target := self._find(self[self._TARGET] & 0x3FF, clock_pin)):
            self[self._ABORT] = 1
            return
        if is_first:
            target.begin()
        if value & self._READ:
            self._replies.append(target.answer())
        else:
            target.hear(value & 255)
        # The device's address goes before the first byte.
        ticks = (1 + is_first) * self._TICKS_PER_BYTE * max(6, self[self._HIGH_TICKS])
        self._idle_at = max(self._idle_at, self.machine.now) + ticks * SECOND // self._sysctl.i2c_hz(self._number)
        self[self._STATUS] = self._ACTIVE
        self.machine.at(self._idle_at, self._end)

    def _end(self) -> None:
        if self.machine.now == self._idle_at:
            self[self._STATUS], self[self._RECEIVED] = self._EMPTY, len(self._replies)

    def _take(self) -> int:
        self[self._RECEIVED] = max(0, self[self._RECEIVED] - 1)
        return self._replies.popleft() if self._replies else 0


class SoftwareBus:
    """A target on two GPIO pins that the firmware toggles itself, as MaixPy's I2C3 does."""

    _BITS = 8

    def __init__(self, target: Target) -> None:
        self._target = target
        self._clock = self._data = True
        self._role: Literal["idle", "address", "listen", "talk"] = "idle"
        self._pulses = self._byte = 0
        self._pulls_low = False

    def follow(self, clock: bool, data: bool) -> bool:
        """Take the levels that the chip drives, and return whether the target now pulls the data line low."""
        if clock and self._clock and data != self._data:
            self._role, self._pulses, self._pulls_low = "idle" if data else "address", 0, False
        elif clock and not self._clock:
            self._pulses += 1
            if self._role != "talk":
                self._byte = (self._byte << 1 | data) & 255
            elif self._pulses > self._BITS and data and not self._pulls_low:
                self._role = "idle"
        elif self._clock and not clock:
            self._pulls_low = self._next_bit_is_low()
        self._clock, self._data = clock, data
        return self._pulls_low

    def _next_bit_is_low(self) -> bool:
        if self._pulses == self._BITS:
            return self._acknowledges()
        self._pulses %= self._BITS + 1
        if self._role == "talk" and not self._pulses:
            self._byte = self._target.answer()
        return self._role == "talk" and not self._byte << self._pulses & 0x80

    def _acknowledges(self) -> bool:
        if self._role == "listen":
            self._target.hear(self._byte)
        elif self._role == "address" and self._byte >> 1 == self._target.address:
            self._target.begin()
            self._role = "talk" if self._byte & 1 else "listen"
        else:
            self._role = "talk" if self._role == "talk" else "idle"
            return False
        return True
