"""The calls behind `sensor`, with the waits and the memory of MaixPy's camera driver."""

import errno
import math

from k210_host.virtual.camera import Camera, Scene
from k210_host.virtual.events import Disconnected, Halt, Reset
from k210_host.virtual.options import Options
from k210_host.virtual.sensors import QVGA, SENSORS, Output, PixelFormat
from k210_host.virtual.standin.console import Console, Raised, Timed
from k210_host.virtual.standin.heap import Heap
from k210_host.virtual.standin.images import SNAPSHOT, Images

_YUV422 = 3
# The stock counter's own rate, so that each photo that is shown has a vote.
_USUAL_FPS = 10
# The sensor pauses for this share of a frame's time before it starts the next.
_PAUSE = 0.1
_SNAPSHOT_TIMEOUT_S = 0.3
_DEFAULT_SKIP_MS = 300
_WINDOW_STEP_PX = 8
# Two bytes of RGB565, and the KPU's three.
_BUFFER_BYTES_PER_PIXEL = 5
_ROUNDING_BYTES = 5 * 1024


class Sensor:
    def __init__(self, options: Options, scene: Scene, console: Console, heap: Heap) -> None:
        self.images = Images()
        self._faults = options.faults
        self._frame_s = 1 / (options.fps or _USUAL_FPS)
        self.camera = Camera(options, scene, default_settle_s=0)
        self._kind = SENSORS[options.sensor]
        self._console = console
        self._heap = heap
        self._found = False
        self._frame_size: tuple[int, int] | None = None
        self._window = (0, 0)
        self._output = Output()
        self._taken_as: PixelFormat = "yuv"
        self._buffers = 1
        self._free_since_s: float | None = None
        """From when a buffer has been free to take a picture, unless that is only from the next snapshot."""
        self._running = True

    def reset(self, dual_buff: bool = False, set_regs: bool = True, choice: int = 0) -> Timed[None]:
        self._heap.release("camera")
        yield from self._console.say("init i2c:2 freq:100000\r\n")
        if self._faults.get("dead-camera") == 0:
            yield from self._console.say("[MAIXPY]: no sensor\n")
            raise Raised(OSError, "Reset Failed")
        kind = self._kind
        lines = [f"find {kind.name}", "find ov sensor"]
        if not kind.name.startswith("ov"):
            lines = [f"sensor id = {kind.driver_id:x}", lines[0]]
        yield from self._console.say("".join(f"[MAIXPY]: {line}\n" for line in lines))
        self._found, self._frame_size, self._running = True, None, True
        self._output, self._taken_as = Output(mirrored=kind.driver_mirrors), "yuv"
        self.camera.restart(self._console.now_s)
        self._buffers = 2 if dual_buff else 1

    def deinit(self) -> None:
        self._heap.release("camera")
        self._found, self._frame_size = False, None

    def get_id(self) -> int:
        return self._kind.driver_id if self._found else 0

    def set_pixformat(self, code: int, set_regs: bool = True) -> None:
        self._taken_as = "rgb565" if self._kind.driver_mistakes_format and code != _YUV422 else "yuv"

    def set_framesize(self, size: list[int], set_regs: bool = True) -> None:
        width, height = size
        if not self._heap.take("camera", self._buffers * (width * height * _BUFFER_BYTES_PER_PIXEL + _ROUNDING_BYTES)):
            raise Raised(OSError, errno.ENOMEM)
        self._frame_size = self._window = (width, height)

    def set_windowing(self, window: list[int]) -> None:
        width, height = window[-2:]
        if width % _WINDOW_STEP_PX or height % _WINDOW_STEP_PX:
            raise Raised(ValueError, "value must be multiple of 8")
        if min(width, height) < _WINDOW_STEP_PX:
            raise Raised(ValueError, "The selected window is too small")
        if not self._frame_size or width > self._frame_size[0] or height > self._frame_size[1]:
            raise Raised(ValueError, "The selected window is outside the bounds of the frame")
        self._window = (width, height)
        if self._kind.driver_crops and self._frame_size == QVGA:
            x, y = window[:-2] or ((QVGA[0] - width) // 2, (QVGA[1] - height) // 2)
            self._output = self._output._replace(crop=(x, y, width, height))

    def set_hmirror(self, on: bool) -> None:
        self._output = self._output._replace(mirrored=bool(on) and self._kind.driver_can_turn)

    def set_vflip(self, on: bool) -> None:
        self._output = self._output._replace(flipped=bool(on) and self._kind.driver_can_turn)

    def run(self, on: bool) -> None:
        self._running = bool(on)

    def flush(self) -> None:
        self._free_since_s = self._console.now_s

    def skip_frames(self, count: int | None = None, time: int = _DEFAULT_SKIP_MS) -> Timed[None]:
        until_s = self._console.now_s + time / 1000
        for _ in range(count or 0):
            yield from self._await_frame()
        while count is None and self._console.now_s < until_s:
            yield from self._await_frame()

    def window(self) -> list[int]:
        """The child needs the picture's size before it asks for the picture."""
        return list(self._window)

    def snapshot(self) -> Timed[bytes]:
        yield from self._await_frame()
        if self.camera.frames:
            yield from self._strike_planted_fault()
        pixels = self.camera.capture(self._console.now_s, self._window, self._output, self._taken_as)
        return self.images.store(SNAPSHOT, pixels)

    def _await_frame(self) -> Timed[None]:
        if not self._found:
            raise Raised(TypeError, "not found sensor")
        if not self._frame_size:
            raise Raised(RuntimeError, "Not init!")
        if not self._running or self._is_due("dead-camera"):
            yield from self._console.busy(_SNAPSHOT_TIMEOUT_S)
            raise Raised(RuntimeError, "Sensor timeout!")
        now_s = self._console.now_s
        ready_s = self._end_of_next_frame_s(now_s if self._free_since_s is None else self._free_since_s)
        if ready_s < now_s and self._buffers == 1:
            # A snapshot discards the picture that is already in its only buffer.
            ready_s = self._end_of_next_frame_s(now_s)
        yield from self._console.busy(max(0, ready_s - now_s))
        self._free_since_s = self._console.now_s if self._buffers == 2 else None

    def _strike_planted_fault(self) -> Timed[None]:
        if self._is_due("core-dump"):
            yield from self._console.dump_core("misaligned load")
        for fault, event in (("reset", Reset), ("silence", Halt), ("unplug", Disconnected)):
            if self._is_due(fault):
                raise event

    def _is_due(self, fault: str) -> bool:
        return fault in self._faults and self.camera.frames >= self._faults[fault]

    def _end_of_next_frame_s(self, after_s: float) -> float:
        """Of the first frame that starts after this time."""
        return (math.ceil(after_s / self._frame_s - _PAUSE) + 1) * self._frame_s
