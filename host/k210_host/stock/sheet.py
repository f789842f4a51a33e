"""The ledger's CSV file, kept with whatever headings, order, separator and extra rows a spreadsheet last gave it."""

import codecs
import csv
import io
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TextIO

from k210_host.base.errors import InputError
from k210_host.base.files import read_bytes, replacing, text_encoding
from k210_host.base.limits import MAX_ANNOTATION_BYTES
from k210_host.stock.records import Row

FORMAT_VERSION = 2
COLUMNS = (
    *("time", "label", "label_zh", "score", "source", "in_view_at_start"),
    *("time_from", "event_id", "class_id", "board_ms", "format", "direction", "board"),
)
_ESSENTIAL = {"label", "event_id"}
_LINES_ABOVE_HEADER = 20
_HEAD_BYTES = 8192
_HEADER_LINE = re.compile(rb"^(?=.*label).*event[ _-]+id\b", re.IGNORECASE | re.MULTILINE)

# Where the list separator is a semicolon, a spreadsheet starts a new cell at one.
_FORMULA_START = re.compile(r"(^|[;\t\n])(?=[\s\"]*[=+\-@＝＋－＠])")
_DEFUSED = re.compile(r"(^|[;\t\n])'(?=[\s\"]*[=+\-@＝＋－＠])")
_SCIENTIFIC = re.compile(r"([0-9])(?:[.,]([0-9]{1,20}))?e\+?([0-9]{1,2})", re.IGNORECASE)
_FREE_TEXT = ("label", "label_zh", "event_id", "class_id", "board", "source", "score")


def defused(cell: str) -> str:
    """So that no spreadsheet takes it for a formula."""
    return _FORMULA_START.sub(r"\1'", cell)


def undefused(cell: str) -> str:
    return _DEFUSED.sub(r"\1", cell)


def could_be(cell: str, digits: str) -> bool:
    """Whether a spreadsheet could have made this cell of a whole number: 1980 as 1,980, 1 980,00 or 1.98E+03."""
    if cell == digits or not cell.strip("#"):
        return True
    if (match := _SCIENTIFIC.fullmatch(cell)) and digits.isdecimal():
        decimals = match[2] or ""
        unit = 10.0 ** (int(match[3]) - len(decimals))
        return abs(int(match[1] + decimals) * unit - int(digits)) <= unit / 2
    return digits in {re.sub(r"\D", "", text).lstrip("0") or "0" for text in (cell, re.sub(r"[.,]0*$", "", cell))}


def is_event_id(cell: str) -> bool:
    run, _, number = cell.rpartition("-")
    return bool(run) and number.isdecimal()


def is_ledger(path: Path) -> bool:
    """By its first lines alone. The headings are ASCII, which UTF-16 only pads with zeros."""
    with suppress(OSError), path.open("rb") as file:
        return bool(_HEADER_LINE.search(file.read(_HEAD_BYTES).replace(b"\0", b"")))
    return False


def _column_name(heading: str) -> str:
    return re.sub(r"[\s-]+", "_", heading.strip().lower())


class Sheet:
    """The file as it is now. It is read a line at a time, so its length costs no memory."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._names: list[str] = []
        self._header_at, self._separator, self._encoding, self._ends_whole = 0, ",", "utf-8-sig", True
        if path.exists():
            self._read_head()

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each line below the headings, with its number and its cells in the order of COLUMNS."""
        if not self._names:
            return
        width, is_ours = len(self._names), self._names == list(COLUMNS)
        places = [self._names.index(name) if name in self._names else width for name in COLUMNS]
        for number, line in enumerate(islice(self._lines(), self._header_at + 1, None), self._header_at + 2):
            if is_ours and len(line) == width:
                yield number, line
            else:
                cells = line[:width] + [""] * (width + 1 - min(len(line), width))
                yield number, [cells[place] for place in places]

    def append(self, rows: Iterable[Row]) -> None:
        """All of them or none: on a full disk a write can stop short without an error."""
        if missing := [name for name in COLUMNS if name not in self._names and (name != "format" or not self._names)]:
            self._rewrite(missing)
        elif self._encoding != "utf-8-sig" or not self._ends_whole:
            self._rewrite([])
        rows = iter(rows)
        with self.path.open("ab", buffering=0) as file:
            length = file.seek(0, os.SEEK_END)
            try:
                while data := self._encoded(islice(rows, 4096)):
                    while data:
                        data = data[file.write(data) :]
            except BaseException:
                file.truncate(length)
                raise

    def _encoded(self, rows: Iterable[Row]) -> bytes:
        text = io.StringIO()
        safe = (row | {name: defused(row[name]) for name in _FREE_TEXT} for row in rows)
        csv.writer(text, delimiter=self._separator).writerows(
            [row.get(name, "") for name in self._names] for row in safe
        )
        return text.getvalue().encode()

    def _open(self) -> TextIO:
        return self.path.open(encoding=self._encoding, errors="surrogateescape", newline="")

    def _read_head(self) -> None:
        with self.path.open("rb") as file:
            has_mark = file.read(3) == codecs.BOM_UTF8
            file.seek(max(0, file.seek(0, os.SEEK_END) - 2))
            self._ends_whole = file.read().rstrip(b"\0").endswith((b"\n", b"\r"))
        if not has_mark:
            self._encoding = text_encoding(read_bytes(self.path, MAX_ANNOTATION_BYTES))
        with suppress(UnicodeError, csv.Error), self._open() as text:
            head = [text.readline(_HEAD_BYTES) for _ in range(_LINES_ABOVE_HEADER)]
            if not "".join(head).strip() and not head[-1]:
                return
            header = next((line for line in head if "event_id" in _column_name(line)), "")
            self._separator = max(",;\t", key=header.count)
            for at, line in enumerate(csv.reader(head, delimiter=self._separator)):
                if set(names := list(map(_column_name, line))) >= _ESSENTIAL:
                    self._header_at, self._names = at, names
                    return
        raise InputError(f"{self.path} is not a ledger: it has no line that names the columns label and event_id")

    def _lines(self) -> Iterator[list[str]]:
        with self._open() as text:
            reader = csv.reader(text, delimiter=self._separator)
            try:
                last = next(reader)
                for line in reader:
                    yield last
                    last = line
            except (csv.Error, UnicodeError) as error:
                raise InputError(f"{self.path}, line {reader.line_num}: {error}") from error
        if self._ends_whole or not self._is_torn(dict(zip(self._names, last, strict=False))):
            yield last

    def _is_torn(self, row: Row) -> bool:
        """A last line that starts as ours do and stops short. The store writes its row again."""
        if len(row) == len(set(self._names)):
            return False
        whole = row.get("format") == "1" or row.get("direction") in ("in", "out")
        return not whole and bool(re.match(r"[0-9]{1,4}(-|$)", row.get("time", "")))

    def _rewrite(self, added: list[str]) -> None:
        """With more columns, and with the byte-order mark without which Excel reads the PC's own code page."""
        width, lines = len(self._names), self._lines() if self._names else iter([[]])
        filling = ["in" if name == "direction" else "" for name in added]
        with (
            replacing(self.path) as scratch,
            scratch.open("w", encoding="utf-8-sig", errors="surrogateescape", newline="") as text,
        ):
            writer = csv.writer(text, delimiter=self._separator)
            for at, line in enumerate(lines):
                cells = line[:width] + [""] * (width - len(line))
                if at == self._header_at:
                    writer.writerow(line + added)
                elif added and is_event_id(cells[self._names.index("event_id")].strip()):
                    writer.writerow(cells + filling + line[width:])
                else:
                    writer.writerow(line)
        self._names += added
        self._encoding, self._ends_whole = "utf-8-sig", True
