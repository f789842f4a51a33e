"""Takes the camera's pictures, which come in pieces as @I lines, out of a board's output."""

import base64
import io
import re
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from k210_firmware import k210_pictures
from k210_firmware.k210_telemetry import sealed

if TYPE_CHECKING:
    from PIL.Image import Image

_PIECE = re.compile(
    rb"^(@I (\d{1,12}) ([JSE]) (\d{1,4}) (\d{1,4}) (\d{1,7}) (\d{1,7}) ([A-Za-z0-9+/=]++) [0-9a-f]{6})\r*\n",
    re.MULTILINE,
)


class CameraPicture(NamedTuple):
    frame: int
    """Counted from 0 in its run. Unlike a sequence number, it does not wrap."""
    form: str
    width: int
    height: int
    data: bytes

    def image(self) -> "Image":
        from PIL import Image

        if self.form == k210_pictures.JPEG:
            return Image.open(io.BytesIO(self.data))
        if len(self.data) == self.width * self.height:
            return Image.frombytes("L", (self.width, self.height), self.data)
        from k210_host.vision.rgb565 import unpack

        return Image.fromarray(unpack(self.data, self.width, self.height).transpose(1, 2, 0))

    def jpeg(self) -> bytes:
        if self.form == k210_pictures.JPEG:
            return self.data
        file = io.BytesIO()
        self.image().save(file, "JPEG", quality=90)
        return file.getvalue()


def without_pictures(chunks: Iterable[bytes], take: Callable[[CameraPicture], None]) -> Iterator[bytes]:
    """The same whole lines, less the intact pieces of pictures. A picture with a damaged piece is not taken."""
    current, data = -1, bytearray()

    def gather(piece: re.Match[bytes]) -> bytes:
        nonlocal current, data
        if sealed(piece[1][:-7].decode()).encode() != piece[1]:
            return piece[0]
        frame, width, height, total, offset = map(int, piece.group(2, 4, 5, 6, 7))
        if offset == 0:
            current, data = frame, bytearray()
        if (frame, offset) == (current, len(data)):
            data += base64.b64decode(piece[8])
            if len(data) == total:
                take(CameraPicture(frame, piece[3].decode(), width, height, bytes(data)))
        return b""

    return (_PIECE.sub(gather, chunk) if b"@I " in chunk else chunk for chunk in chunks)
