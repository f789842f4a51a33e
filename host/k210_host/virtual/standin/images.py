"""The calls behind `image`. An image's pixels live in the child; the KPU's copy of them lives here."""

import io
from typing import TYPE_CHECKING, Any

from k210_host.virtual.standin.console import Raised

if TYPE_CHECKING:
    from PIL.Image import Image

    from k210_host.vision.preprocess import Pixels

SNAPSHOT = 0
_FONT_PX = 10

Layout = list[int]
"""Width, height, and whether the pixels are grey bytes or RGB565."""
Marks = list[list[Any]]
"""Drawing that is yet to be applied: the kind of mark, its coordinates, its colour, and more by kind."""


def _encode(planes: "Pixels", grey: bool) -> bytes:
    from k210_host.vision import rgb565

    if not grey:
        return rgb565.pack(planes)
    return (planes if len(planes) == 1 else rgb565.grey(planes)).tobytes()


def _decode(layout: Layout, data: bytes) -> "Pixels":
    import numpy as np

    from k210_host.vision import rgb565

    width, height, grey = layout
    return np.frombuffer(data, np.uint8).reshape(1, height, width) if grey else rgb565.unpack(data, width, height)


def _encode_picture(picture: "Image", grey: bool) -> bytes:
    import numpy as np

    return _encode(np.asarray(picture).transpose(2, 0, 1), grey)


def draw(picture: "Image", marks: Marks) -> None:
    from PIL import Image, ImageDraw

    pen = ImageDraw.Draw(picture)
    for kind, (x, y, *more), colour, detail in marks:
        if kind == "string":
            pen.text((x, y), detail[0], tuple(colour), font_size=max(1, _FONT_PX * detail[1]))
        elif kind == "glyph":
            rows = bytes.fromhex(detail)
            halves = b"".join(bytes(pair) for pair in zip(rows[:16], rows[16:], strict=True))
            pen.bitmap((x, y), Image.frombytes("1", (16, 16), halves), tuple(colour))
        elif kind == "line":
            pen.line((x, y, *more), tuple(colour), detail)
        elif min(more) > 0:
            fill = tuple(colour) if kind == "block" else None
            pen.rectangle((x, y, x + more[0] - 1, y + more[1] - 1), fill, tuple(colour), detail)


def render(layout: Layout, marks: Marks, data: bytes) -> "Image":
    from PIL import Image

    planes = _decode(layout, data)
    picture = Image.fromarray(planes[0] if layout[2] else planes.transpose(1, 2, 0)).convert("RGB")
    draw(picture, marks)
    return picture


class Images:
    def __init__(self) -> None:
        self.kpu_buffers: dict[int, Pixels] = {}

    def store(self, handle: int, planes: "Pixels") -> bytes:
        """Fill both of a snapshot's buffers, and return the one that the child holds."""
        self.kpu_buffers[handle] = planes
        return _encode(planes, grey=False)

    def pix_to_ai(self, handle: int, layout: Layout, data: bytes) -> None:
        self.kpu_buffers[handle] = _decode(layout, data)

    def paint(self, layout: Layout, marks: Marks, data: bytes) -> bytes:
        return _encode_picture(render(layout, marks, data), bool(layout[2]))

    def convert(self, layout: Layout, target: Layout, data: bytes) -> bytes:
        """Give a picture the size and format of `target`. MaixPy picks the nearest pixels, unless it gets wider."""
        from k210_host.kmodel.floats import nearest_resize

        if layout[0] < target[0] and layout[1] <= target[1] and not layout[2]:
            raise Raised(ValueError, "MaixPy would blend pixels here, which the stand-in does not imitate")
        return _encode(nearest_resize(_decode(layout, data), target[1], target[0]), bool(target[2]))

    def cut(self, layout: Layout, box: list[int], data: bytes) -> bytes:
        """What lies past the right or the bottom edge is black."""
        import numpy as np

        x, y, width, height = box
        pixels = np.frombuffer(data, np.uint8).reshape(layout[1], layout[0], -1)[y : y + height, x : x + width]
        part = np.zeros((height, width, pixels.shape[2]), np.uint8)
        part[: pixels.shape[0], : pixels.shape[1]] = pixels
        return part.tobytes()

    def turn(self, layout: Layout, mirrored: bool, flipped: bool, data: bytes) -> bytes:
        planes = _decode(layout, data)[:, :: -1 if flipped else 1, :: -1 if mirrored else 1]
        return _encode(planes, bool(layout[2]))

    def to_jpeg(self, layout: Layout, quality: int, data: bytes) -> bytes:
        file = io.BytesIO()
        render(layout, [], data).save(file, "JPEG", quality=quality)
        return file.getvalue()
