"""Reads YOLOv2 anchors: one row, a pair a line, or in brackets, alone or in a script or a report."""

import math
import re
from pathlib import Path, PurePath

from k210_host.base.errors import InputError
from k210_host.base.files import read_text
from k210_host.bundle.literals import is_script, lists_named

# A spreadsheet's error, such as #DIV/0!, is no comment.
_NAME_OR_HEADER = re.compile(
    r"""["']?anchor\w{0,24}["']?\s*[=:]|\A\W*w(idth)?\W+h(eight)?\W*$|\Asep=|\A```\w*|#(?!N/A|[A-Z/0]+[!?]).*""",
    re.IGNORECASE,
)
_WORD = re.compile(r"""[^\s,;，；()\[\]{}（）"']+""")
_LEAST_UNIT_RATIO, _ROUNDING, _MOST_CELLS = 3.9, 1.12, 14

Anchors = tuple[tuple[float, float], ...]


def read_anchors(path: Path) -> Anchors:
    return parse_anchors(read_text(path), path)


def anchor_lists(text: str) -> list[str]:
    """The lists of a script, a report or a YAML file that hold anchors, as they are written there."""
    return [
        found for found in lists_named(text, r"\w{0,24}anchor(?!_?mask)\w{0,24}") if re.match(r"[-\s\[(]+\d", found)
    ]


def parse_anchors(text: str, path: PurePath) -> Anchors:
    found = {_pairs(re.sub(r"(?m)^\s*-\s", "", one), path) for one in anchor_lists(text)}
    if len(found) > 1:
        raise InputError(f"{path} has several lists of anchors; save the right one in a file of its own")
    if not found and is_script(text):
        raise InputError(f"{path} has no list such as anchors = [1.08, 1.19, 3.42, 4.41]")
    # Darknet's .cfg gives them without brackets, among other settings.
    darknet = re.search(r"(?m)^anchors *=([\d., ]+)\r?$", text) if "[net]" in text else None
    return found.pop() if found else _pairs(darknet[1] if darknet else text, path)


def _pairs(text: str, path: PurePath) -> Anchors:
    if "." not in text and (";" in text or "\t" in text):
        text = text.replace(",", ".")  # A spreadsheet with decimal commas.
    rows: dict[int, list[float]] = {}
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
            rows.setdefault(line_number, []).append(side)
    sides = _in_one_unit(list(rows.values()))
    if not sides or len(sides) % 2:
        raise InputError(f"{path} holds {len(sides)} numbers; anchors are pairs of width and height")
    return tuple(zip(sides[::2], sides[1::2], strict=True))


def _in_one_unit(rows: list[list[float]]) -> list[float]:
    """Canaan's trainer writes the anchors in pixels, and on the next line the same ones in cells."""
    if len(rows) == 2 and len(rows[0]) == len(rows[1]) > 2:
        smaller, larger = sorted(rows, key=sum)
        ratios = [large / small for small, large in zip(smaller, larger, strict=True)]
        if all(
            min(side) > _LEAST_UNIT_RATIO and max(side) < _ROUNDING * min(side) for side in (ratios[::2], ratios[1::2])
        ):
            are_fractions_and_cells = max(smaller) <= 1 and max(larger) < _MOST_CELLS
            return larger if are_fractions_and_cells else smaller
    return [side for row in rows for side in row]
