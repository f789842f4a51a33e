"""The host's end of the board's event queue: which events have come, and a store for those that waited for a host."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from msgspec import Struct

from k210_firmware.k210_telemetry import sealed
from k210_host.base.errors import BoardError
from k210_host.base.files import data_folder
from k210_host.base.versioned import read_versioned, write_json
from k210_host.telemetry.parser import parse
from k210_host.telemetry.records import QueueStatus, Record, StockIn

FORMAT_VERSION = 1
_PIECE_EVENTS = 24
_TRIES = 12

# The name is printed back, so that damage to it cannot pass for a board with no queue.
_HAND_OVER = (
    "import sys,utime\n_n='k210_events';_c=getattr(sys.modules.get(_n),'clerk',0)\n"
    "_c and _c.hand_over({!r},{},utime.ticks_ms())\nprint(_n,not _c);del _c"
)
_NO_QUEUE = b"k210_events True"


def command_line(text: str) -> bytes:
    """The first newline ends whatever damage has left of an earlier line."""
    return f"\n{sealed(text)}\n".encode()


class _Run:
    def __init__(self) -> None:
        self.numbers: set[int] = set()
        self.lowest_due: int | None = None
        self.last = 0
        self.complete_to = 0


class Deliveries:
    """Follows the numbers of one stream's events."""

    def __init__(self) -> None:
        self._runs: dict[str, _Run] = {}
        self._latest: str | None = None

    def note(self, record: Record) -> bool:
        """Return False for an event that has come before."""
        if type(record) is QueueStatus:
            run, self._latest = self._runs.setdefault(record.run, _Run()), record.run
            due = max(1, record.first - record.lost)
            run.lowest_due = min(run.lowest_due or due, due)
            run.last, run.complete_to = max(run.last, record.last), max(run.complete_to, record.first - 1)
        elif type(record) is StockIn and record.number:
            run = self._runs.setdefault(record.run, _Run())
            if record.number in run.numbers and record.board:
                return False
            run.numbers.add(record.number)
            run.last = max(run.last, record.number)
        return True

    def expect_all_of(self, run: str) -> None:
        """For a run whose start was seen, and whose firmware gives no status."""
        self._runs.setdefault(run, _Run()).lowest_due = 1

    def acknowledgement(self) -> str:
        """The command that says how far we have got, or that asks for what is needed to tell."""
        if self._latest is None:
            return "STATUS"
        run = self._runs[self._latest]
        while run.complete_to + 1 in run.numbers:
            run.complete_to += 1
        return f"ACK {self._latest} {run.complete_to}"

    @property
    def lost(self) -> int:
        """Events that the numbers show there were, and that have not come."""
        total = 0
        for run in self._runs.values():
            lowest = run.lowest_due or min(run.numbers)
            total += max(0, run.last + 1 - lowest) - sum(number >= lowest for number in run.numbers)
        return total


class Collected(Struct, kw_only=True):
    format: int = FORMAT_VERSION
    time: datetime
    """When the board's clock read `status.uptime_ms`."""
    status: QueueStatus
    events: list[StockIn]


def collect(run: Callable[[bytes], bytes]) -> QueueStatus | None:
    """Move a stopped board's unacknowledged events to this PC, where they wait for a ledger.

    `run` executes code at the raw REPL and returns what it printed. Events are acknowledged only once they are on disk.
    Returns the queue's status, or None where the recogniser has not been running.
    """
    deliveries, failures = Deliveries(), 0
    while failures < _TRIES:
        acknowledgement, printed = deliveries.acknowledgement(), b""
        with suppress(BoardError):
            printed = run(_HAND_OVER.format(sealed(acknowledgement).encode(), _PIECE_EVENTS).encode())
        if _NO_QUEUE in printed:
            return None
        records = list(parse([printed]))
        failures += 1
        if status := next((record for record in records if type(record) is QueueStatus), None):
            if status.first > status.last:
                return status
            deliveries.note(status)
            if events := [record for record in records if type(record) is StockIn and deliveries.note(record)]:
                path = _folder(status.board) / f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}-{events[0].number:010d}.json"
                write_json(path, Collected(time=datetime.now(UTC), status=status, events=events))
                failures = 0
    raise BoardError(
        f"the board's waiting events cannot be collected: {_TRIES} replies in a row were lost or damaged on the link. "
        "Try another cable or USB port. To give the events up, reset the board"
    )


def collected(board: str) -> Iterator[tuple[Path, Collected]]:
    """Oldest first. Remove each file once its events are in a ledger."""
    for path in sorted(_folder(board).glob("[0-9]*.json")):
        yield path, read_versioned(path, Collected, FORMAT_VERSION)


def _folder(board: str) -> Path:
    return data_folder() / "waiting-events" / (board or "unknown")
