"""The truth about the stock: events, corrections and pictures, in one SQLite file beside the ledger."""

import json
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Self

import msgspec

from k210_host.base.errors import InputError
from k210_host.base.files import refuse_folder, remove_file
from k210_host.base.label_names import name_key
from k210_host.base.limits import MAX_LABEL_CHARS, MIB
from k210_host.base.text import printable
from k210_host.stock.boards import BoardMemory
from k210_host.stock.database import Database, Entry, time_text
from k210_host.stock.earlier import take_in_side_files
from k210_host.stock.mirror import Mirror
from k210_host.stock.records import Correction, Counted, Event, Picture, Row, Stock, Total
from k210_host.stock.sheet import Sheet

MAX_COUNT = 9999
MAX_PICTURE_BYTES = 100 * MIB

_IS_EVENT = "kind IN ('counted', 'unknown', 'hand') AND corrects IS NULL"
_OLDEST = """
SELECT time FROM entries AS entry WHERE food = ? AND direction = 'in' AND reverses IS NULL
AND id NOT IN (SELECT reverses FROM entries WHERE reverses IS NOT NULL) ORDER BY time DESC LIMIT 1 OFFSET ?
"""
_STILL_UNKNOWN = """
kind = 'unknown' AND NOT EXISTS (SELECT 1 FROM corrections WHERE event = entries.id)
AND NOT EXISTS (SELECT 1 FROM entries AS later WHERE later.corrects = entries.id)
"""
# Those of unknown items that wait, and each food's latest, go last.
_NEXT_PICTURE_TO_GO = """
SELECT event, bytes FROM pictures
ORDER BY food IS NULL OR event IN (SELECT max(event) FROM pictures WHERE food > 0 GROUP BY food), event LIMIT 1
"""
_UNDONE = 0


def store_path(ledger: Path) -> Path:
    return ledger.with_name(f"{ledger.name}.sqlite")


class Outbox:
    """The ledger's rows that one receiver, such as an MQTT broker, has yet to get."""

    def __init__(self, database: Database, name: str) -> None:
        self._database, self._name = database, f"sent to {name}"
        with database.writing():
            if database.fact(self._name) is None:
                database.set_fact(self._name, database.last_id())

    def unsent(self, limit: int = 100) -> list[tuple[int, Row]]:
        with self._database.reading():
            return list(self._database.ledger_rows(self._database.fact(self._name), limit))

    def mark_sent(self, number: int) -> None:
        """The receiver has every row up to this one."""
        with self._database.writing():
            self._database.set_fact(self._name, max(number, self._database.fact(self._name)))


class Store:
    """Any thread may call it, and several processes may share it. Without a ledger it lives in memory.

    With `read_only`, it is a copy of the store and the ledger, and no file is written.
    """

    def __init__(self, ledger: Path | None, read_only: bool = False) -> None:
        self.ledger, self._read_only = ledger, read_only
        self._database = database = self._open(ledger, read_only) if ledger else Database(None)
        self.id: str = database.fact("id")
        self._mirror = Mirror(database, ledger) if ledger else None
        try:
            self._take_in()
        except BaseException:
            self.close()
            raise

    @staticmethod
    def _open(ledger: Path, read_only: bool) -> Database:
        refuse_folder(ledger, "the ledger")
        path = store_path(ledger)
        try:
            # A file that is no ledger is refused before a store is made for it.
            with suppress(PermissionError):
                Sheet(ledger)
            if read_only:
                return Database(None, path if path.exists() else None)
            ledger.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot write the ledger {ledger}: {error.strerror or error}") from error
        return Database(path)

    def _take_in(self) -> None:
        if not (self._mirror and self.ledger):
            return
        if self._read_only:
            with self._database.writing():
                self._mirror.take_in_if_changed()
                take_in_side_files(self._database, self.ledger)
            return
        self._mirror.sync()
        with self.together():
            taken_in = take_in_side_files(self._database, self.ledger)
        for path in taken_in:
            remove_file(path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._database.close()

    def sync(self) -> None:
        """Take in what a person has changed in the ledger, and write the rows that it lacks."""
        if self._mirror and not self._read_only:
            self._mirror.sync()

    @contextmanager
    def together(self) -> Iterator[None]:
        """The changes made in it reach the disk at once, at its end, and then the ledger."""
        with self._database.reading():
            is_outermost = not self._database.is_writing
            with self._database.writing():
                yield
            if is_outermost:
                # The changes are safe in the store, and `notes` says why the ledger lacks them.
                with suppress(InputError):
                    self.sync()

    @property
    def notes(self) -> list[str]:
        return self._mirror.notes if self._mirror else []

    def revision(self) -> int:
        """It grows at any change, by any process."""
        return self._database.revision()

    def outbox(self, name: str) -> Outbox:
        return Outbox(self._database, name)

    def totals(self) -> list[Total]:
        query = "SELECT label, label_zh, stocked_in, taken_out, stocked_in - taken_out FROM foods ORDER BY label"
        return [total for row in self._database.all(query) if (total := Total(*row)).stocked_in or total.taken_out]

    def stock(self) -> list[Stock]:
        database, result = self._database, []
        query = (
            "SELECT id, label, label_zh, stocked_in - taken_out FROM foods WHERE stocked_in + taken_out ORDER BY label"
        )
        for food, label, label_zh, count in database.all(query):
            oldest = database.value(_OLDEST, food, count - 1) if count > 0 else None
            picture = database.value("SELECT max(event) FROM pictures WHERE food = ?", food)
            result.append(Stock(label, label_zh, count, oldest and datetime.fromisoformat(oldest), picture))
        return result

    def last_rows(self, limit: int) -> list[Entry]:
        """Of the ledger, newest first."""
        return [entry for _, entry in self._database.entries("+food IS NOT NULL ORDER BY id DESC LIMIT ?", limit)]

    def rows_by_board(self) -> list[tuple[str, str, str, int]]:
        """Each board, source and direction, with its number of rows."""
        query = "SELECT board, source, direction, count(*) FROM entries WHERE +food IS NOT NULL GROUP BY 1, 2, 3"
        return self._database.all(query)

    def events(self, limit: int = 50) -> list[Event]:
        """Newest first."""
        return self._events(f"{_IS_EVENT} ORDER BY id DESC LIMIT ?", limit)

    def unknown(self, limit: int = 200) -> list[Event]:
        """The unknown items that wait for a name, newest first."""
        return self._events(f"{_STILL_UNKNOWN} ORDER BY id DESC LIMIT ?", limit)

    def event(self, number: int) -> Event:
        if 0 < number < 1 << 62 and (found := self._events(f"{_IS_EVENT} AND id = ?", number)):
            return found[0]
        raise InputError(f"there is no event {number}")

    def corrections(self, limit: int = 50) -> list[Correction]:
        rows = self._database.all("SELECT * FROM corrections ORDER BY id DESC LIMIT ?", limit)
        return [Correction(row[0], datetime.fromisoformat(row[1]), *row[2:]) for row in rows]

    def picture(self, number: int) -> Picture | None:
        for jpeg, box in self._database.all(
            "SELECT jpeg, box FROM pictures WHERE event = ?", min(abs(number), 1 << 62)
        ):
            return Picture(jpeg, msgspec.json.decode(box, type=tuple[int, int, int, int] | None))
        return None

    def add_picture(self, number: int, picture: Picture) -> None:
        database = self._database
        with database.writing():
            fields = (number, self._shown_food(number), len(picture.jpeg), json.dumps(picture.box), picture.jpeg)
            database.execute("REPLACE INTO pictures VALUES (?, ?, ?, ?, ?)", fields)
            excess = database.value("SELECT sum(bytes) FROM pictures") - MAX_PICTURE_BYTES
            while excess > 0:
                ((event, size),) = database.all(_NEXT_PICTURE_TO_GO)
                database.execute("DELETE FROM pictures WHERE event = ?", (event,))
                excess -= size

    @contextmanager
    def board(self, name: str) -> Iterator[BoardMemory]:
        """What is changed in it is kept."""
        with self._database.writing():
            before = self._database.fact(f"board {name}")
            memory = msgspec.json.decode(before, type=BoardMemory) if before else BoardMemory()
            yield memory
            if (after := msgspec.json.encode(memory)) != before:
                self._database.set_fact(f"board {name}", after)

    def book(self, counted: Sequence[Counted], is_live: bool = True) -> list[int | None]:
        """Return each one's id. That is None if the store had it before, and 0 if its item was counted before."""
        with self.together():
            return [self._book(one, is_live) for one in counted]

    def undo(self, number: int) -> Event:
        with self.together():
            if not (event := self.event(number)).undone:
                self._take_back(number)
                self._database.record("undo", number, event.label or "", event.label or "", "")
                self._refile_picture(number)
        return self.event(number)

    def undo_last(self) -> Event | None:
        """The latest event that has a row and is not undone."""
        events = (event for event in self.events(200) if event.label and not event.undone)
        return self.undo(event.id) if (event := next(events, None)) else None

    def name(self, number: int, label: str, label_zh: str = "") -> Event:
        """Book an unknown item, change a known one's food, or bring back one that was undone."""
        database = self._database
        with self.together():
            event, row = self.event(number), self._standing_row(number)
            food, label, label_zh = self._food(label, label_zh)
            if not row or row[1].food != food:
                self._take_back(number)
                ((_, entry),) = database.entries("id = ?", number)
                entry = entry._replace(kind="correction", food=food, label=label, label_zh=label_zh, corrects=number)
                # An unknown item's first row is the event's own.
                database.add([_as_correction(entry) if event.label else entry])
                database.record("name", number, label, event.label or "", label)
                self._refile_picture(number)
        return self.event(number)

    def set_count(self, label: str, count: int, label_zh: str = "") -> None:
        if not 0 <= count <= MAX_COUNT:
            raise InputError(f"a count is from 0 to {MAX_COUNT:,}, not {count}")
        database = self._database
        with self.together():
            food, label, label_zh = self._food(label, label_zh)
            before = database.value("SELECT stocked_in - taken_out FROM foods WHERE id = ?", food)
            if count != before:
                direction = "in" if count > before else "out"
                entry = Entry("correction", food, time_text(datetime.now()), label, label_zh, direction)
                database.add([_as_correction(entry) for _ in range(abs(count - before))])
                database.record("count", None, label, before, count)

    def _food(self, label: str, label_zh: str) -> tuple[int, str, str]:
        """Of a name that a person gave: its id, and its names as the store spells them."""
        label, label_zh = printable(label.strip()), printable(label_zh.strip())
        if not name_key(label) or max(len(label), len(label_zh)) > MAX_LABEL_CHARS:
            raise InputError(f"a food's name has 1 to {MAX_LABEL_CHARS} characters")
        food = self._database.food(label, label_zh)
        ((label, label_zh),) = self._database.all("SELECT label, label_zh FROM foods WHERE id = ?", food)
        return food, label, label_zh

    def _book(self, counted: Counted, is_live: bool) -> int | None:
        database, event = self._database, counted.event
        label, label_zh = printable(event.label), printable(counted.label_zh)
        entry = Entry(
            *("counted" if label else "unknown", None, time_text(counted.time), label, label_zh, event.direction),
            *(f"{event.score:.4f}", counted.source, "yes" if event.at_start else "no", counted.time_from),
            *(printable(event.id), str(event.class_id) if label else "", str(event.uptime_ms), event.board),
        )
        if database.same_event(entry.event_id, entry.class_id, entry.board_ms):
            return None
        with self.board(event.board) as memory:
            is_repeat = memory.is_repeat(event, is_live)
        query = "SELECT max(id) FROM entries WHERE event_id = ? AND kind = 'unknown'"
        was = database.value(query, f"{event.run}-{event.replaces}") if event.replaces else None
        if is_repeat or (was and not database.entries(f"id = ? AND {_STILL_UNKNOWN}", was)):
            database.add([entry._replace(kind="repeat")])
            return 0
        food = database.food(label, label_zh, is_exact=True) if label else None
        number = database.add([entry._replace(food=food, corrects=was)])
        if was:
            self._refile_picture(was)
        return was or number

    def _rows_of(self, number: int) -> list[tuple[int, Entry]]:
        """An event's rows in the ledger, oldest first: its own, and those that correct it."""
        return self._database.entries("(id = ?1 OR corrects = ?1) AND +food IS NOT NULL ORDER BY id", number)

    def _standing_row(self, number: int) -> tuple[int, Entry] | None:
        return next((row for row in self._rows_of(number)[-1:] if not row[1].reverses), None)

    def _take_back(self, number: int) -> None:
        if row := self._standing_row(number):
            entry, time = row[1], time_text(datetime.now())
            direction = "out" if entry.direction == "in" else "in"
            reversal = entry._replace(time=time, direction=direction, corrects=number, reverses=row[0])
            self._database.add([_as_correction(reversal)])

    def _shown_food(self, number: int) -> int | None:
        row = self._standing_row(number)
        return row[1].food if row else _UNDONE if self._is_undone(number) else None

    def _refile_picture(self, number: int) -> None:
        self._database.execute("UPDATE pictures SET food = ? WHERE event = ?", (self._shown_food(number), number))

    def _is_undone(self, number: int) -> bool:
        query = "SELECT kind FROM corrections WHERE event = ? AND kind != 'edit' ORDER BY id DESC"
        return bool(self._database.value(query, number) == "undo")

    def _events(self, condition: str, *parameters: object) -> list[Event]:
        with self._database.reading():
            return [self._event(*row) for row in self._database.entries(condition, *parameters)]

    def _event(self, number: int, entry: Entry) -> Event:
        database, rows = self._database, self._rows_of(number)
        names = database.all("SELECT label, label_zh FROM foods WHERE id = ?", rows[-1][1].food) if rows else []
        label, label_zh = names[0] if names else (None, "")
        return Event(
            id=number,
            time=datetime.fromisoformat(entry.time),
            label=label,
            label_zh=label_zh,
            direction="in" if entry.direction == "in" else "out",
            score=_score(entry.score),
            board=entry.board,
            source=entry.source or "unknown",
            event_id=entry.event_id,
            undone=self._is_undone(number),
            seen_as=next((row.label for _, row in rows if row.kind == "counted"), None),
            has_picture=bool(database.value("SELECT 1 FROM pictures WHERE event = ?", number)),
        )


def _as_correction(entry: Entry) -> Entry:
    event_id = f"fix{secrets.token_hex(6)}-1"
    blank = dict.fromkeys(("score", "in_view_at_start", "class_id", "board_ms"), "")
    return entry._replace(kind="correction", source="correction", time_from="clock", event_id=event_id, **blank)  # type: ignore[arg-type]


def _score(cell: str) -> float:
    """A spreadsheet may have made 0.9 into 0,9 or 90%."""
    with suppress(ValueError):
        score = float(cell.replace(",", ".").rstrip("%")) / (100 if cell.endswith("%") else 1)
        return score if 0 <= score <= 1 else 0.0
    return 0.0
