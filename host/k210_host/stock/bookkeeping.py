"""From one board's records to the store: each event once, and none from a board that is not the bundle's."""

from datetime import datetime

from k210_host.bundle.store import Bundle
from k210_host.stock import earlier
from k210_host.stock.deliveries import Deliveries
from k210_host.stock.records import Counted
from k210_host.stock.store import Store
from k210_host.telemetry.health import start_fault
from k210_host.telemetry.records import Message, QueueStatus, Record, Start, StockIn

_OF_INTEREST = (Start, StockIn, QueueStatus)


class Bookkeeper:
    """A log holds no time of day, so the events of one get `log_time`."""

    def __init__(self, store: Store, bundle: Bundle | None, log_time: datetime | None = None) -> None:
        self.store, self.bundle = store, bundle
        self.deliveries = Deliveries()
        self.added = self.collected = self.repeats = 0
        self.board = ""
        self.start: Start | None = None
        self.status: QueueStatus | None = None
        """The latest since the start."""
        self.backlog: QueueStatus | None = None
        """The first status of all. Its waiting events are from while no host was attached."""
        self.trusted = True
        """False from the start of a run whose model or settings are the wrong ones."""
        self.booked: list[tuple[int, StockIn]] = []
        """The events that the last records added to the store, with their ids there."""
        self.forgotten_mode: dict[str, bool | str] = {}
        """Fields of the status that the board had in its last run, and has lost."""
        self._log_time = log_time
        self._labels = dict(enumerate(bundle.manifest.names if bundle else ()))
        """By class id. Events add to them, since the start record may have been damaged."""
        self._first_status: tuple[QueueStatus, datetime] | None = None

    def feed(self, records: list[Record]) -> list[Record]:
        """Once it returns, the events are on disk. It returns the records without those that are no news."""
        self.booked = []
        if not any(type(record) in _OF_INTEREST for record in records):
            return records
        board = self.board
        with self.store.together():
            kept = [shown for record in records if (shown := self._take(record))]
        if self.board != board and self.trusted and self.store.ledger and not self._log_time:
            for counted in earlier.collected(self.board):
                added = sum(map(bool, self.store.book([self._completed(one) for one in counted], is_live=False)))
                self.collected, self.added = self.collected + added, self.added + added
        return kept

    @property
    def lost(self) -> int:
        return self.deliveries.missing(None if self._log_time or not self.status else self.status.run)

    def has_waited(self, event: StockIn) -> bool:
        """Whether it is from before this connection."""
        return bool(self._first_status and _waits_in(self._first_status[0], event) and not self._log_time)

    def _take(self, record: Record) -> Record | None:
        if type(record) is Start:
            self.start, self.board, self.status, self._first_status = record, record.board_id, None, None
            self._labels = dict(enumerate(record.settings.labels))
            self.trusted = start_fault(record, self.bundle) is None
            if not record.board_id:
                self.deliveries.expect_all_of(record.run)
        elif type(record) is QueueStatus and self.trusted:
            self._see(record)
        elif type(record) is StockIn:
            return self._book(record)
        return record

    def _see(self, status: QueueStatus) -> None:
        self.deliveries.see(status)
        self.board, self.status, self.backlog = status.board, status, self.backlog or status
        self._first_status = self._first_status or (status, datetime.now())
        with self.store.board(status.board) as memory:
            if memory.enter(status.run, is_live=not self._log_time):
                memory.held = [self._labels[class_id] for class_id in status.held if class_id in self._labels]
                memory.settled = status.settled
                if status.settled and status.first > status.last:
                    memory.carried = []
            if self.start and not self._log_time:
                mode = {"paused": status.paused, "direction": status.direction}
                if memory.mode_run != status.run:
                    self.forgotten_mode = dict(memory.mode)
                usual = (False, self.start.settings.direction)
                memory.mode_run, memory.mode = status.run, {name: one for name, one in mode.items() if one not in usual}

    def _book(self, event: StockIn) -> Record | None:
        has_waited = self.has_waited(event)
        # One that has waited may be from before the board got this bundle.
        if event.label and not has_waited and self._labels.setdefault(event.class_id, event.label) != event.label:
            self.trusted = self.trusted and bool(self.start or self.bundle is None)
        if not (self.trusted and self.deliveries.is_new(event)):
            return None
        counted = Counted(event=event, time=self._log_time or datetime.now())
        if self._first_status and has_waited:
            counted.time, counted.time_from = earlier.waited(event, *self._first_status), "board clock"
        elif self._log_time:
            counted.time_from = "log file"
        (number,) = self.store.book([self._completed(counted)], is_live=not self._log_time)
        if number == 0:
            self.repeats += 1
            return Message(f"{event.label or 'an unknown item'} was counted before, and is not counted again")
        if number:
            self.booked.append((number, event))
            self.added += bool(event.label)
        if has_waited and self.backlog and _waits_in(self.backlog, event):
            self.collected += bool(number)
            return None
        return event

    def _completed(self, counted: Counted) -> Counted:
        start, event = self.start, counted.event
        # After a damaged start record, the one in hand may belong to another board.
        if start and (start.board_id == event.board if event.board else start.run == event.run):
            chinese = dict(zip(start.settings.labels, start.settings.zh, strict=False)).get(event.label)
            counted.source, counted.label_zh = start.source, chinese or ""
        return counted


def _waits_in(status: QueueStatus, event: StockIn) -> bool:
    return status.run == event.run and status.first <= event.number <= status.last
