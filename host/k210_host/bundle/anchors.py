"""Reads YOLOv2 anchors: one row, a pair a line, or in brackets, with or without a name before them."""

import math
import re
from pathlib import Path

from k210_host.base.errors import InputError
from k210_host.base.files import read_text

_NAME_OR_HEADER = re.compile(r"""["']?anchor\w{0,24}["']?\s*[=:]|\A\W*w(idth)?\W+h(eight)?\W*$|#.*""", re.IGNORECASE)
_WORD = re.compile(r"""[^\s,;，；()\[\]{}（）"']+""")


def read_anchors(path: Path) -> tuple[tuple[float, float], ...]:
    text = read_text(path)
    if "." not in text and (";" in text or "\t" in text):
        text = text.replace(",", ".")  # A spreadsheet with decimal commas.
    sides = []
    for line_number, line in enumerate(text.splitlines(), 1):
        for word in _WORD.findall(_NAME_OR_HEADER.sub("", line)):
            try:
                side = float(word)
            except ValueError:
                side = math.nan
            if not 0 < side < 1e6:
                raise InputError(
                    f"{path}, line {line_number}: {word[:40]!r} is not an anchor's side; "
                    "give widths and heights in grid cells, such as 1.08, 1.19"
                )
            sides.append(side)
    if not sides or len(sides) % 2:
        raise InputError(f"{path} holds {len(sides)} numbers; anchors are pairs of width and height")
    return tuple(zip(sides[::2], sides[1::2], strict=True))
