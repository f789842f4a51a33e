"""The chip's housekeeping devices: clocks and reset, timers, watchdogs, the calendar, its serial number and SHA-256."""

import datetime
import hashlib
from functools import partial

import numpy as np

from k210_host.virtual.chip.machine import Device, Machine, Queue, Words
from k210_host.virtual.chip.state import SECOND
from k210_host.virtual.events import Reset

CRYSTAL_HZ = 26_000_000
SOFT_RESET, PIN_RESET, _WATCHDOG_RESET = 1 << 4, 1 << 1, 1 << 2


class Sysctl(Device):
    _PLL0, _LOCK, _SELECT, _SOFT_RESET, _RESET_DEVICE, _DIVIDERS, _RESET_STATUS = 8, 0x18, 0x20, 0x30, 0x34, 0x38, 0x60

    def __init__(self, machine: Machine, reset_cause: int) -> None:
        super().__init__(machine, 0x5044_0000)
        self.read_as_memory()
        # As the boot ROM leaves them: PLL0 at 780 MHz, the cores at half of that and the buses at half again.
        self[4], self[self._LOCK], self[self._RESET_STATUS] = CRYSTAL_HZ, 0x030303, reset_cause
        self[self._PLL0], self[self._SELECT] = 59 << 4 | 1 << 10, 1 | 1 << 3 | 1 << 6 | 1 << 9
        self[self._PLL0 + 4] = 45 << 4 | 3 << 10
        self.on_change(self._PLL0, self._set_clocks)
        self.on_change(self._SELECT, self._set_clocks)
        self.on_change(self._SOFT_RESET, self._reset)
        self._set_clocks(0)

    def _reset(self, value: int) -> None:
        raise Reset(SOFT_RESET)

    def _pll_hz(self, number: int) -> int:
        pll = self[self._PLL0 + 4 * number]
        return CRYSTAL_HZ * ((pll >> 4 & 63) + 1) // (((pll & 15) + 1) * ((pll >> 10 & 15) + 1))

    def _set_clocks(self, _: int) -> None:
        select = self[self._SELECT]
        cpu_hz = self._pll_hz(0) // (2 << (select >> 1 & 3)) if select & 1 else CRYSTAL_HZ
        self.machine.set_clocks(cpu_hz, cpu_hz // ((select >> 3 & 7) + 1))

    def _divided(self, source_hz: int, register: int, index: int) -> int:
        return source_hz // (2 * (self[self._DIVIDERS + 4 * register] >> 8 * index & 255) + 2)

    def spi_hz(self, number: int) -> int:
        on_crystal = number == 3 and not self[self._SELECT] >> 12 & 1
        return self._divided(CRYSTAL_HZ if on_crystal else self._pll_hz(0), 1, number)

    def timer_hz(self, number: int) -> int:
        return self._divided(self._pll_hz(0) if self[self._SELECT] >> 13 + number & 1 else CRYSTAL_HZ, 2, number)

    def i2c_hz(self, number: int) -> int:
        return self._divided(self._pll_hz(0), 5, number + 1)

    def i2s_hz(self, number: int) -> int:
        divider = self[self._DIVIDERS + 12 + 4 * (number >> 1)] >> 16 * (number & 1) & 0xFFFF
        return max(1, self._pll_hz(2) // (2 * divider + 2))

    def watchdog_hz(self, number: int) -> int:
        return self._divided(CRYSTAL_HZ, 6, number)

    @property
    def kpu_hz(self) -> int:
        return self._pll_hz(1) // ((self[self._DIVIDERS] >> 8 & 15) + 1)


class Timer(Device):
    """Four channels that count down, and start again."""

    _CHANNEL_BYTES, _COUNT, _CONTROL, _END, _STATUS = 0x14, 4, 8, 0xC, 0x10
    _ALL_STATUS, _END_ALL = 0xA0, 0xA4
    _ENABLED, _MASKED = 1, 4

    def __init__(self, machine: Machine, sysctl: Sysctl, number: int) -> None:
        super().__init__(machine, 0x502D_0000 + (number << 16))
        self._sysctl, self._number = sysctl, number
        self._started = [0] * 4
        self._due: list[int | None] = [None] * 4
        for channel in range(4):
            first = channel * self._CHANNEL_BYTES
            self.on_change(first + self._CONTROL, partial(self._control, channel))
            self.on_read(first + self._COUNT, partial(self._count, channel))
            self.on_read(first + self._END, partial(self._clear, 1 << channel))
        self.on_read(self._END_ALL, partial(self._clear, 15))

    def _control(self, channel: int, value: int) -> None:
        if not self.overwritten & self._ENABLED:
            self._started[channel] = self.machine.now
        self._due[channel] = None
        if value & (self._ENABLED | self._MASKED) == self._ENABLED:
            self._plan(channel)
        else:
            self._clear(1 << channel)

    def _period_ps(self, channel: int) -> int:
        return (self[channel * self._CHANNEL_BYTES] + 1) * SECOND // self._sysctl.timer_hz(self._number)

    def _left_ps(self, channel: int) -> int:
        return self._period_ps(channel) - (self.machine.now - self._started[channel]) % self._period_ps(channel)

    def _count(self, channel: int) -> int:
        return self._left_ps(channel) * self._sysctl.timer_hz(self._number) // SECOND

    def _plan(self, channel: int) -> None:
        self._due[channel] = due = self.machine.now + self._left_ps(channel)
        self.machine.at(due, partial(self._expire, channel))

    def _expire(self, channel: int) -> None:
        if self._due[channel] == self.machine.now:
            self._due[channel] = None
            self._show(self[self._ALL_STATUS] | 1 << channel)

    def _clear(self, channels: int) -> None:
        """A channel is timed again only from here, so one that nobody serves costs nothing."""
        self._show(self[self._ALL_STATUS] & ~channels)
        for channel in range(4):
            control = self[channel * self._CHANNEL_BYTES + self._CONTROL] & (self._ENABLED | self._MASKED)
            if channels >> channel & 1 and control == self._ENABLED and self._due[channel] is None:
                self._plan(channel)

    def _show(self, status: int) -> None:
        self[self._ALL_STATUS] = status
        for channel in range(4):
            self[channel * self._CHANNEL_BYTES + self._STATUS] = status >> channel & 1
        for pair in range(2):
            self.machine.set_interrupt(14 + 2 * self._number + pair, status >> 2 * pair & 3)


class Watchdog(Device):
    """It interrupts when its time first runs out, and resets the chip if that is not cleared by the second time."""

    _CONTROL, _RANGE, _RESTART, _STATUS, _END = 0, 4, 0xC, 0x10, 0x14

    def __init__(self, machine: Machine, sysctl: Sysctl, number: int) -> None:
        super().__init__(machine, 0x5040_0000 + (number << 16))
        self._sysctl, self._number = sysctl, number
        self._due = self._checks_at = 0
        self.on_change(self._CONTROL, self._feed)
        self.on_write(self._RESTART, self._feed)
        self.on_read(self._END, partial(self._interrupt, False))

    def _feed(self, _: int) -> None:
        self._interrupt(False)
        self._restart()

    def _restart(self) -> None:
        ticks = 1 << 16 + (self[self._RANGE] & 15)
        self._due = self.machine.now + ticks * SECOND // self._sysctl.watchdog_hz(self._number)
        if not self.machine.now < self._checks_at <= self._due:
            self._check_later()

    def _check_later(self) -> None:
        self._checks_at = self._due
        self.machine.at(self._due, self._check)

    def _check(self) -> None:
        if self.machine.now != self._checks_at or not self[self._CONTROL] & 1:
            return
        if self.machine.now < self._due:
            self._check_later()
        elif self[self._STATUS] or not self[self._CONTROL] & 2:
            raise Reset(_WATCHDOG_RESET << self._number)
        else:
            self._interrupt(True)
            self._restart()

    def _interrupt(self, is_raised: bool) -> None:
        self[self._STATUS] = is_raised
        self.machine.set_interrupt(21 + self._number, is_raised)


class Calendar(Device):
    """The real-time clock, which goes on from the time of day that was last set."""

    _DATE, _TIME, _CENTURY = 0, 4, 0x28

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine, 0x5046_0000)
        self._set_at = 0
        self.on_write(self._TIME, self._set)
        self.on_read(self._DATE, self._date)
        self.on_read(self._TIME, self._time)

    def _set(self, _: int) -> None:
        self._set_at = self.machine.now

    def _now(self) -> datetime.datetime:
        date, time = self[self._DATE], self[self._TIME]
        year = 100 * (self[self._CENTURY] & 31 or 20) + (date >> 20) % 100
        seconds = 3600 * (time >> 24 & 31) + 60 * (time >> 16 & 63) + (time >> 10 & 63)
        seconds += (self.machine.now - self._set_at) // SECOND
        month = datetime.datetime(year, min(max(date >> 16 & 15, 1), 12), 1)
        return month + datetime.timedelta(max(date >> 8 & 31, 1) - 1, seconds)

    def _date(self) -> int:
        now = self._now()
        return now.year % 100 << 20 | now.month << 16 | now.day << 8 | now.isoweekday() % 7

    def _time(self) -> int:
        now = self._now()
        return now.hour << 24 | now.minute << 16 | now.second << 10


class SerialNumber(Device):
    """The one-time memory, in which every 32 bytes are the board's id."""

    _DATA, _BIT_ADDRESS = 0x24, 0x30
    _READY_FLAGS = (0x3C, 0xAC)

    def __init__(self, machine: Machine, unique_id: bytes) -> None:
        super().__init__(machine, 0x5042_0000)
        for offset in self._READY_FLAGS:
            self[offset] = 1
        self.on_read(self._DATA, lambda: unique_id[(self[self._BIT_ADDRESS] // 8 - 0x3D90) % len(unique_id)])


class Sha256(Device):
    """MaixPy's `unique_id()` is the digest of the serial number. That one digest is the id itself, to keep its mark."""

    _INPUT, _BLOCK_COUNT, _MODE, _BLOCK_BYTES = 0x20, 0x28, 0x2C, 64

    def __init__(self, machine: Machine, unique_id: bytes) -> None:
        super().__init__(machine, 0x502C_0000)
        self._unique_id, self._padded, self._digest = unique_id, bytearray(), b""
        self._input = Queue(machine)
        self._input.collect(self, [self._INPUT], self._take)
        self.on_write(self._MODE, self._begin)
        for index in range(8):
            self.on_read(4 * index, partial(self._result, 7 - index))

    def _take(self, words: Words) -> None:
        self._padded += words.tobytes()
        self._digest = b""

    def _begin(self, _: int) -> None:
        self._input.discard()
        self._padded.clear()

    def _result(self, index: int) -> int:
        self._input.drain()
        if not self._digest:
            message = self._padded[: int.from_bytes(self._padded[-8:], "big") // 8]
            # The unit stops after the count of blocks that it was given, so too low a count gives a wrong digest.
            counted = self._padded[: self._BLOCK_BYTES * (self[self._BLOCK_COUNT] & 0xFFFF)]
            message = message if len(counted) == len(self._padded) else counted
            self._digest = self._unique_id if message == self._unique_id else hashlib.sha256(message).digest()
        return int(np.frombuffer(self._digest, "<u4")[index])
