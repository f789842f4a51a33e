"""The side files of release 0.2. The store takes in what each holds, and then deletes it."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

import msgspec
from msgspec import Struct

from k210_host.base.files import data_folder, remove_file
from k210_host.base.versioned import read_versioned
from k210_host.stock.boards import BoardMemory
from k210_host.stock.database import Database
from k210_host.stock.mirror import Intake
from k210_host.stock.records import Counted
from k210_host.stock.sheet import Sheet
from k210_host.telemetry.records import QueueStatus, StockIn

_LONGEST_WAIT_MS = 10**12


class _InView(Struct):
    boards: dict[str, BoardMemory] = {}
    repeated: dict[str, bool] = {}


class _Collected(Struct):
    time: datetime
    status: QueueStatus
    events: list[StockIn]


def take_in_side_files(database: Database, ledger: Path) -> list[Path]:
    """The rows that waited for a spreadsheet, and what each board had in view. Return the files to delete."""
    pending, in_view = ledger.with_name(f"{ledger.stem}.pending.csv"), ledger.with_name(f".{ledger.name}.in-view.json")
    if pending.exists():
        Intake(database, Sheet(pending))
    if in_view.exists():
        memory = read_versioned(in_view, _InView, 1)
        for board, view in memory.boards.items():
            database.set_fact(f"board {board}", msgspec.json.encode(view))
        repeats = [(event_id,) for event_id, is_repeat in memory.repeated.items() if is_repeat]
        for repeat in repeats:
            database.execute(
                "INSERT INTO entries (kind, event_id, class_id, board_ms) VALUES ('repeat', ?, '', '')", repeat
            )
    return [pending, in_view, ledger.with_name(f".{ledger.name}.lock")]


def waited(event: StockIn, status: QueueStatus, status_time: datetime) -> datetime:
    """When an event happened that waited on a board, by the board's clock."""
    return status_time - timedelta(milliseconds=min(max(0, status.uptime_ms - event.uptime_ms), _LONGEST_WAIT_MS))


def collected(board: str) -> Iterator[list[Counted]]:
    """The events that other commands took from a board. Each file is deleted when the next is asked for."""
    folder = data_folder() / "waiting-events" / board
    for path in sorted(folder.glob("[0-9]*.json")):
        piece = read_versioned(path, _Collected, 1)
        time = piece.time.astimezone().replace(tzinfo=None)
        yield [
            Counted(event=one, time=waited(one, piece.status, time), time_from="board clock") for one in piece.events
        ]
        remove_file(path)
    with suppress(OSError):
        folder.rmdir()
        folder.parent.rmdir()
