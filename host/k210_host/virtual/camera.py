"""What the camera is pointed at. Flashing needs no numpy, so it is imported late."""

from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from k210_host.virtual.options import Options

if TYPE_CHECKING:
    from k210_host.vision.preprocess import Pixels

QVGA = (320, 240)
_BARE_WALL = 128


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
        scale = photo.width // QVGA[0]
        is_a_frame = photo.size in (frame_size, (scale * QVGA[0], scale * QVGA[1]))
        if fits and (is_a_frame or self._options.aim == "frame"):
            return preprocess(photo, *frame_size)
        return preprocess(photo, width, height)
