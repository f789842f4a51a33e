"""The camera's preview and a detector's boxes, drawn two pixels to a character cell."""

import struct

from rich.color import Color
from rich.style import Style
from rich.text import Text

from k210_host.telemetry.records import Box, Preview

SIDE_PX = 32
BOX_COLOURS = ((255, 215, 0), (0, 215, 255), (255, 95, 215), (135, 255, 95), (255, 135, 0))
_BLANK = (38, 38, 38)

Pixels = list[list[tuple[int, int, int]]]


def picture(preview: Preview | None, boxes: list[Box], input_px: tuple[int, int], ascii_only: bool) -> list[Text]:
    """`boxes` are best first, and take their colours in that order."""
    width, height = (max(1, SIDE_PX * side // max(*input_px, 1)) for side in input_px)
    pixels = _resampled(preview, width, height) if preview else [[_BLANK] * width for _ in range(height)]
    for rank, box in reversed(list(enumerate(boxes))):
        _outline(pixels, box, input_px, BOX_COLOURS[rank % len(BOX_COLOURS)])
    rows = []
    for upper, lower in zip(pixels[::2], pixels[1::2], strict=False):
        row = Text()
        for top, bottom in zip(upper, lower, strict=True):
            fill = top if ascii_only and top in BOX_COLOURS else bottom
            row.append(" " if ascii_only else "▀", Style(color=Color.from_rgb(*top), bgcolor=Color.from_rgb(*fill)))
        rows.append(row)
    return rows


def _resampled(preview: Preview, width: int, height: int) -> Pixels:
    # Not vision.rgb565: a thousand pixels do not repay importing numpy.
    words = struct.unpack(f">{preview.width * preview.height}H", preview.rgb565)
    starts = [y * preview.height // height * preview.width for y in range(height)]
    rows = [[words[start + x * preview.width // width] for x in range(width)] for start in starts]
    return [[(word >> 8 & 0xF8, word >> 3 & 0xFC, word << 3 & 0xF8) for word in row] for row in rows]


def _outline(pixels: Pixels, box: Box, input_px: tuple[int, int], colour: tuple[int, int, int]) -> None:
    width, height = len(pixels[0]), len(pixels)
    left, right = (min(max(x * width // max(input_px[0], 1), 0), width - 1) for x in (box.x, box.x + box.w))
    top, bottom = (min(max(y * height // max(input_px[1], 1), 0), height - 1) for y in (box.y, box.y + box.h))
    for x in range(left, right + 1):
        pixels[top][x] = pixels[bottom][x] = colour
    for y in range(top, bottom + 1):
        pixels[y][left] = pixels[y][right] = colour
