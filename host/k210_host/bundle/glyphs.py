"""Glyphs for the labels that MaixPy's ASCII font cannot draw. docs/firmware.md describes the file."""

from collections.abc import Iterable
from functools import cache

GLYPHS_NAME = "k210_glyphs.bin"
_HEADER = b"k210 glyphs 1\n"
_SIDE_PX = 16
_BASELINE_PX = 14


def glyph_file(labels: Iterable[str]) -> bytes | None:
    """None where every label is ASCII."""
    characters = sorted({character for character in "".join(labels) if not character.isascii()})
    if not characters:
        return None
    return _HEADER + "".join(characters).encode() + b"\n" + b"".join(map(_glyph, characters))


@cache
def _glyph(character: str) -> bytes:
    """As MaixPy's draw_font takes it: a byte for each row of the left half, and then of the right."""
    from PIL import Image, ImageDraw, ImageFont
    from pylopdf_fonts_zh_cn import sans_path

    picture = Image.new("1", (_SIDE_PX, _SIDE_PX))
    font = ImageFont.truetype(sans_path(), _SIDE_PX, layout_engine=ImageFont.Layout.BASIC)
    ImageDraw.Draw(picture).text((_SIDE_PX // 2, _BASELINE_PX), character, 1, font, anchor="ms")
    rows = picture.tobytes()
    return rows[0::2] + rows[1::2]
