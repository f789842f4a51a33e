"""From one board's records to the ledger: each event once, none from a board that is not the bundle's."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import groupby

import msgspec

from k210_host.base.versioned import read_versioned, write_json
from k210_host.bundle.store import Bundle
from k210_host.stock import repeats
from k210_host.stock.ledger import Ledger, Row, ledger_row
from k210_host.stock.waiting import Collected, Deliveries, collected
from k210_host.telemetry.health import start_fault
from k210_host.telemetry.records import Message, QueueStatus, Record, Start, StockIn

RETRY_S = 1.0
_LONGEST_WAIT_MS = 10**12
_OF_INTEREST = (Start, StockIn, QueueStatus)


class Bookkeeper:
    """A log holds no time of day, so the events of one get `log_time`."""

    def __init__(self, ledger: Ledger | None, bundle: Bundle | None, log_time: datetime | None = None) -> None:
        self.ledger = ledger
        self.deliveries = Deliveries()
        self.added = self.collected = self.repeats = 0
        self.board = ""
        self.trusted = True
        """False from the start of a run whose model or settings are the wrong ones."""
        self._bundle, self._log_time = bundle, log_time
        self._start: Start | None = None
        self._labels = dict(enumerate(bundle.manifest.names if bundle else ()))
        """By class id. Events add to them, since the start record may have been damaged."""
        self._in_view = repeats.InView()
        self._last_view: tuple[object, ...] = ()
        self._watching, self._watching_since = "", datetime.now(UTC)
        self._retry_at_s = 0.0

    def feed(self, records: list[Record]) -> list[Record]:
        """Enter the events, and return the records without those that were counted before."""
        if not any(type(record) in _OF_INTEREST and self._is_news(record) for record in records):
            for record in records:
                if type(record) is QueueStatus and self.trusted:
                    self.deliveries.note(record)
            if self.ledger and self.ledger.obstacle and time.monotonic() > self._retry_at_s:
                self._write([])
            return records
        kept: list[Record] = []
        for is_start, group in groupby(records, lambda record: type(record) is Start):
            board = self.board
            with self._entering() as rows:
                kept += [shown for record in group if (shown := self._take(record, rows))]
            if (is_start or self.board != board) and self._log_time is None:
                self.enter_collected()
        return kept

    def enter_collected(self) -> list[Record]:
        """Enter the events that waited on this board, and return those that a run under watch had yet to deliver.

        Without a ledger, events from while no host was there go on waiting.
        """
        late: list[Record] = []
        for path, piece in collected(self.board) if self.board and self.trusted else ():
            self._labels = {event.class_id: event.label for event in piece.events} | self._labels
            ours = self._watching == piece.status.run and piece.time > self._watching_since
            self.deliveries.note(piece.status)
            new = [event for event in piece.events if self.deliveries.note(event)]
            if self.ledger or ours:
                with self._entering() as rows:
                    counted = [event for event in piece.events if not self._in_view.is_repeat(event)]
                    rows += [self._collected_row(event, piece) for event in counted]
                    self._see(piece.status)
                new = [event for event in new if event in counted]
                path.unlink(missing_ok=True)
            if ours:
                late += new
            else:
                self.collected += len(new)
        return late

    def _is_news(self, record: Record) -> bool:
        """Most statuses are heartbeats, which need not touch the disk."""
        return type(record) is not QueueStatus or (record.run, record.held, record.settled) != self._last_view

    def _take(self, record: Record, rows: list[Row]) -> Record | None:
        if type(record) is Start:
            self._start, self.board = record, record.board_id
            self._labels = dict(enumerate(record.settings.labels))
            self.trusted = start_fault(record, self._bundle) is None
            self._watching, self._watching_since = record.run, datetime.now(UTC)
            if not record.board_id:
                self.deliveries.expect_all_of(record.run)
        elif type(record) is QueueStatus and self.trusted:
            self.deliveries.note(record)
            self._see(record)
            if record.run != self._watching:
                self._watching, self._watching_since = record.run, datetime.now(UTC)
            self.board = record.board
        elif type(record) is StockIn:
            if self._labels.setdefault(record.class_id, record.label) != record.label and not self._start:
                self.trusted = self.trusted and self._bundle is None
            if not (self.trusted and self.deliveries.note(record)):
                return None
            if self._in_view.is_repeat(record):
                self.repeats += 1
                return Message(f"{record.label} was in view before the board restarted, and is not counted again")
            when = (self._log_time, "log file") if self._log_time else (datetime.now(), "clock")
            rows.append(self._row(record, *when))
        return record

    def _see(self, status: QueueStatus) -> None:
        self._last_view = status.run, status.held, status.settled
        held = [self._labels[class_id] for class_id in status.held if class_id in self._labels]
        self._in_view.see(status.board, status.run, held, status.settled)

    def _collected_row(self, event: StockIn, piece: Collected) -> Row:
        waited = timedelta(milliseconds=min(max(0, piece.status.uptime_ms - event.uptime_ms), _LONGEST_WAIT_MS))
        return self._row(event, (piece.time - waited).astimezone(), "board clock")

    def _row(self, event: StockIn, when: datetime, time_from: str) -> Row:
        start = self._start
        # After a damaged start record, the one in hand may belong to another board.
        if not start or (start.board_id != event.board if event.board else start.run != event.run):
            return ledger_row(event, when, time_from, "unknown", "")
        chinese = dict(zip(start.settings.labels, start.settings.zh, strict=False)).get(event.label)
        return ledger_row(event, when, time_from, start.source, chinese or "")

    @contextmanager
    def _entering(self) -> Iterator[list[Row]]:
        """Yield a list for new rows. The ledger's memory of what is in view is shared with other watchers."""
        rows: list[Row] = []
        if self.ledger is None:
            yield rows
            return
        with self.ledger.locked():
            self._in_view = self._recalled(self.ledger)
            before = msgspec.json.encode(self._in_view)
            yield rows
            if msgspec.json.encode(self._in_view) != before:
                write_json(self.ledger.memory_path, self._in_view)
            if rows:
                self._write(rows)

    @staticmethod
    def _recalled(ledger: Ledger) -> repeats.InView:
        if ledger.memory_path.exists():
            return read_versioned(ledger.memory_path, repeats.InView, repeats.FORMAT_VERSION)
        # The ledger was moved or copied. Each board's last row is the best guess at what it has in view.
        last = {entry.board: entry for entry in ledger.entries() if entry.board}
        views = {name: repeats.BoardView(row.event_id.rpartition("-")[0], [row.label]) for name, row in last.items()}
        return repeats.InView(boards=views)

    def _write(self, rows: list[Row]) -> None:
        assert self.ledger
        self._retry_at_s = time.monotonic() + RETRY_S
        self.added += self.ledger.add(rows)

    def close(self) -> None:
        """Try once more to move in the rows that wait for a spreadsheet."""
        if self.ledger and self.ledger.obstacle:
            self._write([])
