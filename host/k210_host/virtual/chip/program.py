"""A program on the emulated chip, as a stage of the board: the chip is put together and joined to the wire."""

from k210_host.base import slip
from k210_host.base.flash_map import BLOCK_BYTES, FILE_SYSTEM_START
from k210_host.virtual.chip.camera import CameraModule, Dvp
from k210_host.virtual.chip.card import Card, make_card
from k210_host.virtual.chip.i2c import I2c, PowerChip, SoftwareBus, Target
from k210_host.virtual.chip.kpu import Kpu
from k210_host.virtual.chip.lcd import Glass, Lcd
from k210_host.virtual.chip.machine import Crash, Device, Machine, picoseconds
from k210_host.virtual.chip.pins import CONSOLE_RX, CONSOLE_TX, Pins
from k210_host.virtual.chip.spi import Dma, FlashBus, Spi
from k210_host.virtual.chip.state import SECOND
from k210_host.virtual.chip.streams import I2s, UartDma
from k210_host.virtual.chip.system import PIN_RESET, Calendar, SerialNumber, Sha256, Sysctl, Timer, Watchdog
from k210_host.virtual.events import Disconnected, Jump, Reset
from k210_host.virtual.stage import Parts, Stage
from k210_host.virtual.wire import garbled, rates_match, wire_time_s

_KPU_RAM, _NOISE_BYTES = 0x4060_0000, 4096
_NULL_OBJECT_BYTES = 256
_PLIC_PENDING = 0x0C00_1000
_MISSING_UNITS = {
    0x4200_0000: "FFT",
    0x5024_0000: "SPI slave",
    0x5045_0000: "AES",
}
_LONGEST_RUN_S = 0.05
_WRITE_REQUEST = slip.END + b"\xd4\0"
_SETTLING_S = 0.1
_STUB_BATCH_BYTES = 128


class Program(Stage):
    hears_each_byte = True

    def __init__(self, parts: Parts, program: bytes, reset_cause: int = 0) -> None:
        self._parts, self._wire, self._born_s = parts, parts.wire, parts.wire.now_s
        self.machine = machine = Machine(program)
        machine.memory(_KPU_RAM, _NOISE_BYTES)[:] = list(parts.power_up_noise(_NOISE_BYTES))
        sysctl, dma = Sysctl(machine, reset_cause or PIN_RESET), Dma(machine)
        self._pins = Pins(machine, parts.header, self._born_s)
        self.flash_bus = FlashBus(machine, sysctl, dma, parts.flash, self._spoils_write)
        self._power = PowerChip()
        self._pins.buses = {pins: SoftwareBus(self._power).follow for pins in PowerChip.PINS}
        self.sensor = CameraModule(machine, parts.options, parts.scene, self._power)
        if not isinstance(parts.screen, Glass):
            parts.screen = Glass()
        Lcd(machine, sysctl, dma, self._pins, parts.screen, self.sensor.camera.note_use)
        if parts.card:
            if not parts.card.exists():
                make_card(parts.card)
            Card(machine, sysctl, dma, parts.card)
        else:
            Spi(machine, sysctl, dma, 1)
        Dvp(machine, self.sensor, parts.options.fps or self.sensor.sensor.fps, self._before_frame)
        Kpu(machine, sysctl, dma, parts.options, self.sensor.camera.note_use)
        SerialNumber(machine, parts.unique_id)
        Sha256(machine, parts.unique_id)
        Calendar(machine)
        for number in range(3):
            I2c(machine, sysctl, self._pins, number, self._find_on_i2c)
            I2s(machine, sysctl, dma, number)
            UartDma(machine, dma, 1 + number)
            Timer(machine, sysctl, number)
        for number in range(2):
            Watchdog(machine, sysctl, number)
        # MaixPy reads through a null pointer when it has no config.json, and M5Stack's build writes through one at the
        # end of its start-up sound. A real chip lets them. Here a null object always reads as zeros.
        null_page = Device(machine, 0)
        null_page.read_as_memory()
        for offset in range(0, _NULL_OBJECT_BYTES, 4):
            null_page.on_change(offset, lambda _: null_page.words.fill(0))
        Device(machine, _PLIC_PENDING)
        parts.header.on_drive, parts.header.on_serial = self._sense_pins, self._hear_on_pin

    def receive(self, data: bytes) -> None:
        self._pins.hear(CONSOLE_RX, data, self._wire.sending_baud)

    def run_until(self, deadline_s: float) -> float:
        if self.machine.is_dead:
            return deadline_s
        # A limit on each run lets the user's Ctrl-C in.
        until_s = min(deadline_s, self._wire.now_s + _LONGEST_RUN_S)
        until_ps = picoseconds(until_s - self._born_s)
        try:
            self.machine.run(until_ps)
        except Crash as crash:
            self._hand_over()
            self._report(crash)
        except Reset:
            self._wire.now_s = min(until_s, max(self._wire.now_s, self._now_s))
            raise
        finally:
            self._hand_over()
        return until_s if self.machine.now >= until_ps else self._now_s

    def stop(self, power_lost: bool = False) -> None:
        self.machine.close()

    @property
    def _now_s(self) -> float:
        return self._born_s + self.machine.now / SECOND

    def _hand_over(self) -> None:
        for pin, baud, data, start_ps in self._pins.take_sent():
            start_s = self._born_s + start_ps / SECOND
            if pin == CONSOLE_TX:
                self.sensor.camera.note_use()
                self._wire.arrive(data, baud, start_s)
            else:
                self._parts.header.send(pin, data, baud, start_s)
        self._wire.board_baud = self._pins.listening_baud(CONSOLE_RX) or self._wire.board_baud

    def _sense_pins(self) -> None:
        self._pins.update()
        self.machine.disturb()

    def _hear_on_pin(self, pin: int, data: bytes, baud: int) -> None:
        if own := self._pins.listening_baud(pin):
            self._pins.hear(pin, data if rates_match(baud, own) else garbled(data, baud, own), baud)

    def _report(self, crash: Crash) -> None:
        """Say it as the SDK's own handler does, which the firmware may be in no state to run."""
        core, address = self.machine.place
        self.machine.halt()
        missing = _MISSING_UNITS.get(int(self.machine.state["fault_address"]) & ~0xFFFF)
        detail = f"it has no {missing} unit" if missing else crash.detail
        text = f"the emulated chip crashed: {crash.kind} at {address:#x} on core {core}" + f"; {detail}" * bool(detail)
        self._parts.crash = text
        dump = f"\r\ncore dump: {crash.kind}\r\nCause {crash.cause:#018x}, EPC {address:#018x}\r\n[virtual] {text}\r\n"
        self._wire.arrive(dump.encode(), self._wire.host_baud, self._now_s)

    def _spoils_write(self, address: int) -> bool:
        """A write is a block of 64 KiB outside the file system, and it is that block's first byte that goes wrong."""
        size = self._parts.flash.size_bytes
        is_write = address % BLOCK_BYTES == 0 and address % size < FILE_SYSTEM_START % size
        return is_write and self._parts.strikes("bad-write")

    def _find_on_i2c(self, address: int, clock_pin: int) -> Target | None:
        """A config.json may move the camera to any pins but the power chip's."""
        if clock_pin in dict(PowerChip.PINS):
            return self._power if address == self._power.address else None
        return self.sensor if address == self.sensor.address and self.sensor.is_present else None

    def _before_frame(self) -> bool:
        """Strike any fault that is due, and say whether the camera still gives a picture."""
        if self.machine.is_halted or self._is_due("dead-camera"):
            return False
        if self._is_due("core-dump"):
            raise Crash("misaligned load", 4, "this was asked for with fault=core-dump")
        if self._is_due("reset"):
            raise Reset
        if self._is_due("unplug"):
            raise Disconnected
        if self._is_due("silence"):
            self.machine.halt()
        return True

    def _is_due(self, fault: str) -> bool:
        faults = self._parts.options.faults
        return fault in faults and self.sensor.camera.frames >= max(1, faults[fault])


class FlashStub(Program):
    """What the boot ROM was sent and told to run. The crc-reply fault is planted on the way in."""

    def __init__(self, parts: Parts, jump: Jump) -> None:
        super().__init__(parts, jump.program)
        self._tail, self._spoils_request = b"", False
        # A stub does nothing else while a request comes in, so it is woken for a batch of bytes and not for each.
        self.machine.state["uarts"]["slack"] = _STUB_BATCH_BYTES - 1
        if jump.told:
            self._catch_up(jump.told)

    def _catch_up(self, told: list[tuple[int, bytes]]) -> None:
        """All but the last request have been answered already, so they are put into the past."""
        for baud, request in told:
            self._run_unheard(_SETTLING_S)
            self._pins.hear(CONSOLE_RX, self._spoilt(request), baud)
            self._run_unheard(wire_time_s(len(request) - 1, baud))
        self._born_s -= self.machine.now / SECOND

    def _run_unheard(self, seconds: float) -> None:
        until_ps = self.machine.now + picoseconds(seconds)
        while self.machine.now < until_ps:
            self.machine.run(until_ps)
            list(self._pins.take_sent())

    def receive(self, data: bytes) -> None:
        super().receive(self._spoilt(data))

    def _spoilt(self, data: bytes) -> bytes:
        begins_at = (self._tail + data).find(_WRITE_REQUEST)
        self._tail = (self._tail + data)[1 - len(_WRITE_REQUEST) :]
        if begins_at >= 0:
            self._spoils_request = self._parts.strikes("crc-reply")
        # A byte past the header whose lowest bit has no part in the framing.
        for at in range(len(data) - 1, max(0, begins_at + 16), -1) if self._spoils_request else ():
            if data[at] < 0x80:
                self._spoils_request = False
                return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]
        return data
