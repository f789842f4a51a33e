"""Sends the camera's pictures to a host that asked for them, as @I lines. docs/judging.md describes the line."""

import binascii
import gc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from image import Image

EVERY_FRAME = "*"
ACCEPTED_FRAMES = "+"
OTHER_THAN = "-"
"""With a label after it: the frames in which that label is not accepted."""

JPEG = "J"
SMALL = "S"
EXACT = "E"

PIECE_BYTES = 1536
_JPEG_QUALITY = 50
_SMALL_SIDE = 80
_NOTHING = -1
_NO_SUCH_LABEL = -2


class Pictures:
    def __init__(self, settings: dict, wanted: str, feed: "Callable[[], None]") -> None:
        """`feed` keeps the watchdog quiet: at 115200 baud a whole frame takes longer than it allows."""
        self._feed = feed
        self._exact = wanted == EVERY_FRAME
        self._right = _NOTHING if wanted == ACCEPTED_FRAMES else _NO_SUCH_LABEL
        if wanted.startswith(OTHER_THAN):
            for names in (settings["zh"], settings["labels"]):
                for class_id, name in enumerate(names):
                    if name and name.lower() == wanted[1:].lower():
                        self._right = class_id

    def offer(self, seq: int, picture: "Image", accepted: int) -> None:
        """`accepted` is the class that the frame accepted, or -1."""
        if accepted == self._right:
            return
        # Not at the top: the host imports this file for its letters, and knows that module by another name.
        from k210_telemetry import sealed

        form, width, height, pixels = (_exact if self._exact else _compact)(picture)
        data = memoryview(pixels.to_bytes())
        head = "@I %d %s %d %d %d" % (seq, form, width, height, len(data))
        for offset in range(0, len(data), PIECE_BYTES):
            text = binascii.b2a_base64(data[offset : offset + PIECE_BYTES]).decode().rstrip()
            print(sealed("%s %d %s" % (head, offset, text)))
            self._feed()


def _exact(picture: "Image") -> tuple:
    return EXACT, picture.width(), picture.height(), picture


def _compact(picture: "Image") -> tuple:
    """Small builds have no JPEG encoder, and beside a large model the encoder finds no memory."""
    width, height = picture.width(), picture.height()
    gc.collect()
    try:
        return JPEG, width, height, picture.compressed(quality=_JPEG_QUALITY)
    except (AttributeError, MemoryError, OSError):
        step = (max(width, height) + _SMALL_SIDE - 1) // _SMALL_SIDE
        return SMALL, width // step, height // step, picture.resize(width // step, height // step)
