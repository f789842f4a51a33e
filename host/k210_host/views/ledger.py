"""A CSV file that gets each stock-in event once, and that a spreadsheet may hold open meanwhile."""

import codecs
import csv
import io
import os
import re
import time
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

from filelock import FileLock

from k210_host.base.errors import InputError
from k210_host.base.files import read_text, refuse_folder, write_atomically
from k210_host.base.limits import MAX_ANNOTATION_BYTES
from k210_host.base.text import printable
from k210_host.telemetry.records import Record, Start, StockIn

FORMAT_VERSION = 1
COLUMNS = (
    *("time", "label", "label_zh", "score", "source", "in_view_at_start"),
    *("time_from", "event_id", "class_id", "board_ms", "format"),
)
RETRY_S = 1.0

# Where the list separator is a semicolon, a spreadsheet starts a new cell at one.
_FORMULA_START = re.compile(r"(^|[;\t\n])(?=[\s\"]*[=+\-@＝＋－＠])")

Row = dict[str, str]


def _as_text(cell: str) -> str:
    return _FORMULA_START.sub(r"\1'", printable(cell))


def _key(row: Row) -> tuple[str, str, str]:
    """Boards have no serial number, so two that start alike can choose the same id."""
    return row["event_id"], row["class_id"], row["board_ms"]


class _Sheet:
    """One CSV file, kept in whatever column order and separator a spreadsheet last saved it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._keys: set[tuple[str, str, str]] = set()
        self._columns, self._separator = list(COLUMNS), ","
        self._last_written: tuple[int, int] | None = None

    def read(self) -> list[Row]:
        text = self._text()
        self._columns, self._separator = list(COLUMNS), ","
        if not text.strip():
            return []
        self._separator = max(",;\t", key=text.partition("\n")[0].count)
        try:
            reader = csv.DictReader(io.StringIO(text, newline=""), delimiter=self._separator)
            self._columns, rows = list(reader.fieldnames or ()), list(reader)
        except csv.Error as error:
            raise InputError(f"{self.path}, line {reader.line_num}: {error}") from error
        if other := {row.get("format") for row in rows} - {None, "", str(FORMAT_VERSION)}:
            raise InputError(f"{self.path} has rows of format {other.pop()}, and this k210-host writes format 1")
        if missing := [column for column in COLUMNS if column not in self._columns]:
            raise InputError(f"{self.path} is not a ledger: its first line lacks the columns {', '.join(missing)}")
        # A row that a power cut tore has no format, so its event is added again.
        return [row for row in rows if row["format"]]

    def append(self, rows: Iterable[Row]) -> int:
        """Add those that are not there yet, and return how many."""
        if self._last_written is None or self._last_written != self._stamp():
            self._keys = set(map(_key, self.read()))
            self._make_appendable()
        new = {key: row for row in rows if (key := _key(row)) not in self._keys}
        if new:
            with self.path.open("ab", buffering=0) as file:
                file.write(self._lines([row.get(column, "") for column in self._columns] for row in new.values()))
                os.fsync(file.fileno())
        self._keys.update(new)
        self._last_written = self._stamp()
        return len(new)

    def _make_appendable(self) -> None:
        text = self._text()
        body = text.encode() if text.strip() else self._lines([self._columns])
        # Without the byte-order mark, Excel reads the file in the PC's own code page.
        wanted = codecs.BOM_UTF8 + body + (b"" if body.endswith(b"\n") else b"\r\n")
        if not text or wanted != self.path.read_bytes():
            write_atomically(self.path, wanted)

    def _text(self) -> str:
        return read_text(self.path, MAX_ANNOTATION_BYTES) if self.path.exists() else ""

    def _stamp(self) -> tuple[int, int] | None:
        return ((stat := self.path.stat()).st_size, stat.st_mtime_ns) if self.path.exists() else None

    def _lines(self, rows: Iterable[list[str]]) -> bytes:
        text = io.StringIO()
        csv.writer(text, delimiter=self._separator).writerows(rows)
        return text.getvalue().encode()


class Ledger:
    """While the file cannot be written, events wait in a second one beside it.

    A log holds no time of day, so events from `log` get the time at which it was last written.
    """

    def __init__(self, path: Path, log: Path | None = None) -> None:
        refuse_folder(path, "the ledger")
        self.added = 0
        self.missed = 0
        """Events that the numbers of later ones show were lost on the link."""
        self.obstacle = ""
        self._sheet, self._waiting = _Sheet(path), _Sheet(path.with_name(f"{path.stem}.pending.csv"))
        self._lock = FileLock(path.with_name(f".{path.name}.lock"))
        self._log_time = datetime.fromtimestamp(log.stat().st_mtime) if log else None
        self._start: Start | None = None
        self._last_number = 0
        self._retry_at_s = 0.0
        self._refuse_another_kind_of_file()
        self._write([])

    def feed(self, records: Iterable[Record]) -> None:
        rows = []
        for record in records:
            if type(record) is Start:
                self._start, self._last_number = record, 0
            elif type(record) is StockIn:
                rows.append(self._row(record))
        if rows or (self.obstacle and time.monotonic() > self._retry_at_s):
            self._write(rows)

    def close(self) -> str:
        """Try once more to write what waits, and say what became of the events."""
        self._write([])
        summary = f"{self._sheet.path}: {self.added} new stock-in events."
        if self.missed:
            summary += f" {self.missed} more were lost on the link."
        if self._waiting.path.exists():
            summary += f" Others wait in {self._waiting.path} until the next run, because {self.obstacle}."
        return summary

    def _refuse_another_kind_of_file(self) -> None:
        try:
            self._sheet.read()
        except InputError as error:
            if not isinstance(error.__cause__, PermissionError):
                raise

    def _row(self, event: StockIn) -> Row:
        run, _, number = event.id.rpartition("-")
        # After a damaged start record, the one in hand belongs to an earlier run.
        start = self._start if self._start and self._start.run == run else None
        if start and number.isdecimal():
            self.missed += max(0, int(number) - self._last_number - 1)
            self._last_number = int(number)
        chinese = dict(enumerate(start.settings.zh)).get(event.class_id) if start else None
        cells = (
            *(f"{self._log_time or datetime.now():%Y-%m-%d %H:%M:%S}", event.label, chinese or ""),
            *(f"{event.score:.4f}", start.source if start else "unknown", "yes" if event.at_start else "no"),
            *("log file" if self._log_time else "clock", event.id, event.class_id, event.uptime_ms, FORMAT_VERSION),
        )
        return {column: _as_text(str(cell)) for column, cell in zip(COLUMNS, cells, strict=True)}

    def _write(self, rows: list[Row]) -> None:
        self._retry_at_s = time.monotonic() + RETRY_S
        self._sheet.path.parent.mkdir(parents=True, exist_ok=True)
        with self._lock:
            try:
                self._refuse_while_open()
                self.added += self._sheet.append([*self._waiting.read(), *rows])
                self._waiting.path.unlink(missing_ok=True)
                self.obstacle = ""
            except (OSError, InputError) as error:
                self.obstacle = f"the ledger cannot be written ({getattr(error, 'strerror', None) or error})"
                if rows:
                    self._waiting.append(rows)

    def _refuse_while_open(self) -> None:
        """Outside Windows a spreadsheet only leaves a marker, and saving would then overwrite our rows."""
        path = self._sheet.path
        for marker in (f".~lock.{path.name}#", f"~${path.name}"):
            if path.with_name(marker).exists():
                raise InputError(f"{marker} says that a spreadsheet has it open")
