"""What the camera is pointed at, and what it makes of that. Flashing needs no numpy, so it is imported late."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from k210_host.virtual.options import Options
from k210_host.virtual.sensors import QVGA, Output, PixelFormat

if TYPE_CHECKING:
    from PIL.Image import Image

    from k210_host.vision.preprocess import Pixels

Size = tuple[int, int]

_BARE_WALL = 128
# A sensor starts dark and green.
_FIRST_GAINS = (0.2, 0.3, 0.18)
_TIME_CONSTANTS_TO_SETTLE = 3
_HUNTING_DEPTH, _HUNTING_PERIOD_S = 0.35, 1.3
# Long enough for a silent program to see that the picture is steady.
_FIRST_PHOTO_STAYS_S = 10

_live_scenes: dict[str, Callable[[], "Image"]] = {}


@contextmanager
def pointed_at(in_view: Callable[[], "Image"]) -> Iterator[str]:
    """A name to give as a board's camera in this process. Each frame then shows the picture that `in_view` gives."""
    name = f"live:{id(in_view):x}"
    _live_scenes[name] = in_view
    try:
        yield name
    finally:
        _live_scenes.pop(name, None)


class Scene:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._photos: list[Path] = []
        self._live = _live_scenes.get(options.camera or "")
        self._live_picture: Image | None = None
        self._cached = lru_cache(maxsize=64)(self._load)
        if options.camera is not None and not self._live:
            from k210_host.vision.images import find_images

            self._photos = find_images(options.camera)

    def frame(self, number: int, width: int, height: int, frame_size: Size) -> "Pixels":
        """A photo as the whole frame, or as only the window of this size if the camera is aimed by that."""
        if self._live and (picture := self._live()) is not self._live_picture:
            self._live_picture = picture
            self._cached.cache_clear()
        return self._cached(number % max(1, len(self._photos)), (width, height), frame_size)

    def _load(self, index: int, window: Size, frame_size: Size) -> "Pixels":
        import numpy as np

        from k210_host.vision.images import open_rgb
        from k210_host.vision.preprocess import preprocess

        if "capped-lens" in self._options.faults:
            return np.zeros((3, *window[::-1]), np.uint8)
        photo = open_rgb(self._photos[index]) if self._photos else self._live_picture
        if photo is None:
            return np.full((3, *window[::-1]), _BARE_WALL, np.uint8)
        scale = photo.width // QVGA[0]
        is_a_frame = photo.size in (frame_size, (scale * QVGA[0], scale * QVGA[1]))
        return preprocess(photo, *(frame_size if is_a_frame or self._options.aim == "frame" else window))


class Camera:
    """A sensor's pictures since it was last reset."""

    def __init__(self, options: Options, scene: Scene, default_settle_s: float) -> None:
        self._options, self._scene = options, scene
        self._settle_s = default_settle_s if options.settle is None else options.settle
        self.restart(0)

    def restart(self, now_s: float) -> None:
        self._started_s, self._captured = now_s, 0
        self.frames = 0
        """How many frames have been taken since the photos began to change. Faults are timed by this."""

    def note_use(self) -> None:
        """The program has printed, drawn or run the KPU, so it no longer waits for the first photo to be steady."""
        self.frames = self.frames or min(1, self._captured)

    def capture(self, now_s: float, window: Size, output: Output, taken_as: PixelFormat) -> "Pixels":
        """The top left of what the sensor sends, as the KPU's planes get it."""
        import numpy as np

        age_s = now_s - self._started_s
        pixels = self._window_of(output, window)
        if age_s < self._settle_s:
            levels = (np.arange(256) * np.array(self._gains(age_s))[:, None]).round().clip(0, 255).astype(np.uint8)
            pixels = np.stack([table.take(plane) for table, plane in zip(levels, pixels, strict=True)])
        if self._options.noise:
            random = np.random.default_rng([self._options.seed, self._captured])
            noise = random.standard_normal(pixels.shape, np.float32) * np.float32(self._options.noise)
            pixels = (pixels + noise).round().clip(0, 255).astype(np.uint8)
        self._captured += 1
        self.frames += bool(self.frames) or age_s >= self._settle_s + _FIRST_PHOTO_STAYS_S
        return _received(pixels, output.pixel_format, taken_as)

    def _window_of(self, output: Output, window: Size) -> "Pixels":
        import numpy as np

        x, y, *sent = output.crop or (0, 0, *output.frame_size)
        width, height = map(min, window, sent)
        pixels = self._scene.frame(self.frames, width, height, output.frame_size)
        inverted = self._options.mount == "inverted"
        pixels = pixels[:, :: -1 if output.flipped != inverted else 1, :: -1 if output.mirrored != inverted else 1]
        if pixels.shape[1:] != (height, width):
            pixels = pixels[:, y : y + height, x : x + width]
        unsent = window[1] - pixels.shape[1], window[0] - pixels.shape[2]
        return np.pad(pixels, ((0, 0), (0, unsent[0]), (0, unsent[1]))) if any(unsent) else pixels

    def _gains(self, age_s: float) -> list[float]:
        if self._settle_s == math.inf:
            return [1 - _HUNTING_DEPTH * math.cos(2 * math.pi * age_s / _HUNTING_PERIOD_S)] * 3
        end = math.exp(-_TIME_CONSTANTS_TO_SETTLE)
        still_wrong = (end ** (age_s / self._settle_s) - end) / (1 - end)
        return [gain**still_wrong for gain in _FIRST_GAINS]


def _received(pixels: "Pixels", sent_as: PixelFormat, taken_as: PixelFormat) -> "Pixels":
    """Either format is two bytes for each pixel, so the chip takes one for the other without a complaint."""
    import numpy as np
    from PIL import Image

    from k210_host.vision import rgb565

    if sent_as == taken_as:
        return pixels if sent_as == "yuv" else rgb565.reduce(pixels)
    _, height, width = pixels.shape
    if sent_as == "rgb565":
        chroma, luma = np.frombuffer(rgb565.pack(pixels), np.uint8).reshape(height, width, 2).transpose(2, 0, 1)
    else:
        luma, blue, red = np.asarray(Image.fromarray(pixels.transpose(1, 2, 0)).convert("YCbCr")).transpose(2, 0, 1)
        chroma = np.dstack([blue[:, 0::2], red[:, 1::2]]).reshape(height, width)
    if taken_as == "luma":
        return np.stack([luma] * 3)
    if taken_as == "rgb565":
        return rgb565.unpack(np.dstack([chroma, luma]).tobytes(), width, height)
    planes = np.dstack([luma, chroma[:, 0::2].repeat(2, 1), chroma[:, 1::2].repeat(2, 1)])
    return np.asarray(Image.frombytes("YCbCr", (width, height), planes.tobytes()).convert("RGB")).transpose(2, 0, 1)
