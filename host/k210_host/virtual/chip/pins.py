"""What reaches the chip's pins: the FPIOA, which gives each pin a function, the two GPIO units and the UARTs."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from k210_host.virtual.chip.machine import Device, Machine, picoseconds
from k210_host.virtual.chip.state import LINE_BYTES, NEVER, PAGE_WORDS, SECOND
from k210_host.virtual.header import PIN_COUNT, Header
from k210_host.virtual.wire import wire_time_s

CONSOLE_RX, CONSOLE_TX = 4, 5
_RX_FUNCTIONS = (18, 64, 66, 68)
_TX_FUNCTIONS = tuple(function + 1 for function in _RX_FUNCTIONS)
_FIRST_FAST_GPIO, _FIRST_GPIO, _LAST_GPIO, _UNUSED = 24, 56, 63, 120
_PULL_UP, _PULL_DOWN = 1 << 16, 1 << 17
_ALL = 0xFFFF_FFFF


class Sent(NamedTuple):
    pin: int
    baud: int
    data: bytes
    start_ps: int


class Pins:
    _IN, _OUT_ENABLE, _OUT = 0, 8, 0xC
    # Each is an enable register, followed by its pending register.
    _RISE, _FALL, _HIGH, _LOW = 0x18, 0x20, 0x28, 0x30
    _SLOW_OUT, _SLOW_DIRECTION, _SLOW_IN = 0, 4, 0x50

    def __init__(self, machine: Machine, header: Header, born_s: float) -> None:
        self._machine, self._header, self._born_s = machine, header, born_s
        self._fpioa, self._fast, self._slow = (Device(machine, at) for at in (0x502B_0000, 0x3800_1000, 0x5020_0000))
        self._uarts = machine.state["uarts"]
        self._gpio_pins: dict[int, int] = {}
        self.buses: dict[tuple[int, int], Callable[[bool, bool], bool]] = {}
        """By a clock pin and a data pin: what takes their levels, and says whether it pulls the data low."""
        self._fpioa.read_as_memory()
        self._fpioa.words[:PIN_COUNT] = _UNUSED
        # The boot ROM leaves UART3 on the console's pins, at 115200 baud and with its receive interrupt off.
        self._fpioa.words[[CONSOLE_RX, CONSOLE_TX]] = _RX_FUNCTIONS[3], _TX_FUNCTIONS[3]
        rom_uart, ticks = self._uarts[3], int(machine.state["apb_hz"]) // 115_200
        rom_uart["bit_ticks"], rom_uart["latch_low"] = ticks, ticks >> 4
        machine.state["registers"][3 * PAGE_WORDS + 48] = ticks & 15
        for pin in range(PIN_COUNT):
            self._fpioa.on_change(4 * pin, partial(self._assign, pin))
        for device, offsets in ((self._fast, (self._OUT_ENABLE, self._OUT)), (self._slow, (0, self._SLOW_DIRECTION))):
            for offset in offsets:
                device.on_change(offset, self.update)
        for enable in (self._RISE, self._FALL, self._HIGH, self._LOW):
            self._fast.on_change(enable, self.update)
            self._fast.on_write(enable + 4, partial(self._clear_pending, enable + 4))
        self._route()

    @property
    def outputs(self) -> int:
        """Both units are treated as one, whose bits 32 and up are the slow unit's."""
        return self._fast[self._OUT] | self._slow[self._SLOW_OUT] << 32

    def pin_of(self, function: int) -> int:
        """-1 if no pin has that function."""
        return self._pins_by_function.get(function, -1)

    def _assign(self, pin: int, value: int) -> None:
        self._gpio_pins.pop(pin, None)
        self._header.output(pin, None)
        if _FIRST_FAST_GPIO <= value & 255 <= _LAST_GPIO:
            self._gpio_pins[pin] = value & 255
        self._route()
        self.update()

    def _route(self) -> None:
        functions = (self._fpioa.words[:PIN_COUNT] & 255).tolist()
        self._pins_by_function = {function: functions.index(function) for function in functions}
        self._uarts["tx_pin"] = [self.pin_of(function) for function in _TX_FUNCTIONS]

    def _clear_pending(self, offset: int, value: int) -> None:
        self._fast[offset] = self._fast.overwritten & ~value
        self.update()

    def update(self, _: int = 0) -> None:
        fast, slow, outputs, levels = self._fast, self._slow, self.outputs, 0
        is_output = fast[self._OUT_ENABLE] | slow[self._SLOW_DIRECTION] << 32
        at_s = self._born_s + self._machine.now / SECOND
        for pin, function in self._gpio_pins.items():
            bit = function - _FIRST_FAST_GPIO
            self._header.output(pin, outputs >> bit & 1 if is_output >> bit & 1 else None, at_s)
            level = self._header.level(pin)
            # A pin that nothing pulls either way reads high, as most are wired.
            levels |= (not self._fpioa[4 * pin] & _PULL_DOWN if level is None else level) << bit
        for (clock, data), follow in self.buses.items():
            is_wired = clock in self._gpio_pins and data in self._gpio_pins
            if is_wired and follow(self._header.level(clock) != 0, self._header.level(data) != 0):
                levels &= ~(1 << self._gpio_pins[data] - _FIRST_FAST_GPIO)
        before, now, slow[self._SLOW_IN] = fast[self._IN], levels & _ALL, levels >> 32
        fast[self._IN], raised = now, 0
        for enable, bits in zip(
            (self._RISE, self._FALL, self._HIGH, self._LOW), (now & ~before, before & ~now, now, ~now), strict=True
        ):
            fast[enable + 4] |= bits & _ALL
            raised |= fast[enable] & fast[enable + 4]
        # The 32 interrupts begin with number 34.
        sources = self._machine.state["raised"]
        sources[1], sources[2] = sources[1] & 3 | raised << 2 & _ALL, raised >> 30

    def _listener(self, pin: int) -> int | None:
        function = self._fpioa[4 * pin] & 255 if 0 <= pin < PIN_COUNT else _UNUSED
        return _RX_FUNCTIONS.index(function) if function in _RX_FUNCTIONS else None

    def listening_baud(self, pin: int) -> int | None:
        if (index := self._listener(pin)) is None:
            return None
        hz = self._machine.state["apb_hz" if index else "cpu_hz"]
        return max(1, int(hz // max(1, self._uarts["bit_ticks"][index])))

    def hear(self, pin: int, data: bytes, baud: int) -> None:
        """These bytes start to arrive now, or after those that are on their way."""
        if (index := self._listener(pin)) is None or not data:
            return
        uart = self._uarts[index]
        data = data[: LINE_BYTES - (uart["line_count"] - uart["line_taken"])]
        uart["line"].put(uart["line_count"] + np.arange(len(data)), np.frombuffer(data, np.uint8), mode="wrap")
        uart["line_count"] += len(data)
        uart["line_ps"] = picoseconds(wire_time_s(1, baud))
        if uart["arrives_at"] == NEVER:
            uart["arrives_at"] = self._machine.now + min(1 + uart["slack"], len(data)) * uart["line_ps"]

    def take_sent(self) -> Iterator[Sent]:
        """The bytes that have wholly left the UARTs."""
        state = self._machine.state
        rows = state["sent"][: state["sent_count"]].tolist()
        state["sent_count"] = 0
        for (pin, byte_ps), group in groupby(rows, lambda row: (row[0], row[2])):
            _, data, _, ends = zip(*group, strict=True)
            yield Sent(pin, max(1, 10 * SECOND // byte_ps), bytes(data), ends[0] - byte_ps)
