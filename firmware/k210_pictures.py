"""Sends the camera's pictures to a host that asked for them, as @I lines. See docs/internals/judging.md."""

import binascii
import gc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from image import Image

EVERY_FRAME = "*"
ACCEPTED_FRAMES = "+"
ACCEPTED_AND_SOME = "?"
"""Accepted frames, and every tenth of the first thirty: enough to show what was in view."""
OTHER_THAN = "-"
"""With a label after it: the frames in which that label is not accepted."""

JPEG = "J"
PLAIN = "S"
"""Pixels as they are, which the host keeps as a JPEG."""
EXACT = "E"

PIECE_BYTES = 1536
_JPEG_QUALITY = 70
# MaixPy's encoder takes 700 KiB of the system heap, whatever the picture, and complains on the console without it.
_JPEG_ENCODER_BYTES = 720 * 1024
_NOTHING = -1
_NO_SUCH_LABEL = -2


class Pictures:
    def __init__(self, settings: dict, wanted: str, feed: "Callable[[], None]", may_shrink: bool = False) -> None:
        """`feed` keeps the watchdog quiet: at 115200 baud a whole frame takes longer than it allows.

        With `may_shrink`, a picture that cannot be compressed is halved.
        """
        self._feed, self._may_shrink = feed, may_shrink
        self._wants_some = wanted == ACCEPTED_AND_SOME
        self._exact = wanted == EVERY_FRAME
        self._right = _NOTHING if wanted in (ACCEPTED_FRAMES, ACCEPTED_AND_SOME) else _NO_SUCH_LABEL
        if wanted.startswith(OTHER_THAN):
            for names in (settings["zh"], settings["labels"]):
                for class_id, name in enumerate(names):
                    if name and name.lower() == wanted[1:].lower():
                        self._right = class_id

    def offer(self, seq: int, picture: "Image", accepted: int) -> None:
        """`accepted` is the class that the frame accepted, or -1."""
        if accepted == self._right and not (self._wants_some and seq < 30 and seq % 10 == 5):
            return
        _send(seq, _exact(picture) if self._exact else _compact(picture, self._may_shrink), self._feed)


def send_compact(seq: int, picture: "Image", feed: "Callable[[], None]", may_shrink: bool) -> None:
    _send(seq, _compact(picture, may_shrink), feed)


def _send(seq: int, encoded: tuple, feed: "Callable[[], None]") -> None:
    # Not at the top: the host imports this file for its letters, and knows that module by another name.
    from k210_telemetry import sealed

    form, width, height, pixels = encoded
    data = memoryview(pixels.to_bytes())
    head = "@I %d %s %d %d %d" % (seq, form, width, height, len(data))
    for offset in range(0, len(data), PIECE_BYTES):
        text = binascii.b2a_base64(data[offset : offset + PIECE_BYTES]).decode().rstrip()
        print(sealed("%s %d %s" % (head, offset, text)))
        feed()


def _exact(picture: "Image") -> tuple:
    return EXACT, picture.width(), picture.height(), picture


def _compact(picture: "Image", may_shrink: bool = True) -> tuple:
    """Small builds have no JPEG encoder, and beside a large model the encoder finds no memory."""
    width, height = picture.width(), picture.height()
    gc.collect()
    if __import__("k210_maix").utils.heap_free() >= _JPEG_ENCODER_BYTES:
        try:
            return JPEG, width, height, picture.compressed(quality=_JPEG_QUALITY)
        except (AttributeError, MemoryError, OSError):
            pass
    if may_shrink:
        return PLAIN, width // 2, height // 2, picture.resize(width // 2, height // 2)
    return PLAIN, width, height, picture
