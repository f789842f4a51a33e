"""What the camera is pointed at, and the calls behind `sensor`. Flashing needs no numpy, so it is imported late."""

from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from k210_host.virtual.console import Console, Timed
from k210_host.virtual.events import Disconnected, Halt, Raised, Reset
from k210_host.virtual.heap import Heap
from k210_host.virtual.images import SNAPSHOT, Images
from k210_host.virtual.options import Options

if TYPE_CHECKING:
    from k210_host.vision.preprocess import Pixels

QVGA = (320, 240)
_BARE_WALL = 128
_FRAME_S = 1 / 30
_SNAPSHOT_TIMEOUT_S = 0.3
_DEFAULT_SKIP_MS = 300
_WINDOW_STEP_PX = 8
# Two bytes of RGB565, and the KPU's three.
_BUFFER_BYTES_PER_PIXEL = 5


class Scene:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._photos: list[Path] = []
        self._view = lru_cache(maxsize=64)(self._load)
        if options.camera is not None:
            from k210_host.vision.images import find_images

            self._photos = find_images(options.camera)

    def frame(
        self,
        number: int,
        width: int,
        height: int,
        frame_size: tuple[int, int] = QVGA,
        mirrored: bool = False,
        flipped: bool = False,
    ) -> "Pixels":
        """The top left of the sensor's `number`th frame since it was reset, which is what a window takes of it."""
        import numpy as np

        pixels = self._view(number % max(1, len(self._photos)), width, height, frame_size)
        pixels = pixels[:, :: -1 if flipped else 1, :: -1 if mirrored else 1][:, :height, :width]
        if not self._options.noise:
            return pixels
        noise = np.random.default_rng([self._options.seed, number]).standard_normal(pixels.shape, np.float32)
        noisy: Pixels = (pixels + noise * np.float32(self._options.noise)).round().clip(0, 255).astype(np.uint8)
        return noisy

    def _load(self, index: int, width: int, height: int, frame_size: tuple[int, int]) -> "Pixels":
        import numpy as np

        from k210_host.vision.images import open_rgb
        from k210_host.vision.preprocess import preprocess

        if "capped-lens" in self._options.faults:
            return np.zeros((3, height, width), np.uint8)
        if not self._photos:
            return np.full((3, height, width), _BARE_WALL, np.uint8)
        photo = open_rgb(self._photos[index])
        fits = width <= frame_size[0] and height <= frame_size[1]
        if fits and (self._options.aim == "frame" or photo.size in (QVGA, frame_size)):
            return preprocess(photo, *frame_size)
        return preprocess(photo, width, height)


class Sensor:
    def __init__(self, options: Options, scene: Scene, console: Console, heap: Heap) -> None:
        self.images = Images()
        self._faults = options.faults
        self._scene = scene
        self._console = console
        self._heap = heap
        self._found = False
        self._frame_size: tuple[int, int] | None = None
        self._window = (0, 0)
        self._frames = 0
        self._running = True
        self._grey = self._mirrored = self._flipped = False

    def reset(self, **tuning: object) -> Timed[None]:
        yield from self._console.say("init i2c2\n")
        if self._faults.get("dead-camera") == 0:
            yield from self._console.say("[MAIXPY]: no sensor\n")
            raise Raised(OSError, "Reset Failed")
        yield from self._console.say("[MAIXPY]: find ov5642\n[MAIXPY]: find ov sensor\n")
        self._found, self._frame_size, self._frames, self._running = True, None, 0, True
        self._grey = self._mirrored = self._flipped = False

    def set_pixformat(self, name: str) -> None:
        self._grey = name == "GRAYSCALE"

    def set_framesize(self, size: list[int]) -> None:
        width, height = size
        if not self._heap.take("camera", width * height * _BUFFER_BYTES_PER_PIXEL):
            raise Raised(MemoryError, "[MAIXPY]: no memory for the camera's buffers")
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

    def set_hmirror(self, on: bool) -> None:
        self._mirrored = bool(on)

    def set_vflip(self, on: bool) -> None:
        self._flipped = bool(on)

    def run(self, on: bool) -> None:
        self._running = bool(on)

    def width(self) -> int:
        return self._window[0]

    def height(self) -> int:
        return self._window[1]

    def skip_frames(self, count: int | None = None, time: int = _DEFAULT_SKIP_MS) -> Timed[None]:
        yield from self._await_frame()
        yield from self._console.busy(time / 1000 if count is None else count * _FRAME_S)

    def layout(self) -> list[int]:
        """The child needs a buffer of the right size before it asks for a frame."""
        return [*self._window, self._grey]

    def snapshot(self) -> Timed[bytes]:
        yield from self._await_frame()
        if self._frames:
            yield from self._strike_planted_fault()
        pixels = self._scene.frame(self._frames, *self._window)
        self._frames += 1
        pixels = pixels[:, :: -1 if self._flipped else 1, :: -1 if self._mirrored else 1]
        return self.images.store(SNAPSHOT, pixels, self._grey)

    def _await_frame(self) -> Timed[None]:
        if not self._found:
            raise Raised(TypeError, "not found sensor")
        if not self._frame_size:
            raise Raised(RuntimeError, "Not init!")
        if not self._running or self._is_due("dead-camera"):
            yield from self._console.busy(_SNAPSHOT_TIMEOUT_S)
            raise Raised(RuntimeError, "Sensor timeout!")

    def _strike_planted_fault(self) -> Timed[None]:
        if self._is_due("core-dump"):
            yield from self._console.dump_core("misaligned load")
        for fault, event in (("reset", Reset), ("silence", Halt), ("unplug", Disconnected)):
            if self._is_due(fault):
                raise event

    def _is_due(self, fault: str) -> bool:
        return fault in self._faults and self._frames >= self._faults[fault]
