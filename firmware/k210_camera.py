"""The camera, set to show exactly what the model takes. Recognition and the host's photos both start it here."""

import machine
import sensor
import uctypes
from image import Image
from utime import sleep_ms, ticks_diff, ticks_ms, ticks_us

from k210_exposure import GIVE_UP_MS, Settling, is_dark, zone_colours
from k210_maix import utils

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

FRAME_WIDTH, FRAME_HEIGHT = 320, 240
# Two bytes of RGB565 and the KPU's three, for the whole frame whatever the window.
BUFFER_BYTES = 5 * FRAME_WIDTH * FRAME_HEIGHT
_TIMED_FRAMES = 3
PREVIEW_SIDE = 32
_PADDING_PIXEL = b"\x73\x8e"
# A snapshot that takes this much longer than the quickest one has waited for the camera.
_WAITED_US = 200
_SNAPSHOT_TRIES = 3
_IMAGE_SIZE_AT = 8
_OV3660 = 0x3660
_GC_SENSORS_ONLY = 2
_AMIGO_POWER_CHIP = 0x34


class Unsteady(Exception):
    pass


def _patiently(take: "Callable", *arguments: int) -> "Any":
    """MaixPy waits only 300 ms for a picture, and in dim light a sensor may take longer."""
    for _ in range(_SNAPSHOT_TRIES - 1):
        try:
            return take(*arguments)
        except RuntimeError:
            pass
    return take(*arguments)


def _power_amigo_camera() -> None:
    """Sipeed does this in a boot.py, which a flash replaces."""
    bus = machine.I2C(machine.I2C.I2C1, freq=100000, scl=24, sda=27)
    bus.writeto_mem(_AMIGO_POWER_CHIP, 0x27, b"\x20")
    bus.writeto_mem(_AMIGO_POWER_CHIP, 0x28, b"\x0c")


def _turn_over(picture: Image, hmirror: bool, vflip: bool) -> None:
    if not hasattr(picture, "replace"):
        raise ValueError("this build of MaixPy cannot mirror or flip an OV3660's picture; install the standard build")
    picture.replace(picture, hmirror=hmirror, vflip=vflip)


def _shares_memory(one: bytearray, other: bytearray) -> bool:
    before = other[0]
    one[0] ^= 1
    shares = other[0] != before
    one[0] ^= 1
    return shares


def view_of(settings: dict) -> list:
    """The settings that decide what the camera shows."""
    return [settings.get(key) for key in ("input", "camera_window", "centred", "board")]


class Camera:
    """Making one resets the sensor, and takes no memory. Call `stream` and then `settle` before the first picture."""

    def __init__(self, settings: dict, second_buffer: bool = False) -> None:
        self.view = view_of(settings)
        self.is_steady = False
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
        if self._board.get("name") == "amigo":
            _power_amigo_camera()
        self._reset_sensor()

    def _reset_sensor(self) -> None:
        choice = {"choice": _GC_SENSORS_ONLY} if self._board.get("front_camera") else {}
        sensor.reset(dual_buff=self.second_buffer, **choice)
        self.sensor_id = sensor.get_id()
        # An OV3660 sends YUV whatever it is asked for. The pictures are RGB565 either way.
        sensor.set_pixformat(sensor.YUV422 if self.sensor_id == _OV3660 else sensor.RGB565)
        self._reset_ms = ticks_ms()

    def stream(self, spare_bytes: int = 0) -> None:
        """Take the buffers. The second one must leave `spare_bytes` free."""
        if not self._takes_buffers(spare_bytes):
            self.second_buffer = False
            self._reset_sensor()
            self._takes_buffers(0)
        if self.width * self.height > FRAME_WIDTH * FRAME_HEIGHT:
            sensor.set_framesize(sensor.CIF, set_regs=False)
        self._orient()
        sensor.run(1)
        self._make_canvases()
        # With no place given, a GC0328 would take the middle of its frame, unlike every other sensor.
        sensor.set_windowing((0, 0) + self._captured)

    def settle(self) -> None:
        """Wait until exposure and white balance are steady. Raises Unsteady where they do not get there."""
        settling, started_ms = Settling(), ticks_ms()
        while not self.is_steady:
            if ticks_diff(ticks_ms(), started_ms) > GIVE_UP_MS:
                raise Unsteady("the picture's brightness or colour is still changing after %d s" % (GIVE_UP_MS // 1000))
            self.refresh()
            zones = zone_colours(_patiently(sensor.snapshot).to_bytes(), *self._captured)
            if settling.is_steady(zones, ticks_diff(ticks_ms(), self._reset_ms)):
                self._time_frames()
                self.is_steady = True

    def _takes_buffers(self, spare_bytes: int) -> bool:
        free_bytes = utils.heap_free()
        try:
            sensor.set_framesize(sensor.QVGA)
        except OSError:
            if self.second_buffer:
                return False
            raise
        # A build without the second buffer takes the keyword in silence.
        self.second_buffer = free_bytes - utils.heap_free() > 3 * BUFFER_BYTES // 2
        return not self.second_buffer or utils.heap_free() >= spare_bytes

    def _orient(self) -> None:
        """Both are always set, because some drivers start mirrored and others do not."""
        board = self._board
        mirrors, flips = [board[key] != board.get("upside_down", False) for key in ("hmirror", "vflip")]
        sensor.set_hmirror(mirrors)
        sensor.set_vflip(flips)
        # The OV3660's driver ignores both calls.
        self._turn = {"hmirror": mirrors, "vflip": flips} if self.sensor_id == _OV3660 and (mirrors or flips) else {}

    def _make_canvases(self) -> None:
        """Images of the model's shape over the camera's own buffers: the heap has no room for a copy."""
        if self._padded:
            self._canvases = [self._padded_canvas()]
        elif self._captured != self.window:
            sensor.set_windowing((0, 0) + self.window)
            self._canvases = [_patiently(sensor.snapshot) for _ in range(2 if self.second_buffer else 1)]

    def _padded_canvas(self) -> Image:
        """A new image would take its KPU planes from Python's heap, which seldom has 240 KiB in one piece. A snapshot
        has the camera's, so one is given the model's size, where this MaixPy keeps an image's size as expected."""
        canvas = Image(size=(self.width, self.height), copy_to_fb=True)
        size = self.width.to_bytes(4, "little") + self.height.to_bytes(4, "little")
        if uctypes.bytes_at(id(canvas) + _IMAGE_SIZE_AT, len(size)) == size:
            sensor.set_windowing((0, 0) + self._captured)
            canvas = _patiently(sensor.snapshot)
            uctypes.bytearray_at(id(canvas) + _IMAGE_SIZE_AT, len(size))[:] = size
        return canvas

    def _time_frames(self) -> None:
        """After the settling, since some sensors slow down as their exposure grows."""
        self._skip(2)
        started_us = ticks_us()
        self._skip(_TIMED_FRAMES)
        self._frame_end_us = self._taken_us = ticks_us()
        self.period_us = max(1, ticks_diff(self._frame_end_us, started_us) // _TIMED_FRAMES)

    def _skip(self, frames: int) -> None:
        for _ in range(frames):
            _patiently(sensor.skip_frames, 1)

    def close(self) -> None:
        sensor.run(0)
        # A picture that is under way must not land in memory that has been freed.
        sleep_ms(2 * self.period_us // 1000 or 300)
        sensor.deinit()

    def refresh(self) -> None:
        """Drop what was captured while nobody looked."""
        self._peeked = None
        self._skip(2 if self.second_buffer else 1)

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
        picture = _patiently(sensor.snapshot)
        self._taken_us = taken_us = ticks_us()
        took_us = ticks_diff(taken_us, asked_us)
        if took_us > self._quickest_us + _WAITED_US or took_us > self.period_us // 8:
            self._frame_end_us = taken_us
        elif took_us < self._quickest_us:
            self._quickest_us = took_us
        if self._turn:
            _turn_over(picture, **self._turn)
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
        if self._canvases or self._turn or result is not picture:
            result.pix_to_ai()
        return result

    def is_dark(self, picture: Image) -> bool:
        return is_dark(memoryview(picture.to_bytes())[: 2 * picture.width() * self.window[1]])

    def preview(self, picture: Image) -> tuple:
        """Return (width, height, RGB565 bytes): small builds have no JPEG encoder."""
        width, height = picture.width(), picture.height()
        step = (max(width, height) + PREVIEW_SIDE - 1) // PREVIEW_SIDE
        return width // step, height // step, picture.resize(width // step, height // step).to_bytes()
