"""The camera module on its I2C bus, and the DVP port that takes its pictures."""

from collections.abc import Callable

import numpy as np

from k210_host.virtual.camera import Camera, Scene
from k210_host.virtual.chip.i2c import PowerChip, Target
from k210_host.virtual.chip.machine import Device, Machine
from k210_host.virtual.chip.state import SECOND
from k210_host.virtual.options import Options
from k210_host.virtual.sensors import SENSORS, PixelFormat
from k210_host.vision.preprocess import Pixels

_DEFAULT_SETTLE_S = 2.0
# Drivers pause for up to 140 ms within a set-up.
_END_OF_SET_UP_S = 0.2


class CameraModule(Target):
    """Exposure starts to settle when the writes that follow a reset have ended, which is the worst case."""

    def __init__(self, machine: Machine, options: Options, scene: Scene, power: PowerChip) -> None:
        self._machine, self._options, self._power = machine, options, power
        self.sensor = SENSORS[options.sensor]()
        self.address, self.address_bytes = self.sensor.address, self.sensor.address_bytes
        self.camera = Camera(options, scene, _DEFAULT_SETTLE_S)
        self._set_up_s = 0.0

    @property
    def is_present(self) -> bool:
        is_powered = self._options.sensor_power == "always" or self._power.powers_camera
        return is_powered and self._options.faults.get("dead-camera") != 0

    def reset(self) -> None:
        self.sensor.reset()
        self._restart()

    def read(self, register: int) -> int:
        return self.sensor.read(register)

    def write(self, register: int, value: int) -> None:
        if self.sensor.write(register, value) or self._now_s - self._set_up_s < _END_OF_SET_UP_S:
            self._restart()

    def picture(self, width: int, height: int, taken_as: PixelFormat) -> Pixels:
        if not (width and height):
            return np.zeros((3, 0, 0), np.uint8)
        return self.camera.capture(self._now_s, (width, height), self.sensor.output(), taken_as)

    def _restart(self) -> None:
        self._set_up_s = self._now_s
        self.camera.restart(self._now_s)

    @property
    def _now_s(self) -> float:
        return self._machine.now / SECOND


class Dvp(Device):
    """It signals the start of each frame, and stores the frame if the driver asks for it by then."""

    _CONFIG, _PLANES, _SENSOR_CLOCK, _SCCB_DATA, _SCCB_REQUEST, _STATUS, _DISPLAY = 0, 4, 0x10, 0x14, 0x18, 0x20, 0x28
    _STARTED, _FINISHED, _CONVERT, _SCCB = 1, 1 << 8, 3 << 16, 3 << 24
    _TO_KPU, _TO_DISPLAY, _AUTOMATIC, _BURSTS = 1 << 2, 1 << 3, 1 << 4, 1 << 8
    _RESET_PIN = 1 << 16
    _FORMATS: tuple[PixelFormat, ...] = ("rgb565", "yuv", "yuv", "luma")

    def __init__(self, machine: Machine, module: CameraModule, fps: float, before_frame: Callable[[], bool]) -> None:
        super().__init__(machine, 0x5043_0000)
        self._module, self._before_frame = module, before_frame
        self._is_clocked = self._is_converting = False
        self._frame_ps = round(SECOND / fps)
        # A tenth of each frame is blank.
        self._half_read_out_ps = self._frame_ps * 9 // 20
        self.on_change(self._SENSOR_CLOCK, self._drive_pins)
        self.on_change(self._CONFIG, self._show)
        self.on_write(self._STATUS, self._command)

    def _drive_pins(self, value: int) -> None:
        if (value ^ self.overwritten) & self._RESET_PIN:
            self._module.reset()
        if self._module.is_present and not self._is_clocked:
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
        reply, module = 0xFF, self._module
        if request >> 1 & 0x7F == module.address and module.is_present:
            if request & 1:
                module.begin()
                for byte in request.to_bytes(4, "little")[1 : 1 + length]:
                    module.hear(byte)
            else:
                reply = module.answer()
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
        pixels = self._module.picture(width, height, self._FORMATS[config >> 9 & 3])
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
