"""An OV2640 sensor, the I2C bus that sets it up, and the DVP port that takes its pictures."""

from collections import deque
from collections.abc import Callable

import numpy as np

from k210_host.virtual.camera import QVGA, Scene
from k210_host.virtual.chip.machine import Device, Machine
from k210_host.virtual.chip.state import SECOND
from k210_host.virtual.chip.system import Sysctl
from k210_host.vision import rgb565
from k210_host.vision.preprocess import Pixels

_SENSOR_ADDRESS = 0x30
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


class Sensor:
    _BANK, _RESET, _ORIENTATION, _WIDTH, _HEIGHT, _SIZE_HIGH = (
        0xFF,
        (1, 0x12),
        (1, 0x04),
        (0, 0x5A),
        (0, 0x5B),
        (0, 0x5C),
    )
    _IDENTITY = ((0x0A, 0x26), (0x0B, 0x42), (0x1C, 0x7F), (0x1D, 0xA2))
    # MaixPy's driver starts with the mirror bit set. Its picture is taken to be the right way round.
    _UPRIGHT, _MIRROR, _FLIP = 0x80, 0x80, 0x40

    def __init__(self, scene: Scene, is_present: bool) -> None:
        self.is_present = is_present
        self.frames = 0
        self.writes: deque[tuple[int, int]] = deque(maxlen=10_000)
        """Each register that was written, with its value."""
        self._scene, self._bank = scene, 0
        self._registers: dict[tuple[int, int], int] = {}

    def read(self, register: int) -> int:
        stored = self._bank if register == self._BANK else self._registers.get((self._bank, register), 0)
        return dict(self._IDENTITY).get(register, stored)

    def write(self, register: int, value: int) -> None:
        self.writes.append((register, value))
        if register == self._BANK:
            self._bank = value & 1
        elif (self._bank, register) == self._RESET and value & 0x80:
            self._registers, self.frames = {}, 0
        else:
            self._registers[self._bank, register] = value

    def picture(self, width: int, height: int) -> Pixels:
        low_width, low_height, high = (
            self._registers.get(key, 0) for key in (self._WIDTH, self._HEIGHT, self._SIZE_HIGH)
        )
        size = 4 * (low_width | (high & 3) << 8), 4 * (low_height | (high & 4) << 6)
        turned = self._registers.get(self._ORIENTATION, self._UPRIGHT) ^ self._UPRIGHT
        mirrored, flipped = bool(turned & self._MIRROR), bool(turned & self._FLIP)
        return self._scene.frame(self.frames, width, height, size if all(size) else QVGA, mirrored, flipped)


class I2c(Device):
    """A controller. The sensor answers on whichever one is used."""

    _TARGET, _DATA, _HIGH_TICKS, _CLEAR_ABORT, _STATUS, _RECEIVED, _ABORT = 4, 0x10, 0x14, 0x54, 0x70, 0x78, 0x80
    _ACTIVE, _EMPTY, _READ = 1, 6, 0x100
    _TICKS_PER_BYTE = 18

    def __init__(self, machine: Machine, sysctl: Sysctl, number: int, sensor: Sensor) -> None:
        super().__init__(machine, 0x5028_0000 + (number << 16))
        self._sysctl, self._number, self._sensor = sysctl, number, sensor
        self._pointer, self._idle_at = 0, 0
        self._replies: deque[int] = deque()
        self[self._STATUS] = self._EMPTY
        self.on_write(self._DATA, self._send)
        self.on_read(self._DATA, self._take)
        self.on_read(self._CLEAR_ABORT, lambda: self.__setitem__(self._ABORT, 0))

    def _send(self, value: int) -> None:
        is_first = self[self._STATUS] == self._EMPTY
        if self[self._TARGET] & 0x3FF != _SENSOR_ADDRESS or not self._sensor.is_present:
            self[self._ABORT] = 1
            return
        if value & self._READ:
            self._replies.append(self._sensor.read(self._pointer))
        elif is_first:
            self._pointer = value & 255
        else:
            self._sensor.write(self._pointer, value & 255)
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


class Dvp(Device):
    """It signals the start of each frame, and stores the frame if the driver asks for it by then."""

    _CONFIG, _PLANES, _SENSOR_CLOCK, _SCCB_DATA, _SCCB_REQUEST, _STATUS, _DISPLAY = 0, 4, 0x10, 0x14, 0x18, 0x20, 0x28
    _STARTED, _FINISHED, _CONVERT, _SCCB = 1, 1 << 8, 3 << 16, 3 << 24
    _TO_KPU, _TO_DISPLAY, _AUTOMATIC, _BURSTS = 1 << 2, 1 << 3, 1 << 4, 1 << 8
    _FORMAT, _FROM_RGB565, _ONLY_LUMA = 3 << 9, 0, 3 << 9

    def __init__(self, machine: Machine, sensor: Sensor, fps: float, before_frame: Callable[[], bool]) -> None:
        super().__init__(machine, 0x5043_0000)
        self._sensor, self._before_frame = sensor, before_frame
        self._is_clocked = self._is_converting = False
        self._sccb_pointer = 0
        self._frame_ps = round(SECOND / fps)
        # A tenth of each frame is blank.
        self._half_read_out_ps = self._frame_ps * 9 // 20
        self.on_change(self._SENSOR_CLOCK, self._start_clock)
        self.on_change(self._CONFIG, self._show)
        self.on_write(self._STATUS, self._command)

    def _start_clock(self, _: int) -> None:
        if self._sensor.is_present and not self._is_clocked:
            self._is_clocked = True
            self.machine.at((self.machine.now // self._frame_ps + 1) * self._frame_ps, self._start_frame)

    def _command(self, value: int) -> None:
        """A flag is cleared by writing it together with the bit above it."""
        self[self._STATUS] = self.overwritten & ~(value & value >> 1 & (self._STARTED | self._FINISHED))
        self._is_converting |= value & self._CONVERT == self._CONVERT
        if value & self._SCCB == self._SCCB:
            self._exchange_sccb(self[self._SCCB_REQUEST], self[self._SCCB_DATA] & 3)
        self._show()

    def _exchange_sccb(self, request: int, length: int) -> None:
        """The port's own way to reach the sensor, which some builds use in place of I2C."""
        reply = 0xFF
        if request >> 1 & 0x7F == _SENSOR_ADDRESS and self._sensor.is_present:
            if request & 1:
                self._sccb_pointer = request >> 8 & 255
            if request & 1 and length == 2:
                self._sensor.write(self._sccb_pointer, request >> 16 & 255)
            reply = self._sensor.read(self._sccb_pointer)
        self[self._SCCB_DATA] = self[self._SCCB_DATA] & 0xFF_FFFF | reply << 24

    def _show(self, _: int = 0) -> None:
        config, status = self[self._CONFIG], self[self._STATUS]
        self.machine.set_interrupt(24, config & status & self._STARTED or (config & 2 and status & self._FINISHED))

    def _start_frame(self) -> None:
        self[self._STATUS] |= self._STARTED
        self._show()
        self.machine.at(self.machine.now + self._half_read_out_ps, self._half_way)
        self.machine.at(self.machine.now + self._frame_ps, self._start_frame)

    def _half_way(self) -> None:
        """Storing a frame in two halves lets a buffer that is read too early show it."""
        config = self[self._CONFIG]
        width, height = (config >> 12 & 255) * (32 if config & self._BURSTS else 8), config >> 20 & 1023
        if not (self._is_converting or config & self._AUTOMATIC) or not self._before_frame():
            return
        pixels = self._sensor.picture(width, height) if width and height else np.zeros((3, 0, 0), np.uint8)
        # MaixPy runs an OV2640 in YUV, from which the KPU's planes get all eight bits of each colour.
        if config & self._FORMAT == self._FROM_RGB565:
            pixels = rgb565.reduce(pixels)
        elif config & self._FORMAT == self._ONLY_LUMA:
            pixels = np.tensordot(_LUMA, pixels, 1).round().astype(np.uint8)[None].repeat(3, 0)
        self._sensor.frames += 1
        self._store(pixels, 0, height // 2)

        def finish() -> None:
            if self[self._CONFIG] >> 12 == config >> 12:
                self._store(pixels, height // 2, height)
            self._is_converting = False
            self[self._STATUS] |= self._FINISHED
            self._show()

        self.machine.at(self.machine.now + self._half_read_out_ps, finish)

    def _store(self, pixels: Pixels, first_row: int, end_row: int) -> None:
        part, skipped = pixels[:, first_row:end_row].reshape(3, -1 if pixels.size else 0), first_row * pixels.shape[2]
        for index, plane in enumerate(part):
            if self[self._CONFIG] & self._TO_KPU and (address := self[self._PLANES + 4 * index]):
                self.machine.memory(address + skipped, len(plane))[:] = plane
        if self[self._CONFIG] & self._TO_DISPLAY and (address := self[self._DISPLAY]):
            red, green, blue = part.astype(np.uint16)
            pairs = (red >> 3 << 11 | green >> 2 << 5 | blue >> 3).view("<u4")
            # The first pixel of each pair is the word's upper half.
            self.machine.memory(address + 2 * skipped, pairs.nbytes)[:] = (pairs << 16 | pairs >> 16).view(np.uint8)
