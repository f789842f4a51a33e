"""Keeps the CSV ledger and the store alike: rows that only one of them has are given to the other."""

import re
from collections import Counter
from contextlib import suppress
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

from k210_host.base.errors import InputError
from k210_host.base.label_names import name_key
from k210_host.base.text import one_line, printable
from k210_host.stock.database import Database, Entry, time_text
from k210_host.stock.sheet import FORMAT_VERSION, Sheet, could_be, defused, is_event_id, undefused

_DIRECTIONS = dict.fromkeys(("in", "stockin", "stockedin", "putin", "入", "进", "入库", "放入", "存入"), "in")
_DIRECTIONS |= dict.fromkeys(("out", "stockout", "takeout", "takenout", "出", "出库", "取出", "拿出"), "out")
_OUR_TIME = re.compile(r"[12]\d{3}-(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8]) (?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d", re.ASCII)
_YEAR_FIRST = re.compile(r"([12]\d{3})\D(\d\d?)\D(\d\d?)(?:\D+(\d\d?):(\d\d)(?::(\d\d))?)?")
_YEAR_LAST = re.compile(r"(\d\d?)([./-])(\d\d?)\2([12]\d{3})(.*)")
_NUMBER = re.compile(r"[\d\s.,%+-]*")
_BATCH_ROWS = 8192
_MOST_NOTES = 10


class Mirror:
    def __init__(self, database: Database, path: Path) -> None:
        self._database, self.path = database, path
        self.obstacle = ""
        """Why the file cannot be written now. Its rows wait in the store."""
        self._read_stamp: str | None = None

    @property
    def notes(self) -> list[str]:
        """Why rows wait, if they do, and then each row that is not understood."""
        waiting = [f"New rows wait for {self.path}, because {self.obstacle}"] if self.obstacle else []
        return waiting + (self._database.fact("notes") or "").splitlines()

    def sync(self) -> None:
        """Quick where nobody else has changed the file, which its size and time tell."""
        database = self._database
        if self._stamp() == database.fact("stamp") and database.fact("mirrored") == database.last_id():
            return
        try:
            with database.writing():
                self.obstacle = self._obstacle()
                if not self.obstacle:
                    self._write()
                else:
                    with suppress(PermissionError):
                        self.take_in_if_changed()
        except PermissionError:
            self.obstacle = "another program has it open"
        except OSError as error:
            self.obstacle = error.strerror or str(error)
            raise InputError(f"cannot write the ledger {self.path}: {self.obstacle}") from error
        except InputError as error:
            self.obstacle = str(error)
            raise

    def take_in_if_changed(self) -> None:
        if (stamp := self._stamp()) not in (self._database.fact("stamp"), self._read_stamp):
            self._take_in()
            self._read_stamp = stamp

    def _take_in(self) -> "Intake":
        intake = Intake(self._database, Sheet(self.path))
        self._database.set_fact("notes", "\n".join(intake.notes))
        return intake

    def _stamp(self) -> str:
        """Empty without the file, which an editor removes for a moment as it saves."""
        with suppress(OSError):
            return f"{(stat := self.path.stat()).st_size} {stat.st_mtime_ns}"
        return ""

    def _obstacle(self) -> str:
        # Outside Windows a spreadsheet only leaves a marker, and saving would then overwrite our rows.
        for marker in (f".~lock.{self.path.name}#", f"~${self.path.name}"):
            if self.path.with_name(marker).exists():
                return f"{marker} says that a spreadsheet has it open"
        try:
            self.path.open("ab").close()
        except PermissionError:
            return "another program has it open, or it is read-only"
        return ""

    def _write(self) -> None:
        database, stamp = self._database, self._stamp()
        if stamp == database.fact("stamp"):
            lacking = {number for number, _ in database.ledger_rows(database.fact("mirrored"))}
        else:
            lacking = self._take_in().lacking
        # Somebody may have saved it while it was read. Then it is read again.
        if stamp != self._stamp():
            return
        if lacking or not self.path.stat().st_size:
            rows = database.ledger_rows(min(lacking) - 1) if lacking else ()
            Sheet(self.path).append(row for number, row in rows if number in lacking)
        database.set_fact("stamp", self._stamp())
        database.set_fact("mirrored", database.last_id())


class Intake:
    """Gives the store the rows of a sheet that it lacks. `lacking` has the ids of the entries that the sheet lacks."""

    def __init__(self, database: Database, sheet: Sheet) -> None:
        self._database, self._path = database, sheet.path
        self.notes: list[str] = []
        self.lacking: set[int] = set()
        self._event_ids: set[str] = set()
        for number, event_id in database.execute("SELECT id, event_id FROM entries WHERE +food IS NOT NULL"):
            self.lacking.add(number)
            self._event_ids.add(event_id)
        self._new: list[tuple[Any, ...]] = []
        self._by_hand: list[Entry] = []
        self._foods: dict[tuple[str, str], tuple[int, str, str]] = {}
        self._now, self._unclear = time_text(datetime.now()), 0
        for number, cells in sheet.rows():
            self._take(number, cells)
        self._flush()
        self._take_hand_rows()
        if self._unclear > _MOST_NOTES:
            self.notes.append(f"{self._unclear - _MOST_NOTES:,} more rows of {self._path} are not understood")

    def _take(self, number: int, cells: list[str]) -> None:
        time, label, zh, score, source, at_start, time_from, event_id, class_id, board_ms, version, way, board = cells
        event_id = event_id.strip()
        is_event, direction = is_event_id(event_id), _direction(way)
        if is_event and version != "2":
            self._check_format(version.strip())
            direction = direction or ("" if way.strip() else "in")
        if not (direction and label.strip()):
            # A total or a title has neither a food's name nor a direction.
            if way.strip() or is_event or not _NUMBER.fullmatch(label):
                self._name_unclear(number, label, way)
            return
        time = time if _OUR_TIME.fullmatch(time) else _time(time) or self._now
        if not is_event:
            names = printable(undefused(label.strip())), printable(undefused(zh.strip()))
            self._by_hand.append(Entry("hand", None, time, *names, direction, source="hand"))
        elif not (event_id in self._event_ids and self._is_known(event_id, class_id, board_ms, label, zh, direction)):
            self._event_ids.add(event_id)
            food, label, zh = self._foods.get((label, zh)) or self._food(label, zh)
            kind = "correction" if source == "correction" else "counted"
            # A plain tuple: an Entry for each of a large ledger's rows would take as long as all the rest.
            self._new.append(
                (kind, food, time, label, zh, direction, score, source, at_start, time_from, event_id, class_id,
                 board_ms, board)
            )  # fmt: skip
            if len(self._new) == _BATCH_ROWS:
                self._flush()

    def _flush(self) -> None:
        if self._new:
            try:
                self._database.add(self._new)
            except UnicodeEncodeError as error:
                raise InputError(f"{self._path} is not all UTF-8 text; save it again from a spreadsheet") from error
            self._new = []

    def _food(self, label: str, zh: str) -> tuple[int, str, str]:
        self._flush()
        names = printable(undefused(label.strip())), printable(undefused(zh.strip()))
        food = self._database.food(*names)
        # It may have been merged with one that was known by its Chinese name.
        self._foods = {cells: one for cells, one in self._foods.items() if name_key(one[1]) != name_key(names[1])}
        self._foods[label, zh] = food, *names
        return self._foods[label, zh]

    def _is_known(self, event_id: str, class_id: str, board_ms: str, label: str, zh: str, direction: str) -> bool:
        self._flush()
        for number, entry in self._database.same_event(event_id, class_id.strip(), board_ms.strip()):
            if entry.food is not None:
                is_as_written = entry.direction == direction and label in (entry.label, defused(entry.label))
                if number in self.lacking and not is_as_written:
                    self._edit(number, entry, label, zh, direction)
                self.lacking.discard(number)
                return True
        return False

    def _edit(self, number: int, entry: Entry, label: str, zh: str, direction: str) -> None:
        """A person has changed the row itself, so the ledger needs no rows that correct it."""
        food, label, zh = self._food(label, "" if zh == defused(entry.label_zh) else zh)
        database = self._database
        if (food, direction) != (entry.food, entry.direction):
            database.record("edit", number, label, f"{entry.label} {entry.direction}", f"{label} {direction}")
            database.tally(entry.food, entry.direction, -1)
            database.tally(food, direction, 1)
            change = "UPDATE entries SET food = ?, label = ?, label_zh = ?, direction = ? WHERE id = ?"
            database.execute(change, (food, label, zh, direction, number))

    def _take_hand_rows(self) -> None:
        """They have no id, so they are matched by how many there are for each food and direction."""
        database, food_of = self._database, cache(self._database.food)
        for entry in self._by_hand:
            food_of(entry.label, entry.label_zh)
        food_of.cache_clear()
        rows = [entry._replace(food=food_of(entry.label, entry.label_zh)) for entry in self._by_hand]
        stored = database.entries("event_id = '' ORDER BY id")
        in_sheet = Counter((entry.food, entry.direction) for entry in rows)
        in_store = Counter((entry.food, entry.direction) for _, entry in stored)
        for number, entry in stored:
            in_sheet[entry.food, entry.direction] -= 1
            if in_sheet[entry.food, entry.direction] >= 0:
                self.lacking.discard(number)
        for entry in rows:
            in_store[entry.food, entry.direction] -= 1
            if in_store[entry.food, entry.direction] < 0:
                self._new.append(entry)
        self._flush()

    def _check_format(self, cell: str) -> None:
        if not any(could_be(cell, str(version + 1)) for version in range(FORMAT_VERSION)):
            raise InputError(f"{self._path} has rows of format {cell}, newer than this k210-host reads; update it")

    def _name_unclear(self, number: int, label: str, direction: str) -> None:
        self._unclear += 1
        if self._unclear <= _MOST_NOTES:
            why = (
                f'has the direction "{direction[:40]}", which is neither in nor out'
                if label.strip()
                else "has no label"
            )
            self.notes.append(one_line(f'{self._path}, row {number} ("{label[:40]}") {why}, so it is not counted'))


@cache
def _direction(cell: str) -> str:
    return _DIRECTIONS.get(name_key(cell), "")


def _time(cell: str) -> str | None:
    """As spreadsheets save it. Where the month could come first or second, it is first after a slash, as in the USA."""
    if match := _YEAR_LAST.match(cell := cell.strip()):
        first, mark, second, year, rest = match.groups()
        is_month_first = int(second) > 12 or (mark == "/" and int(first) <= 12)
        cell = f"{year}-{first}-{second}{rest}" if is_month_first else f"{year}-{second}-{first}{rest}"
    with suppress(ValueError):
        if match := _YEAR_FIRST.match(cell):
            year, month, day, hour, minute, second = (int(part or 0) for part in match.groups())
            hour = hour % 12 + 12 * cell.endswith("PM") if cell.endswith(("AM", "PM")) else hour
            return time_text(datetime(year, month, day, hour, minute, second))
    return None
