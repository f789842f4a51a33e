"""Follow boards through unplugs and resets, or play a log, and enter what they count in a ledger."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import datetime
from itertools import islice
from pathlib import Path
from threading import Event, Thread
from typing import TYPE_CHECKING

from msgspec import Struct

from k210_host.base.errors import BoardError, HostError
from k210_host.base.text import file_safe, is_virtual
from k210_host.bundle.store import Bundle
from k210_host.judging.remedies import remedy_for
from k210_host.judging.verdict import reason_for
from k210_host.operations.recording import Recorder, dated_log_path
from k210_host.stock.bookkeeping import Bookkeeper
from k210_host.stock.ledger import Ledger, Total, totals
from k210_host.stock.waiting import command_line
from k210_host.telemetry.health import start_fault
from k210_host.telemetry.parser import read_log
from k210_host.telemetry.records import Fault, Frame, Lost, Message, QueueStatus, Record, Source, Start, StockIn
from k210_host.views.live_state import LiveState, Show

if TYPE_CHECKING:
    from k210_host.operations.run import Run

RECONNECT_S = 0.5
CAMERA_FRAME_MS = 33
_BATCH_RECORDS = 4096
# The board sends events again only to a host that it has lately heard from.
_FRAMES_BETWEEN_WORDS = 5
_PASSING_FAULTS = ("unplugged", "reset", "silence", "boxes")
_OTHER_LABELS = "the board's labels are not the bundle's, so its events were not entered; run `host flash`"

View = Callable[[Sequence[LiveState]], AbstractContextManager[Show]]


class Watched(Struct, kw_only=True):
    """What became of one board or log. The fields are those of `host watch --json`."""

    port: str
    board_id: str
    source: Source
    log: Path
    frames: int
    lost_frames: int
    damaged_lines: int
    resets_mid_run: int
    stock_ins: int
    taken_out: int
    totals: list[Total]
    """Of the items counted while it was watched."""
    repeats: int
    """Items that the board saw again after a restart, which are not counted."""
    events_collected: int
    """Events from while no host was attached. Without a ledger they are kept for the next one."""
    events_lost: int
    ledger_added: int | None
    error: str | None = None
    status: int = 0


class WatchResult(Struct):
    boards: list[Watched]
    ledger_totals: list[Total] | None = None
    ledger_note: str = ""


def _unseen(_: Sequence[LiveState]) -> AbstractContextManager[Show]:
    return nullcontext(LiveState.feed)


def watch(
    ports: Sequence[str],
    *,
    camera: str | None = None,
    frames: int | None = None,
    ledger: Path | None = None,
    log: Path | None = None,
    bundle: Bundle | None = None,
    force: bool = False,
    preview: bool = False,
    speed: float = 0,
    view: View = _unseen,
) -> WatchResult:
    """Until each board has sent `frames` frames, or until Ctrl-C, which is the usual way to stop."""
    log = log or dated_log_path("watch")
    logs = [log.with_stem(f"{log.stem}-{at}-{file_safe(port)}") for at, port in enumerate(ports, 1)]
    recorders = [Recorder(path, force, bundle, "watch") for path in (logs if len(ports) > 1 else [log])]
    book, stop = Ledger(ledger) if ledger else None, Event()
    followers = [
        _Follower(LiveState(port, takes_commands=True), recorder, Bookkeeper(book, bundle), frames, stop)
        for port, recorder in zip(ports, recorders, strict=True)
    ]
    with view([follower.state for follower in followers]) as show:
        for follower in followers:
            pace = speed * is_virtual(follower.state.title)
            Thread(target=follower.follow, args=(camera, preview, pace, show), daemon=True).start()
        with suppress(KeyboardInterrupt):
            _wait_for(followers)
        stop.set()
        _wait_for(followers)
    for follower in followers:
        error = follower.failure
        # Among several boards, one that cannot be reached is a row of the table.
        if error and not (isinstance(error, BoardError) and len(ports) > 1):
            raise error
    return _result([follower.result() for follower in followers], book)


def _wait_for(followers: "list[_Follower]") -> None:
    for follower in followers:
        # On Windows, Ctrl-C does not end a wait that has no timeout.
        while not follower.done.wait(0.1):
            pass


class _Follower:
    """One board. Its first connection must work; later ones are tried until they do."""

    def __init__(
        self, state: LiveState, recorder: Recorder, books: Bookkeeper, frames: int | None, stop: Event
    ) -> None:
        self.state, self.done = state, Event()
        self.failure: BaseException | None = None
        self._recorder, self._books, self._frames_left, self._stop = recorder, books, frames, stop
        self._fault: Fault | None = None
        self._frames = self._said_at = 0

    def follow(self, camera: str | None, preview: bool, speed: float, show: Show) -> None:
        try:
            with self._recorder:
                for records in self._batches(camera, preview):
                    _play(records, self.state, speed, show)
        except BaseException as error:
            self.failure = error
        finally:
            self.done.set()

    def result(self) -> Watched:
        watched = _summary(self.state, self._books, self._recorder.path)
        if isinstance(self.failure, HostError):
            watched.error, watched.status = str(self.failure), self.failure.exit_status
        elif fault := self._fault:
            remedy = remedy_for(reason_for(fault), [fault.text, *self.state.tally.health.errors[-2:]])
            watched.error, watched.status = f"{fault.text}. {remedy}", BoardError.exit_status
        elif not self._books.trusted:
            watched.error, watched.status = _OTHER_LABELS, BoardError.exit_status
        return watched

    def _batches(self, camera: str | None, preview: bool) -> Iterator[list[Record]]:
        from k210_host.operations.run import board_run

        complaint = ""
        while not self._stop.is_set():
            try:
                with board_run(self.state.title, camera, self._frames_left, preview, resume=True) as run:
                    yield from self._one_connection(run)
                if not self._worth_reconnecting():
                    break
                complaint = ""
            except BoardError as error:
                if not self._recorder.has_begun:
                    raise
                yield [] if str(error) == complaint else [Message(f"waiting for the board: {error}")]
                complaint = str(error)
                self._stop.wait(RECONNECT_S)
        yield self._books.feed(self._recorder.finish())
        self._books.close()

    def _one_connection(self, run: "Run") -> Iterator[list[Record]]:
        self._fault, self._frames, self._said_at = None, 0, 0
        for records in self._recorder.record(run):
            self._take(records)
            shown = self._books.feed(records)
            self.state.warning = self._books.ledger.obstacle if self._books.ledger else ""
            # Only now is every event on disk, and may be acknowledged.
            with suppress(BoardError):
                self._answer(run, records)
            yield shown
            if self._stop.is_set():
                break
        if self._books.trusted and not (self._fault and self._fault.kind in ("unplugged", "silence")):
            with suppress(BoardError):
                run.collect()
            yield self._books.enter_collected()

    def _take(self, records: list[Record]) -> None:
        for record in records:
            if slots := _slots(record):
                self._frames += slots
                self._fault = self._fault if self._fault and self._fault.kind != "camera" else None
                if self._frames_left is not None:
                    self._frames_left -= slots
            elif type(record) is Fault and record.kind != "app":
                self._fault = self._fault or record

    def _answer(self, run: "Run", records: list[Record]) -> None:
        if self._fault or not self._books.trusted:
            return
        due = any(type(record) in (StockIn, QueueStatus) for record in records)
        if due or self._frames - self._said_at >= _FRAMES_BETWEEN_WORDS:
            self._said_at = self._frames
            for text in (self._books.deliveries.acknowledgement(), *self.state.commands_due()):
                run.send_line(command_line(text))

    def _worth_reconnecting(self) -> bool:
        if self._fault is None or self._fault.kind not in _PASSING_FAULTS:
            return False
        if self._frames_left is not None and self._frames_left <= 0:
            return False
        # A board that fails again before its first frame will go on doing so.
        return self._frames > 0 or self._fault.kind == "unplugged"


def watch_log(
    log: Path,
    *,
    frames: int | None = None,
    ledger: Path | None = None,
    bundle: Bundle | None = None,
    speed: float = 0,
    view: View = _unseen,
) -> WatchResult:
    """A log from a board that does not match `bundle` is a BoardError, and adds no row."""
    state, book = LiveState(log.name), Ledger(ledger) if ledger else None
    books = Bookkeeper(book, bundle, datetime.fromtimestamp(log.stat().st_mtime))
    records = _until(read_log(log, bundle.manifest.names if bundle else ()), frames, bundle)
    with suppress(KeyboardInterrupt), view([state]) as show:
        while batch := list(islice(records, _BATCH_RECORDS)):
            shown = books.feed(batch)
            state.warning = book.obstacle if book else ""
            _play(shown, state, speed, show, can_wait=True)
    books.close()
    if bundle and not books.trusted:
        raise BoardError(_OTHER_LABELS)
    return _result([_summary(state, books, log)], book)


def enter_log(log: Path, ledger: Path, bundle: Bundle | None = None) -> str:
    """Return a note of what was entered."""
    try:
        return watch_log(log, ledger=ledger, bundle=bundle).ledger_note
    except BoardError as error:
        return f"{ledger} takes no events from this board: {error}"


def _until(records: Iterator[Record], frames: int | None, bundle: Bundle | None) -> Iterator[Record]:
    seen = 0
    for record in records:
        if frames is not None and (seen := seen + _slots(record)) > frames:
            return
        if bundle and type(record) is Start and (fault := start_fault(record, bundle)):
            raise BoardError(fault.text)
        yield record


def _slots(record: Record) -> int:
    return record.count if type(record) is Lost else type(record) is Frame


def _play(records: list[Record], state: LiveState, speed: float, show: Show, can_wait: bool = False) -> None:
    """Each frame after the time that it took. Frames carry no time but the model's own."""
    for batch in ([record] for record in records) if speed > 0 else [records]:
        while can_wait and state.frozen:
            time.sleep(0.05)
        if speed > 0 and type(frame := batch[0]) is Frame:
            time.sleep(min(max(frame.elapsed_ms, CAMERA_FRAME_MS), 5000) / 1000 / speed)
        show(state, batch)


def _summary(state: LiveState, books: Bookkeeper, log: Path) -> Watched:
    health, counted = state.tally.health, state.totals()
    return Watched(
        port=state.title,
        board_id=books.board,
        source=state.tally.source,
        log=log,
        frames=state.tally.frames,
        lost_frames=health.lost_frames,
        damaged_lines=health.damaged_lines,
        resets_mid_run=health.resets_mid_run,
        stock_ins=sum(total.stocked_in for total in counted),
        taken_out=sum(total.taken_out for total in counted),
        totals=counted,
        repeats=books.repeats,
        events_collected=books.collected,
        events_lost=books.deliveries.lost,
        ledger_added=books.added if books.ledger else None,
    )


def _result(boards: list[Watched], ledger: Ledger | None) -> WatchResult:
    if ledger is None:
        return WatchResult(boards)
    boards[0].ledger_added = (boards[0].ledger_added or 0) + ledger.moved_in
    added = sum(board.ledger_added or 0 for board in boards)
    note = f"{ledger.path}: {added} new event{'s' * (added != 1)}."
    if lost := sum(board.events_lost for board in boards):
        note += f" {lost} more {'was' if lost == 1 else 'were'} lost, on the link or from a full queue on the board."
    if ledger.pending_path.exists():
        note += f" Others wait in {ledger.pending_path} until the next run, because {ledger.obstacle}."
    return WatchResult(boards, totals(ledger.entries()), note)
