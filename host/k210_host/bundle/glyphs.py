"""Glyphs for the labels that MaixPy's ASCII font cannot draw. docs/internals/stock.md describes the file."""

import json
from collections.abc import Iterable
from functools import cache

GLYPHS_NAME = "k210_glyphs.bin"
_HEADER = b"k210 glyphs 2\n"
_SIDE_PX = 16
_BASELINE_PX = 14
_CHINESE_WORDS = {
    "STOCKING IN": "入库",
    "TAKING OUT": "出库",
    "IN AND OUT": "过线计数",
    "PAUSED": "暂停",
    "UNKNOWN": "未知",
    "item": "物品",
    "nothing": "没有物品",
    "there": "",
    "confirm": "确认",
    "stocked": "已入库",
    "taken out": "已出库",
    "IN STOCK": "库存",
    "low score": "分数太低",
    "too close": "难以区分",
    "background": "背景",
    "no box": "没有物品",
    "not finite": "输出异常",
    "too dark": "光线太暗",
    "too many": "物品太多",
}


def glyph_file(labels: Iterable[str]) -> bytes | None:
    """None where every label is ASCII. Chinese labels bring the LCD's own words in Chinese."""
    text = "".join(labels)
    words = _CHINESE_WORDS if any("\u4e00" <= character <= "\u9fff" for character in text) else {}
    characters = "".join(sorted({one for one in text + "".join(words.values()) if not one.isascii()}))
    if not characters:
        return None
    line = json.dumps([characters, words], ensure_ascii=False, separators=(",", ":")).encode()
    return _HEADER + line + b"\n" + b"".join(map(glyph_of, characters))


@cache
def glyph_of(character: str) -> bytes:
    """As MaixPy's draw_font takes it: a byte for each row of the left half, and then of the right."""
    from PIL import Image, ImageDraw, ImageFont
    from pylopdf_fonts_zh_cn import sans_path

    picture = Image.new("1", (_SIDE_PX, _SIDE_PX))
    font = ImageFont.truetype(sans_path(), _SIDE_PX, layout_engine=ImageFont.Layout.BASIC)
    ImageDraw.Draw(picture).text((_SIDE_PX // 2, _BASELINE_PX), character, 1, font, anchor="ms")
    rows = picture.tobytes()
    return rows[0::2] + rows[1::2]
