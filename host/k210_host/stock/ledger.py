"""A CSV file that gets each event once, and that a spreadsheet may hold open, or save again, meanwhile."""

import codecs
import csv
import io
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from k210_host.base.errors import InputError
from k210_host.base.files import read_text, refuse_folder, write_atomically
from k210_host.base.limits import MAX_ANNOTATION_BYTES
from k210_host.base.tables import columns
from k210_host.base.text import printable
from k210_host.telemetry.records import StockIn

FORMAT_VERSION = 2
COLUMNS = (
    *("time", "label", "label_zh", "score", "source", "in_view_at_start"),
    *("time_from", "event_id", "class_id", "board_ms", "format", "direction", "board"),
)
_ESSENTIAL = ("label", "event_id")
_LINES_ABOVE_HEADER = 20
_HEAD_BYTES = 8192
_HEADER_LINE = re.compile(rb"^(?=.*label).*event[ _-]+id\b", re.IGNORECASE | re.MULTILINE)

# Where the list separator is a semicolon, a spreadsheet starts a new cell at one.
_FORMULA_START = re.compile(r"(^|[;\t\n])(?=[\s\"]*[=+\-@＝＋－＠])")
_DEFUSED = re.compile(r"(^|[;\t\n])'(?=[\s\"]*[=+\-@＝＋－＠])")
_EVENT_ID = re.compile(r".+-[0-9]+", re.DOTALL)
_SCIENTIFIC = re.compile(r"([0-9])(?:[.,]([0-9]{1,20}))?e\+?([0-9]{1,2})", re.IGNORECASE)

Row = dict[str, str]


class Entry(NamedTuple):
    time: str
    """As the file has it, which a spreadsheet may have changed."""
    board: str
    label: str
    label_zh: str
    direction: str
    source: str
    event_id: str


class Total(NamedTuple):
    label: str
    label_zh: str
    stocked_in: int
    taken_out: int
    net: int


def ledger_row(event: StockIn, time: datetime, time_from: str, source: str, label_zh: str) -> Row:
    cells = (
        *(f"{time:%Y-%m-%d %H:%M:%S}", event.label, label_zh, f"{event.score:.4f}", source),
        *("yes" if event.at_start else "no", time_from, event.id, event.class_id, event.uptime_ms),
        *(FORMAT_VERSION, event.direction, event.board),
    )
    return {name: _FORMULA_START.sub(r"\1'", printable(str(cell))) for name, cell in zip(COLUMNS, cells, strict=True)}


def _could_be(cell: str, digits: str) -> bool:
    """Whether a spreadsheet could have made this cell of a whole number: 1980 as 1,980, 1 980,00 or 1.98E+03."""
    if cell == digits or not cell.strip("#"):
        return True
    if (match := _SCIENTIFIC.fullmatch(cell)) and digits.isdecimal():
        decimals = match[2] or ""
        unit = 10.0 ** (int(match[3]) - len(decimals))
        return abs(int(match[1] + decimals) * unit - int(digits)) <= unit / 2
    return digits in {re.sub(r"\D", "", text).lstrip("0") or "0" for text in (cell, re.sub(r"[.,]0*$", "", cell))}


def _column_name(heading: str) -> str:
    return re.sub(r"[\s-]+", "_", heading.strip().lower())


def _is_event(row: Row) -> bool:
    """Not a total or a note that somebody added, nor a row that a power cut tore before its end."""
    return bool(_EVENT_ID.fullmatch(row["event_id"]) and row.get("format", "1"))


class _Sheet:
    """One CSV file, kept with whatever headings, order, separator and extra rows a spreadsheet last saved it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines: list[list[str]] = []
        self._header_at, self._separator = 0, ","
        self._known: dict[str, list[Row]] = {}
        self._last_written: tuple[int, int] | None = None

    @property
    def _names(self) -> list[str]:
        return [_column_name(heading) for heading in self._lines[self._header_at]]

    def read(self) -> list[Row]:
        text = read_text(self.path, MAX_ANNOTATION_BYTES) if self.path.exists() else ""
        if not text.strip():
            self._lines, self._header_at, self._separator = [list(COLUMNS)], 0, ","
            return []
        self._split(text)
        names = self._names
        if not text.endswith(("\n", "\r")) and self._is_torn(dict(zip(names, self._lines[-1], strict=False))):
            self._lines.pop()
        blank = dict.fromkeys(names, "")
        rows = [blank | dict(zip(names, map(str.strip, line), strict=False)) for line in self._lines]
        rows = rows[self._header_at + 1 :]
        for cell in {row.get("format", "1") for row in rows if _is_event(row)}:
            if not any(_could_be(cell, str(version + 1)) for version in range(FORMAT_VERSION)):
                raise InputError(f"{self.path} has rows of format {cell}, newer than this k210-host reads; update it")
        return rows

    def _split(self, text: str) -> None:
        head = text.split("\n", _LINES_ABOVE_HEADER)[:_LINES_ABOVE_HEADER]
        header = next((line for line in head if "event_id" in _column_name(line)), "")
        self._separator = max(",;\t", key=header.count)
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=self._separator)
        try:
            self._lines = list(reader) if header else []
        except csv.Error as error:
            raise InputError(f"{self.path}, line {reader.line_num}: {error}") from error
        for at, line in enumerate(self._lines[:_LINES_ABOVE_HEADER]):
            if set(_ESSENTIAL) <= set(map(_column_name, line)):
                self._header_at = at
                return
        raise InputError(f"{self.path} is not a ledger: it has no line that names the columns label and event_id")

    def _is_torn(self, row: Row) -> bool:
        """A last line that starts as ours do and stops short. Its event is added again."""
        if len(self._lines) - 1 == self._header_at or len(row) == len(set(self._names)):
            return False
        whole = row.get("format") == "1" or row.get("direction") in ("in", "out")
        return not whole and bool(re.match(r"[0-9]{1,4}(-|$)", row.get("time", "")))

    def append(self, rows: Iterable[Row]) -> list[Row]:
        """Add those that are not there yet, and return them."""
        fresh = self._last_written is None or self._last_written != self._stamp()
        self._last_written = None
        if fresh:
            self._known = {}
            for row in filter(_is_event, self.read()):
                self._known.setdefault(row["event_id"], []).append(row)
        new = [row for row in rows if self._learn(row)]
        if fresh and not new and self.path.exists() and self.path.stat().st_size:
            return []
        if fresh:
            self._make_appendable()
        if new:
            names = self._names
            self._add_whole(self._encoded([row.get(name, "") for name in names] for row in new))
        self._last_written = self._stamp()
        return new

    def _learn(self, row: Row) -> bool:
        """Boards of the first release could choose the same id, so an event's class and time tell it apart too."""
        twins = self._known.setdefault(row["event_id"], [])
        if any(all(_could_be(twin.get(key, ""), row[key]) for key in ("class_id", "board_ms")) for twin in twins):
            return False
        twins.append(row)
        return True

    def _make_appendable(self) -> None:
        """Gives a ledger of format 1 the columns that it lacks."""
        names, header = self._names, self._lines[self._header_at]
        if missing := [name for name in COLUMNS if name not in names and name != "format"]:
            for line in self._lines[self._header_at + 1 :]:
                if _is_event(dict.fromkeys(names, "") | dict(zip(names, map(str.strip, line), strict=False))):
                    added = ["in" if name == "direction" else "" for name in missing]
                    line[:] = [*line[: len(names)], *[""] * (len(names) - len(line)), *added, *line[len(names) :]]
            header += missing
        # Without the byte-order mark, Excel reads the file in the PC's own code page.
        wanted = codecs.BOM_UTF8 + self._encoded(self._lines)
        if not self.path.exists() or wanted != self.path.read_bytes():
            write_atomically(self.path, wanted)

    def _add_whole(self, data: bytes) -> None:
        """All of it or none: on a full disk a write can stop short without an error."""
        with self.path.open("ab", buffering=0) as file:
            length = file.seek(0, os.SEEK_END)
            try:
                while data:
                    data = data[file.write(data) :]
                os.fsync(file.fileno())
            except BaseException:
                file.truncate(length)
                raise

    def _stamp(self) -> tuple[int, int] | None:
        return ((stat := self.path.stat()).st_size, stat.st_mtime_ns) if self.path.exists() else None

    def _encoded(self, lines: Iterable[list[str]]) -> bytes:
        text = io.StringIO()
        csv.writer(text, delimiter=self._separator).writerows(lines)
        return text.getvalue().encode()


def _pending_path(path: Path) -> Path:
    return path.with_name(f"{path.stem}.pending.csv")


def _is_held_open(error: Exception) -> bool:
    return isinstance(error, PermissionError) or isinstance(error.__cause__, PermissionError)


class Ledger:
    """While a spreadsheet holds the file, events wait in a second one beside it. Any other failure is an error."""

    def __init__(self, path: Path) -> None:
        refuse_folder(path, "the ledger")
        self.path, self.pending_path = path, _pending_path(path)
        self.memory_path = path.with_name(f".{path.name}.in-view.json")
        """What each board last had in view. It belongs to this ledger, and a new ledger starts without it."""
        self.obstacle = ""
        self._sheet, self._pending = _Sheet(path), _Sheet(self.pending_path)
        self._lock = FileLock(path.with_name(f".{path.name}.lock"))
        with self.locked():
            if not path.exists():
                self.memory_path.unlink(missing_ok=True)
            self.moved_in = self.add([])
            """Rows that had waited for a spreadsheet to close."""

    @contextmanager
    def locked(self) -> Iterator[None]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self._lock:
                yield
        except OSError as error:
            raise InputError(f"cannot write the ledger {self.path}: {error.strerror or error}") from error

    def add(self, rows: list[Row]) -> int:
        """Return how many rows the ledger itself gained. Once this returns, every row is on disk."""
        with self.locked():
            # Outside Windows a spreadsheet only leaves a marker, and saving would then overwrite our rows.
            markers = (f".~lock.{self.path.name}#", f"~${self.path.name}")
            marker = next((name for name in markers if self.path.with_name(name).exists()), None)
            self.obstacle = f"{marker} says that a spreadsheet has it open" if marker else ""
            try:
                if not marker:
                    waiting = [{"direction": "in"} | row for row in self._pending.read() if _is_event(row)]
                    added = self._sheet.append([*waiting, *rows])
                    self.pending_path.unlink(missing_ok=True)
                    return len(added)
            except (OSError, InputError) as error:
                if not _is_held_open(error):
                    raise
                self.obstacle = "another program has it open, or it is read-only"
            if rows:
                self._pending.append(rows)
            return 0

    def entries(self) -> list[Entry]:
        """Empty while the file cannot be read."""
        with suppress(InputError):
            return read_ledger(self.path)
        return []


def is_ledger(path: Path) -> bool:
    """By its first lines alone. The headings are ASCII, which UTF-16 only pads with zeros."""
    with suppress(OSError), path.open("rb") as file:
        return bool(_HEADER_LINE.search(file.read(_HEAD_BYTES).replace(b"\0", b"")))
    return False


def read_ledger(path: Path) -> list[Entry]:
    """Each event once, with those that wait for a spreadsheet to close, and each row that a person has added."""
    if not path.is_file():
        raise InputError(f"there is no ledger {path}")
    rows = _Sheet(path).read()
    ids = {row["event_id"] for row in rows}
    rows += [row for row in _Sheet(_pending_path(path)).read() if row["event_id"] not in ids]
    entries = []
    for row in rows:
        direction = row.get("direction", "").lower()
        if _is_event(row) or (row["label"] and direction in ("in", "out") and not row["event_id"]):
            label, chinese = (_DEFUSED.sub(r"\1", row.get(name, "")) for name in ("label", "label_zh"))
            time, board, source = (row.get(name, "") for name in ("time", "board", "source"))
            direction = "out" if direction == "out" else "in"
            entries.append(Entry(time, board, label, chinese, direction, source or "unknown", row["event_id"]))
    return entries


def totals(entries: Iterable[Entry]) -> list[Total]:
    """By label, in alphabetical order."""
    counts: Counter[tuple[str, str]] = Counter()
    chinese: dict[str, str] = {}
    for entry in entries:
        counts[entry.label, entry.direction] += 1
        chinese[entry.label] = entry.label_zh or chinese.get(entry.label, "")
    return totals_of(counts, chinese)


def totals_of(counts: Counter[tuple[str, str]], chinese: Mapping[str, str | None]) -> list[Total]:
    """`counts` are by label and direction."""
    ways = [(label, counts[label, "in"], counts[label, "out"]) for label in sorted({label for label, _ in counts})]
    return [Total(label, chinese.get(label) or "", put, taken, put - taken) for label, put, taken in ways]


def totals_table(heading: str, by_label: list[Total]) -> str:
    rows = [(f"{total.label} {total.label_zh}".rstrip(), *total[2:]) for total in by_label]
    return columns((heading, "in", "out", "net"), rows)
