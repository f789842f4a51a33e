"""The store's SQLite file: its tables, its transactions, and the one way in which an entry gets in."""

import secrets
import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from operator import itemgetter
from pathlib import Path
from threading import RLock
from typing import Any, NamedTuple

from k210_host.base.errors import InputError
from k210_host.base.label_names import name_key
from k210_host.stock.records import Row
from k210_host.stock.sheet import COLUMNS, FORMAT_VERSION, could_be

STORE_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"K210")
_BUSY_TIMEOUT_S = 60

# docs/internals/stock.md describes the tables.
_TABLES = """
CREATE TABLE facts (name TEXT PRIMARY KEY, value);
CREATE TABLE foods (
    id INTEGER PRIMARY KEY, key TEXT UNIQUE, zh_key TEXT, label TEXT, label_zh TEXT,
    stocked_in INTEGER DEFAULT 0, taken_out INTEGER DEFAULT 0);
CREATE TABLE entries (
    id INTEGER PRIMARY KEY, kind TEXT, food INTEGER, time TEXT, label TEXT, label_zh TEXT, direction TEXT, score TEXT,
    source TEXT, in_view_at_start TEXT, time_from TEXT, event_id TEXT, class_id TEXT, board_ms TEXT, board TEXT,
    corrects INTEGER, reverses INTEGER);
CREATE INDEX by_event_id ON entries (event_id);
CREATE INDEX by_age ON entries (food, time) WHERE direction = 'in' AND reverses IS NULL;
CREATE INDEX by_corrected ON entries (corrects) WHERE corrects IS NOT NULL;
CREATE INDEX by_reversed ON entries (reverses) WHERE reverses IS NOT NULL;
CREATE INDEX unknown_items ON entries (id) WHERE kind = 'unknown';
CREATE TABLE corrections (
    id INTEGER PRIMARY KEY, time TEXT, kind TEXT, event INTEGER, label TEXT, before TEXT, after TEXT);
CREATE INDEX by_event ON corrections (event);
CREATE TABLE pictures (event INTEGER PRIMARY KEY, food INTEGER, bytes INTEGER, box TEXT, jpeg BLOB);
CREATE INDEX by_food ON pictures (food, event, bytes)
"""


class Entry(NamedTuple):
    """One with a `food` is a row of the ledger. Its text is what the ledger's cells hold."""

    kind: str
    """counted, unknown, repeat, hand or correction."""
    food: int | None
    time: str
    label: str
    label_zh: str
    direction: str
    score: str = ""
    source: str = ""
    in_view_at_start: str = ""
    time_from: str = ""
    event_id: str = ""
    class_id: str = ""
    board_ms: str = ""
    board: str = ""
    corrects: int | None = None
    """The event that it corrects."""
    reverses: int | None = None
    """The entry that it takes back."""


_FIELDS = ", ".join(Entry._fields)
_FOOD_AND_DIRECTION = itemgetter(*map(Entry._fields.index, ("food", "direction")))
_CELLS = ", ".join(f"'{FORMAT_VERSION}'" if name == "format" else name for name in COLUMNS)


def time_text(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S}"


class Database:
    """Threads share its connection, and take turns. Without a path it is in memory."""

    def __init__(self, path: Path | None, copy_of: Path | None = None) -> None:
        self._name, self._lock = path or copy_of, RLock()
        with self._explained():
            self._connection = sqlite3.connect(
                path or ":memory:", _BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False
            )
        self.execute = self._connection.execute
        try:
            self._prepare(copy_of)
        except BaseException:
            self.close()
            raise

    def _prepare(self, copy_of: Path | None) -> None:
        with self._explained():
            if copy_of:
                source = sqlite3.connect(copy_of, _BUSY_TIMEOUT_S)
                source.backup(self._connection)
                source.close()
            self.execute("PRAGMA cache_size = -32768")
        with self.writing():
            if not self.value("SELECT count(*) FROM sqlite_master"):
                for statement in _TABLES.split(";"):
                    self.execute(statement)
                self.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                self.execute(f"PRAGMA user_version = {STORE_VERSION}")
                self.set_fact("id", secrets.token_hex(6))
            if self.value("PRAGMA application_id") != _APPLICATION_ID:
                raise InputError(f"{self._name} is another program's database; choose another name for the ledger")
            if (version := self.value("PRAGMA user_version")) > STORE_VERSION:
                raise InputError(f"{self._name} has format {version}, newer than this k210-host reads; update it")

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise InputError(f"cannot write the ledger's store {self._name}: {error}") from error
        except sqlite3.ProgrammingError:
            raise
        except sqlite3.DatabaseError as error:
            advice = "Move it away, and it is made again from the ledger, without its pictures"
            raise InputError(f"the ledger's store {self._name} is damaged: {error}. {advice}") from error

    @contextmanager
    def reading(self) -> Iterator[None]:
        with self._lock, self._explained():
            yield

    @contextmanager
    def writing(self) -> Iterator[None]:
        """All or nothing, and on disk at its end. Other processes wait for it, so it guards the CSV file too."""
        with self.reading():
            if self.is_writing:
                yield
                return
            self.execute("BEGIN IMMEDIATE")
            with self._connection:
                yield

    @property
    def is_writing(self) -> bool:
        return self._connection.in_transaction

    def revision(self) -> int:
        return self.value("PRAGMA data_version") + self._connection.total_changes

    def value(self, query: str, *parameters: object) -> Any:
        with self.reading():
            row = self.execute(query, parameters).fetchone()
        return row and row[0]

    def all(self, query: str, *parameters: object) -> list[Any]:
        with self.reading():
            return self.execute(query, parameters).fetchall()

    def fact(self, name: str) -> Any:
        return self.value("SELECT value FROM facts WHERE name = ?", name)

    def set_fact(self, name: str, value: object) -> None:
        self.execute("REPLACE INTO facts VALUES (?, ?)", (name, value))

    def entries(self, condition: str, *parameters: object) -> list[tuple[int, Entry]]:
        rows = self.all(f"SELECT id, {_FIELDS} FROM entries WHERE {condition}", *parameters)
        return [(row[0], Entry(*row[1:])) for row in rows]

    def ledger_rows(self, after: int = 0, limit: int = -1) -> Iterator[tuple[int, Row]]:
        """Hold a transaction, or `reading`, meanwhile."""
        query = f"SELECT id, {_CELLS} FROM entries WHERE id > ? AND +food IS NOT NULL ORDER BY id LIMIT ?"
        return ((row[0], dict(zip(COLUMNS, row[1:], strict=True))) for row in self.execute(query, (after, limit)))

    def same_event(self, event_id: str, class_id: str, board_ms: str) -> list[tuple[int, Entry]]:
        """Boards of the first release could choose the same id, so an event's class and time tell it apart too."""
        return [
            (number, entry)
            for number, entry in self.entries("event_id = ?", event_id)
            if all(
                could_be(ours, theirs) or could_be(theirs, ours)
                for ours, theirs in ((entry.class_id, class_id), (entry.board_ms, board_ms))
            )
        ]

    def last_id(self) -> int:
        return self.value("SELECT max(id) FROM entries") or 0

    def add(self, entries: Sequence[tuple[Any, ...]]) -> int:
        """Each is an Entry, or all have as many of its first fields. Return the last one's id."""
        names = Entry._fields[: len(entries[0])]
        insert = f"INSERT INTO entries ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})"
        self._connection.executemany(insert, entries)
        for (food, direction), count in Counter(map(_FOOD_AND_DIRECTION, entries)).items():
            self.tally(food, direction, count)
        return self.last_id()

    def tally(self, food: int | None, direction: str, count: int) -> None:
        column = "stocked_in" if direction == "in" else "taken_out"
        self.execute(f"UPDATE foods SET {column} = {column} + ? WHERE id = ?", (count, food))

    def record(self, kind: str, event: int | None, label: str, before: object, after: object) -> None:
        fields = (time_text(datetime.now()), kind, event, label, str(before), str(after))
        self.execute("INSERT INTO corrections VALUES (NULL, ?, ?, ?, ?, ?, ?)", fields)

    def food(self, label: str, label_zh: str = "", is_exact: bool = False) -> int:
        """However it is spelt, and in either language. A board's label `is_exact`, and sets the spelling."""
        key, zh_key = name_key(label), name_key(label_zh)
        food = self.value("SELECT id FROM foods WHERE key = ?", key)
        if food is None and not zh_key:
            food, is_exact = self.value("SELECT min(id) FROM foods WHERE zh_key = ?", key), False
        if food is None:
            self.execute("INSERT INTO foods (key, label, label_zh) VALUES (?, ?, '')", (key, label))
            food = self.value("SELECT id FROM foods WHERE key = ?", key)
        if is_exact:
            self.execute("UPDATE foods SET label = ? WHERE id = ?", (label, food))
        if zh_key:
            self.execute("UPDATE foods SET zh_key = ?, label_zh = ? WHERE id = ?", (zh_key, label_zh, food))
            if twin := self.value("SELECT id FROM foods WHERE key = ? AND id != ?", zh_key, food):
                self._merge(twin, food)
        return int(food)

    def _merge(self, twin: int, food: int) -> None:
        ((put, taken),) = self.all("SELECT stocked_in, taken_out FROM foods WHERE id = ?", twin)
        self.tally(food, "in", put)
        self.tally(food, "out", taken)
        for table in ("entries", "pictures"):
            self.execute(f"UPDATE {table} SET food = ? WHERE food = ?", (food, twin))
        self.execute("DELETE FROM foods WHERE id = ?", (twin,))
