"""Each sensor and the power chip, over I2C, with the registers that MaixPy's drivers write."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from support.riscv import Monitor, board_with
from support.virtual import open_port

FPIOA, GPIOHS, I2C0, DVP, KPU_RAM = 0x502B_0000, 0x3800_1000, 0x5028_0000, 0x5043_0000, 0x4060_0000
I2C0_CLOCK, RESET_PIN = 126, 1 << 16
YUV, RGB565 = 1, 0
# The address; the id's register and its two bytes; the writes for a true picture, for a mirror and for a flip.
SENSORS = {
    "ov2640": (0x30, "0a", "2642", "ff01 0428", "04a8", "0478"),
    "ov7740": (0x21, "0a", "7742", "0c00", "0c40", "0c80"),
    "ov5642": (0x3C, "300a", "5642", "381881", "3818c1", "3818a1"),
    "ov5640": (0x3C, "300a", "5640", "382046 382100", "382106", "382040 382100"),
    "ov3660": (0x3C, "300a", "3660", "382001 382101", "382107", "382007 382101"),
    "gc0328": (0x21, "f0", "9d00", "fe00 1714", "1715", "1716"),
    "gc2145": (0x3C, "f0", "2145", "fe00 1714 fe01 1703 fe00", "1715", "1716"),
}


class Chip(Monitor):
    """The console is too slow to send an I2C transfer in one piece, so the bus is slowed down to match."""

    reset_pin = 0

    def __init__(self, port, clock_pin=41):
        super().__init__(port)
        self[FPIOA + 4 * clock_pin], self[I2C0 + 0x14] = I2C0_CLOCK, 20_000

    def send(self, address, transfers):
        """Return whether they were acknowledged."""
        self[I2C0 + 4] = address
        for transfer in transfers.split():
            for byte in bytes.fromhex(transfer):
                self[I2C0 + 0x10] = byte
            self.port.clock.sleep(0.01)
        is_aborted = self[I2C0 + 0x80]
        self[I2C0 + 0x54]
        return not is_aborted

    def ask(self, address, register):
        self.send(address, register)
        self[I2C0 + 0x10] = self[I2C0 + 0x10] = 0x100
        self.port.clock.sleep(0.01)
        return bytes([self[I2C0 + 0x10], self[I2C0 + 0x10]]).hex()

    def capture(self, pixel_format=YUV, width=8, height=2):
        self[DVP + 4], self[DVP] = KPU_RAM, height << 20 | width // 8 << 12 | pixel_format << 9 | 4
        self[DVP + 0x10] = 0x100 | self.reset_pin
        self[DVP + 0x20] = 3 << 16
        self.port.clock.sleep(0.17)

    def top_left_red(self, pixel_format=YUV):
        self.capture(pixel_format)
        return self[KPU_RAM] & 255


@pytest.fixture(autouse=True)
def corners():
    frame = np.zeros((240, 320, 3), np.uint8)
    frame[:120, :160], frame[:120, 160:], frame[120:, :160] = (203, 0, 0), (100, 0, 0), (50, 0, 0)
    Image.fromarray(frame).save("corners.png")


def powered(options):
    return open_port(board_with(Monitor.PROGRAM, options), "corners.png")


@pytest.mark.parametrize("name", SENSORS)
def test_a_sensor_answers_at_its_own_address_and_turns_by_its_own_bits(name):
    address, register, identity, *turns = SENSORS[name]
    with powered(f"sensor={name}&settle=0") as port:
        chip = Chip(port)
        assert [other for other in (0x21, 0x30, 0x34, 0x3C) if chip.send(other, "00")] == [address]
        assert chip.ask(address, register) == identity
        assert [chip.send(address, writes) and chip.top_left_red() for writes in turns] == [203, 100, 50]


def test_a_sensor_with_16_bit_registers_is_not_found_by_an_8_bit_probe():
    with powered("sensor=ov5642") as port:
        chip = Chip(port)
        assert [chip.ask(0x3C, register) for register in ("3009", "0a")] == ["0056", "0000"]


@pytest.mark.parametrize(
    ("name", "writes"), [("ov2640", "ff00 da08"), ("ov5642", "430061"), ("gc0328", "4406"), ("gc2145", "8406")]
)
def test_a_sensor_that_sends_rgb565_gives_the_kpu_five_bits_of_red(name, writes):
    with powered(f"sensor={name}&settle=0") as port:
        chip = Chip(port)
        assert chip.top_left_red(RGB565) != 206
        chip.send(SENSORS[name][0], writes)
        assert chip.top_left_red(RGB565) == 206


def test_a_gc0328_crops_where_its_registers_say():
    with powered("sensor=gc0328&settle=0") as port:
        chip = Chip(port)
        chip.send(0x21, "5001 5200 54a0 5610 5810")
        assert chip.top_left_red() == 100


@pytest.mark.parametrize(("name", "frames"), [("ov2640", 30), ("ov7740", 50), ("gc2145", 12.5)])
def test_frames_start_at_the_sensors_own_rate(name, frames):
    with powered(f"sensor={name}") as port:
        chip, starts_s = Monitor(port), []
        chip[DVP + 0x10] = 0x100
        while len(starts_s) < 3:
            if chip[DVP + 0x20] & 1:
                starts_s.append(port.clock.monotonic())
                chip[DVP + 0x20] = 3
    assert 2 / (starts_s[2] - starts_s[0]) == pytest.approx(frames, rel=0.06)


@pytest.mark.parametrize("by_pin", [False, True], ids=["register", "pin"])
def test_exposure_settles_from_the_end_of_the_writes_that_follow_a_reset(by_pin):
    with powered("sensor=ov5642") as port:
        chip = Chip(port)
        port.clock.sleep(2)
        chip.send(0x3C, "3818c1")
        assert chip.top_left_red() == 100
        if by_pin:
            chip[DVP + 0x10] = chip.reset_pin = RESET_PIN
        else:
            chip.send(0x3C, "300882")
        chip.send(0x3C, "310393 " * 150)
        assert 40 < chip.top_left_red() < 70
        port.clock.sleep(2)
        assert chip.top_left_red() == 203


def test_an_amigos_camera_is_dead_until_the_power_chip_gives_it_a_voltage():
    with powered("sensor=ov7740&sensor_power=pmu") as port:
        assert not Chip(port).send(0x21, "0a")
        chip = Chip(port, clock_pin=24)
        assert chip.send(0x34, "280c")
        assert not chip.send(0x21, "0a")
        chip[FPIOA + 4 * 24] = 120
        assert chip.send(0x21, "0a")


def test_the_power_chip_answers_on_pins_that_the_firmware_toggles_itself():
    def lines(clock, data):
        """A line is low where its output is on."""
        chip[GPIOHS + 8] = 3 ^ (clock | data << 1)

    def transfer(*words):
        """Each is a byte and the bit that acknowledges it, with ones wherever the other side may answer."""
        lines(1, 0)
        heard = []
        for word in words:
            heard.append(0)
            for bit in (word >> place & 1 for place in reversed(range(9))):
                lines(0, bit), lines(1, bit)
                heard[-1] = heard[-1] << 1 | chip[GPIOHS] >> 1 & 1
                lines(0, bit)
        lines(0, 0), lines(1, 0), lines(1, 1)
        return heard

    with powered("") as port:
        chip = Monitor(port)
        chip[FPIOA + 4 * 24], chip[FPIOA + 4 * 27] = 24, 25
        write, read = 0x34 << 2, 0x34 << 2 | 2
        assert transfer(0x35 << 2 | 1)[0] & 1
        sent = [write, 0x27 << 1, 0xA5 << 1, 0x0C << 1]
        assert transfer(*(word | 1 for word in sent)) == sent
        transfer(write | 1, 0x27 << 1 | 1)
        assert [word >> 1 for word in transfer(read | 1, 0x1FE, 0x1FF)[1:]] == [0xA5, 0x0C]


@pytest.mark.parametrize(
    ("name", "writes"),
    [
        ("ov2640", "ff00 5a28 5b1e"),
        ("ov7740", "3128 323c"),
        ("ov5642", "380800a00078"),
        ("gc0328", "5944"),
        ("gc2145", "95007800a0"),
    ],
)
def test_a_sensor_scales_the_whole_scene_to_its_frame_of_160_by_120(name, writes):
    with powered(f"sensor={name}&settle=0") as port:
        chip = Chip(port)
        chip.send(SENSORS[name][0], writes)
        chip.capture(width=168, height=122)
        pixels = [chip[KPU_RAM + 168 * y + x] & 255 for x, y in ((72, 56), (88, 56), (72, 64), (164, 0), (0, 121))]
    assert pixels == [203, 100, 50, 0, 0]


@pytest.mark.parametrize(("name", "register", "value"), [("ov2640", b"\x04", 0xA8), ("ov5642", b"\x38\x18", 0xC1)])
def test_the_camera_ports_own_bus_reaches_a_sensor_too(name, register, value):
    def exchange(data):
        request = bytes([SENSORS[name][0] << 1 | bool(data)]) + data
        chip[DVP + 0x14], chip[DVP + 0x18], chip[DVP + 0x20] = len(data), int.from_bytes(request, "little"), 3 << 24
        return chip[DVP + 0x14] >> 24

    with powered(f"sensor={name}") as port:
        chip = Monitor(port)
        assert [exchange(data) for data in (register + bytes([value]), register, b"")][-1] == value


def test_a_folders_first_photo_stays_until_the_console_speaks_after_a_frame():
    Path("shots").mkdir()
    for red in (1, 2, 3):
        Image.new("RGB", (8, 8), (red, 0, 0)).save(f"shots/{red}.png")
    with open_port(board_with(Monitor.PROGRAM, "settle=0"), "shots") as port:
        chip = Chip(port)
        chip.capture()
        assert [chip.top_left_red() for _ in range(3)] == [1, 2, 3]
