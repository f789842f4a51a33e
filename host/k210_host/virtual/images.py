"""The calls behind `image`. An image's pixels live in the child; the KPU's copy of them lives here."""

import io
from typing import TYPE_CHECKING, Any

from k210_host.virtual.events import Raised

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
    from PIL import Image

    from k210_host.vision import rgb565

    return Image.fromarray(planes.transpose(1, 2, 0)).convert("L").tobytes() if grey else rgb565.pack(planes)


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
        data = _encode(planes, grey=False)
        self.pix_to_ai(handle, [planes.shape[2], planes.shape[1], False], data)
        return data

    def pix_to_ai(self, handle: int, layout: Layout, data: bytes) -> None:
        self.kpu_buffers[handle] = _decode(layout, data)

    def paint(self, layout: Layout, marks: Marks, data: bytes) -> bytes:
        return _encode_picture(render(layout, marks, data), bool(layout[2]))

    def convert(self, layout: Layout, box: list[int], target: Layout, data: bytes) -> bytes:
        """Cut out `box` (x, y, w, h), and give it the size and format of `target`."""
        from PIL.Image import Resampling

        x, y, width, height = box
        if min(x, y) < 0 or x + width > layout[0] or y + height > layout[1] or min(width, height, *target[:2]) < 1:
            raise Raised(ValueError, "the region is outside the image")
        part = render(layout, [], data).crop((x, y, x + width, y + height))
        return _encode_picture(part.resize((target[0], target[1]), Resampling.BILINEAR), bool(target[2]))

    def to_jpeg(self, layout: Layout, quality: int, data: bytes) -> bytes:
        file = io.BytesIO()
        render(layout, [], data).save(file, "JPEG", quality=quality)
        return file.getvalue()

    def from_file(self, formats: list[str], data: bytes) -> tuple[Layout, bytes]:
        from PIL import Image

        with Image.open(io.BytesIO(data), formats=formats) as picture:
            return [*picture.size, False], _encode_picture(picture.convert("RGB"), grey=False)
