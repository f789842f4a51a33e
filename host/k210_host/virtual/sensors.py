"""The camera sensors, as MaixPy's drivers show them to be. To add one, write its class and list it in `SENSORS`."""

from typing import ClassVar, Literal, NamedTuple

QVGA = (320, 240)
PixelFormat = Literal["yuv", "rgb565", "luma"]


class Output(NamedTuple):
    """What a sensor is set to send."""

    frame_size: tuple[int, int] = QVGA
    mirrored: bool = False
    flipped: bool = False
    pixel_format: PixelFormat = "yuv"
    crop: tuple[int, int, int, int] | None = None
    """The x, y, width and height of the part of the frame that is sent, if that is not all of it."""


class Sensor:
    """A file of registers on an I2C bus. Where there are pages, a register's number is 256 * page + address."""

    name: str
    driver_id: int
    """What `sensor.get_id()` gives."""
    address: int
    address_bytes = 1
    identity: ClassVar[dict[int, int]]
    """These registers read the same on every page."""
    page_register: int | None = None
    reset_register: int
    """Its highest bit resets the sensor."""
    fps = 30.0

    # What MaixPy's driver makes of it. The stand-in has no driver, and goes by these.
    driver_mirrors = False
    driver_can_turn = True
    driver_crops = False
    driver_mistakes_format = False

    def __init__(self) -> None:
        self._registers: dict[int, int] = {}
        self._page = 0

    def reset(self) -> None:
        self._registers.clear()
        self._page = 0

    def read(self, address: int) -> int:
        if address == self.page_register:
            return self._page
        return self.identity.get(address, self[256 * self._page + address])

    def write(self, address: int, value: int) -> bool:
        """Return whether this has reset the sensor."""
        register = address if address == self.page_register else 256 * self._page + address
        if register == self.reset_register and value & 0x80:
            self.reset()
            return True
        if address == self.page_register:
            self._page = value & 3
        else:
            self._registers[register] = value
        return False

    def __getitem__(self, register: int) -> int:
        return self._registers.get(register, 0)

    def _word(self, register: int) -> int:
        return self[register] << 8 | self[register + 1]

    def _bit(self, register: int, number: int) -> bool:
        return bool(self[register] >> number & 1)

    def output(self) -> Output:
        raise NotImplementedError


def _size(width: int, height: int) -> tuple[int, int]:
    return (width, height) if width and height else QVGA


def _format(is_rgb565: bool) -> PixelFormat:
    return "rgb565" if is_rgb565 else "yuv"


class Ov2640(Sensor):
    name, driver_id, address, page_register, reset_register = "ov2640", 0x2642, 0x30, 0xFF, 0x112
    identity: ClassVar = {0x0A: 0x26, 0x0B: 0x42, 0x1C: 0x7F, 0x1D: 0xA2}
    driver_mirrors = True

    def reset(self) -> None:
        """The page register outlives a reset."""
        self._registers.clear()

    def output(self) -> Output:
        high = self[0x5C]
        size = _size(4 * (self[0x5A] | (high & 3) << 8), 4 * (self[0x5B] | (high & 4) << 6))
        return Output(size, self._bit(0x104, 7), self._bit(0x104, 6), _format(self[0xDA] & 0xC == 8))


class Ov7740(Sensor):
    name, driver_id, address, reset_register, fps = "ov7740", 0x7742, 0x21, 0x12, 50.0
    identity: ClassVar = {0x0A: 0x77, 0x0B: 0x42, 0x1C: 0x7F, 0x1D: 0xA2}

    def output(self) -> Output:
        return Output(_size(4 * self[0x31], 2 * self[0x32]), self._bit(0x0C, 6), self._bit(0x0C, 7))


class _OmniVision16(Sensor):
    address, address_bytes, reset_register = 0x3C, 2, 0x3008

    def _turned(self, mirrored: bool, flipped: bool) -> Output:
        size = _size(self._word(0x3808), self._word(0x380A))
        return Output(size, mirrored, flipped, _format(self[0x4300] >> 4 == 6))


class Ov5642(_OmniVision16):
    name, driver_id, driver_mirrors = "ov5642", 0x5642, True
    identity: ClassVar = {0x300A: 0x56, 0x300B: 0x42}

    def output(self) -> Output:
        return self._turned(self._bit(0x3818, 6), self._bit(0x3818, 5))


class Ov5640(_OmniVision16):
    name, driver_id = "ov5640", 0x5640
    identity: ClassVar = {0x300A: 0x56, 0x300B: 0x40}

    def output(self) -> Output:
        # Its driver sets the flip bits for an upright picture.
        return self._turned(self._bit(0x3821, 1), not self._bit(0x3820, 1))


class Ov3660(_OmniVision16):
    name, driver_id, driver_can_turn, driver_mistakes_format = "ov3660", 0x3660, False, True
    identity: ClassVar = {0x300A: 0x36, 0x300B: 0x60}

    def output(self) -> Output:
        return self._turned(self._bit(0x3821, 1), self._bit(0x3820, 1))


class _GalaxyCore(Sensor):
    page_register = reset_register = 0xFE


class Gc0328(_GalaxyCore):
    name, driver_id, address, driver_crops = "gc0328", 0x9D, 0x21, True
    identity: ClassVar = {0xF0: 0x9D}

    def output(self) -> Output:
        step = self[0x59] & 7 or 2
        y, x, height, width = map(self._word, range(0x51, 0x59, 2))
        crop = (x, y, width, height) if self._bit(0x50, 0) else None
        pixel_format = _format(self[0x44] & 31 == 6)
        return Output((640 // step, 480 // step), self._bit(0x17, 0), self._bit(0x17, 1), pixel_format, crop)


class Gc2145(_GalaxyCore):
    # Its driver's exposure levels last from 50 to 120 ms. This is the third of the four, for a room's light.
    name, driver_id, address, fps = "gc2145", 0x45, 0x3C, 12.5
    identity: ClassVar = {0xF0: 0x21, 0xF1: 0x45}

    def output(self) -> Output:
        size = _size(self._word(0x97), self._word(0x95))
        return Output(size, self._bit(0x17, 0), self._bit(0x17, 1), _format(self[0x84] & 31 == 6))


SENSORS: dict[str, type[Sensor]] = {
    sensor.name: sensor for sensor in (Ov2640, Ov5642, Ov5640, Ov7740, Ov3660, Gc0328, Gc2145)
}
