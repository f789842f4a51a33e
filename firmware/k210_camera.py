"""The camera, set to show exactly what the model takes."""

import sensor
from image import Image

WARM_UP_FRAMES = 20
PREVIEW_SIDE = 32
_DARK_SAMPLES = 61
_LIT_SAMPLES_NEEDED = 2


class Camera:
    def __init__(self, settings: dict) -> None:
        self.width, self.height, self.channels = settings["input"]
        self._window = tuple(settings["camera_window"])
        self._converts = self._window != (self.width, self.height) or self.channels == 1
        sensor.reset()
        sensor.set_pixformat(sensor.RGB565)
        sensor.set_framesize(sensor.QVGA)
        sensor.set_windowing(self._window)
        # Otherwise the driver's own choice for its sensor stands.
        if settings["board"]["hmirror"]:
            sensor.set_hmirror(True)
        if settings["board"]["vflip"]:
            sensor.set_vflip(True)
        sensor.run(1)
        # Exposure and white balance need time to settle.
        sensor.skip_frames(WARM_UP_FRAMES)

    def snapshot(self) -> Image:
        return sensor.snapshot()

    def model_input(self, picture: Image) -> Image:
        if not self._converts:
            return picture
        small = picture.resize(self.width, self.height)
        if self.channels == 1:
            small = small.to_grayscale(1)
        small.pix_to_ai()
        return small

    def preview(self, picture: Image) -> tuple:
        """Return (width, height, RGB565 bytes), by skipping pixels: small builds have no JPEG encoder."""
        width, height = self._window
        step = (max(width, height) + PREVIEW_SIDE - 1) // PREVIEW_SIDE
        pixels = picture.to_bytes()
        small = bytearray()
        for y in range(height // step):
            row = 2 * width * step * y
            for at in range(row, row + 2 * step * (width // step), 2 * step):
                small.append(pixels[at])
                small.append(pixels[at + 1])
        return width // step, height // step, small


def is_dark(pixels: bytes) -> bool:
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
