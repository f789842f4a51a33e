"""The camera, set to show exactly what the model takes. The host also sends this file alone, so it imports no other."""

import machine
import sensor
import uctypes
from image import Image
from Maix import utils
from utime import sleep_ms, ticks_diff, ticks_ms, ticks_us

FRAME_WIDTH, FRAME_HEIGHT = 320, 240
# Two bytes of RGB565 and the KPU's three, for the whole frame whatever the window.
BUFFER_BYTES = 5 * FRAME_WIDTH * FRAME_HEIGHT
# Exposure and white balance have this long from the sensor's set-up, and at least the frames that are timed.
SETTLE_MS = 700
_TIMED_FRAMES = 2
PREVIEW_SIDE = 32
_DARK_SAMPLES = 61
_LIT_SAMPLES_NEEDED = 2
_PADDING_PIXEL = b"\x73\x8e"
# A snapshot that takes this much longer than the quickest one has waited for the camera.
_WAITED_US = 200

_OV2640_ID, _OV2640_ADDRESS = 0x2642, 0x30
_GC_IDS, _GC_FAMILY = (0x9D, 0x2145), 2
_MODE_REGISTER, _OUTPUT_WIDTH_REGISTER = 0x12, 0x5A
# How two of the driver's tables start: the sensor's defaults, and its 800x600 mode.
_DEFAULTS_START, _MODE_START = b"\xff\x01\x12\x80\xff\x00\x2c\xff\x2e\xdf", b"\xff\x01\x35\xda\x22\x1a"
_SEARCH_STEP_BYTES, _SEARCH_STEPS, _TABLES_BYTES = 16384, 20, 1024
_RAM_START = 0x80000000
_IMAGE_SIZE_AT = 8


def _table_at(memory: bytes, start: int) -> bytes:
    """Pairs of a register and its value, up to register 0."""
    end = start
    while memory[end]:
        end += 2
    return memory[start:end]


def _ov2640_registers() -> bytes:
    """What MaixPy's driver writes for QVGA, from its own tables, which lie a little below the sensor module."""
    for step in range(1, _SEARCH_STEPS + 1):
        address = id(sensor.reset) - step * _SEARCH_STEP_BYTES
        if not _RAM_START <= address < _RAM_START + 0x600000:
            break
        memory = uctypes.bytes_at(address, _SEARCH_STEP_BYTES + _TABLES_BYTES)
        defaults = memory.find(_DEFAULTS_START)
        mode = memory.find(_MODE_START, defaults) if 0 <= defaults < _SEARCH_STEP_BYTES else -1
        if mode >= 0:
            mode_table = _table_at(memory, mode)
            # The scaler is bypassed and held in reset while its output size, in fours, is set.
            size = bytes((0xE0, 4, 0x5A, FRAME_WIDTH // 4, 0x5B, FRAME_HEIGHT // 4, 0x5C, 0, 0xE0, 0))
            start = b"\xff\x01\x12\x80" + _table_at(memory, defaults) + mode_table
            return start + b"\xff\x00\x05\x01" + mode_table + size + b"\xff\x00\x05\x00"
    return b""


def _may_reach_sensor() -> bool:
    """Whether this build has I2C, and MaixPy's config.json leaves the sensor on its usual pins."""
    try:
        with open("/flash/config.json") as file:
            moved = '"sensor"' in file.read()
    except OSError:
        moved = False
    return hasattr(machine, "I2C") and not moved


def _set_up_ov2640(registers: bytes) -> bool:
    """The driver pauses 10 ms after each of 250 registers. The sensor needs that only after a reset or a new mode."""
    bus = machine.I2C(machine.I2C.I2C2, freq=100000, scl=41, sda=40)
    for at in range(0, len(registers), 2):
        try:
            bus.writeto(_OV2640_ADDRESS, registers[at : at + 2])
        except OSError:
            # A sensor that resets may not acknowledge the command.
            if registers[at] != _MODE_REGISTER:
                return False
        if registers[at] == _MODE_REGISTER:
            sleep_ms(20)
    return sensor.__read_reg(_OUTPUT_WIDTH_REGISTER) == FRAME_WIDTH // 4


def _shares_memory(one: bytearray, other: bytearray) -> bool:
    before = other[0]
    one[0] ^= 1
    shares = other[0] != before
    one[0] ^= 1
    return shares


class Camera:
    """With `streams` false only the sensor is set up, and takes no memory until `stream`."""

    def __init__(self, settings: dict, second_buffer: bool = False, streams: bool = True) -> None:
        self.width, self.height, self.channels = settings["input"]
        self.window = width, height = tuple(settings["camera_window"])
        self._padded = self.height > FRAME_HEIGHT
        self.second_buffer = second_buffer and not self._padded
        self.period_us = 0
        self._board = settings["board"]
        self._left, self._top = 0, 0
        self._captured = self.window
        if settings.get("centred"):
            # Most sensors' drivers ignore a window's place, so the whole frame is taken and then cut.
            self._left, self._top = (FRAME_WIDTH - width) // 2, (FRAME_HEIGHT - height) // 2
            self._captured = FRAME_WIDTH, FRAME_HEIGHT
        self._canvases = []  # type: list
        self._peeked = None  # type: Image | None
        self._quickest_us = 1 << 20
        self._frame_end_us = self._taken_us = 0
        self._set_up_sensor(settings.get("quick_start", True) and _may_reach_sensor())
        if streams:
            self.stream()

    def _set_up_sensor(self, quick: bool) -> None:
        registers = _ov2640_registers() if quick else b""
        sensor.reset(dual_buff=self.second_buffer, set_regs=not registers)
        self._size_is_set = bool(registers) and sensor.get_id() == _OV2640_ID and _set_up_ov2640(registers)
        if registers and not self._size_is_set:
            sensor.reset(dual_buff=self.second_buffer, choice=_GC_FAMILY if sensor.get_id() in _GC_IDS else 0)
        self._settled_ms = ticks_ms() + SETTLE_MS
        sensor.set_pixformat(sensor.RGB565)

    def stream(self, spare_bytes: int = 0) -> None:
        """Take the buffers and wait for a good picture. The second buffer must leave `spare_bytes` free."""
        if not self._takes_buffers(spare_bytes):
            self.second_buffer = False
            self._set_up_sensor(self._size_is_set)
            self._takes_buffers(0)
        try:
            self._start()
        except RuntimeError:
            if not self._size_is_set:
                raise
            # No picture came, so the driver gets its turn.
            self._set_up_sensor(False)
            self.stream(spare_bytes)

    def _takes_buffers(self, spare_bytes: int) -> bool:
        free_bytes = utils.heap_free()
        try:
            sensor.set_framesize(sensor.QVGA, set_regs=not self._size_is_set)
        except OSError:
            if self.second_buffer:
                return False
            raise
        # A build without the second buffer takes the keyword in silence.
        self.second_buffer = free_bytes - utils.heap_free() > 3 * BUFFER_BYTES // 2
        return not self.second_buffer or utils.heap_free() >= spare_bytes

    def _start(self) -> None:
        if self.width * self.height > FRAME_WIDTH * FRAME_HEIGHT:
            sensor.set_framesize(sensor.CIF, set_regs=False)
        # Otherwise the driver's own choice for its sensor stands.
        if self._board["hmirror"]:
            sensor.set_hmirror(True)
        if self._board["vflip"]:
            sensor.set_vflip(True)
        sensor.run(1)
        self._make_canvases()
        sensor.set_windowing(self._captured)
        self._settle()

    def _make_canvases(self) -> None:
        """Images of the model's shape over the camera's own buffers: the heap has no room for a copy."""
        if self._padded:
            self._canvases = [self._padded_canvas()]
        elif self._captured != self.window:
            sensor.set_windowing(self.window)
            self._canvases = [sensor.snapshot() for _ in range(2 if self.second_buffer else 1)]

    def _padded_canvas(self) -> Image:
        """A new image would take its KPU planes from Python's heap, which seldom has 240 KiB in one piece. A snapshot
        has the camera's, so one is given the model's size, where this MaixPy keeps an image's size as expected."""
        canvas = Image(size=(self.width, self.height), copy_to_fb=True)
        size = self.width.to_bytes(4, "little") + self.height.to_bytes(4, "little")
        if uctypes.bytes_at(id(canvas) + _IMAGE_SIZE_AT, len(size)) == size:
            sensor.set_windowing(self._captured)
            canvas = sensor.snapshot()
            uctypes.bytearray_at(id(canvas) + _IMAGE_SIZE_AT, len(size))[:] = size
        return canvas

    def _settle(self) -> None:
        sensor.skip_frames(2)
        started_us, frames = ticks_us(), 0
        while frames < _TIMED_FRAMES or ticks_diff(self._settled_ms, ticks_ms()) > 0:
            sensor.skip_frames(1)
            frames += 1
        self._frame_end_us = self._taken_us = ticks_us()
        self.period_us = max(1, ticks_diff(self._frame_end_us, started_us) // frames)

    def close(self) -> None:
        sensor.run(0)
        # A picture that is under way must not land in memory that has been freed.
        sleep_ms(2 * self.period_us // 1000)
        sensor.deinit()

    def refresh(self) -> None:
        """Drop what was captured while nobody looked."""
        self._peeked = None
        sensor.skip_frames(2 if self.second_buffer else 1)

    def peek(self) -> Image:
        """The picture that the next `snapshot` gives."""
        self._peeked = self.snapshot()
        return self._peeked

    def snapshot(self) -> Image:
        """The picture is the caller's until the next call, or until `release`."""
        if self._peeked:
            picture, self._peeked = self._peeked, None
            return picture
        asked_us = ticks_us()
        picture = sensor.snapshot()
        self._taken_us = taken_us = ticks_us()
        took_us = ticks_diff(taken_us, asked_us)
        if took_us > self._quickest_us + _WAITED_US or took_us > self.period_us // 8:
            self._frame_end_us = taken_us
        elif took_us < self._quickest_us:
            self._quickest_us = took_us
        return self._on_canvas(picture) if self._canvases else picture

    def release(self) -> None:
        """With one buffer, let the next picture be captured over this one while the board does other work."""
        sensor.flush()

    def spare_us(self) -> int:
        """How long other work may take without costing a picture. It is negative once one is waiting."""
        period_us = self.period_us
        if not self.second_buffer:
            return period_us - ticks_diff(ticks_us(), self._frame_end_us) % period_us
        # The other buffer fills from the first start of a frame after the snapshot, a tenth of a period after an end.
        late_us = ticks_diff(self._taken_us, self._frame_end_us) % period_us
        filled_us = (period_us if late_us < period_us // 12 else 2 * period_us) - late_us
        return filled_us - ticks_diff(ticks_us(), self._taken_us)

    def _on_canvas(self, picture: Image) -> Image:
        pixels = picture.to_bytes()
        canvas = self._canvases[0 if _shares_memory(pixels, self._canvases[0].to_bytes()) else -1]
        source, target = memoryview(pixels), memoryview(canvas.to_bytes())
        row_bytes, stride = 2 * canvas.width(), 2 * self._captured[0]
        filled = row_bytes * self.window[1]
        if row_bytes != stride or self._top:
            start = self._top * stride + 2 * self._left
            for at in range(0, filled, row_bytes):
                # Assigning to a slice of the whole would also move all that follows it, at 25 times the cost.
                target[at : at + row_bytes][:] = source[start : start + row_bytes]
                start += stride
        if self._padded:
            target[filled:] = _PADDING_PIXEL * ((len(target) - filled) // 2)
        return canvas

    def model_input(self, picture: Image) -> Image:
        result = picture
        if (picture.width(), picture.height()) != (self.width, self.height):
            result = result.resize(self.width, self.height)
        if self.channels == 1:
            result = result.to_grayscale(1)
        if self._canvases or result is not picture:
            result.pix_to_ai()
        return result

    def is_dark(self, picture: Image) -> bool:
        return is_dark(memoryview(picture.to_bytes())[: 2 * picture.width() * self.window[1]])

    def preview(self, picture: Image) -> tuple:
        """Return (width, height, RGB565 bytes): small builds have no JPEG encoder."""
        width, height = picture.width(), picture.height()
        step = (max(width, height) + PREVIEW_SIDE - 1) // PREVIEW_SIDE
        return width // step, height // step, picture.resize(width // step, height // step).to_bytes()


def is_dark(pixels: "bytes | memoryview") -> bool:
    """Whether an RGB565 picture is black but for noise, as with a capped lens. A lit one is told in two samples."""
    count = len(pixels) // 2
    # The golden ratio spreads the samples over rows and columns alike.
    stride = count * 618 // 1000 | 1
    lit = 0
    for sample in range(1, _DARK_SAMPLES + 1):
        at = 2 * (sample * stride % count)
        # Any of the top three bits of red, green or blue: at least an eighth of full scale.
        if pixels[at] & 0xE7 or pixels[at + 1] & 0x1C:
            lit += 1
            if lit == _LIT_SAMPLES_NEEDED:
                return False
    return True
