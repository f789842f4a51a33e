"""Watch boards, or play a log, and book what they count."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext, suppress
from datetime import datetime
from itertools import islice
from os import PathLike
from pathlib import Path
from threading import Event as Flag
from threading import Lock, Thread
from typing import Self

from msgspec import Struct

from k210_host.base.errors import BoardError, HostError
from k210_host.base.text import file_safe, is_virtual
from k210_host.base.threads import in_background
from k210_host.bundle.store import Bundle
from k210_host.judging.remedies import remedy_for
from k210_host.judging.verdict import reason_for
from k210_host.operations.follow import Follower, Mode, slots
from k210_host.operations.recording import Recorder
from k210_host.stock.bookkeeping import Bookkeeper
from k210_host.stock.records import Event, Total
from k210_host.stock.store import Store
from k210_host.telemetry.health import start_fault
from k210_host.telemetry.parser import read_log
from k210_host.telemetry.records import Frame, Record, Source, Start
from k210_host.views.live_state import LiveState, Show

CAMERA_FRAME_MS = 33
SYNC_S = 0.5
_BATCH_RECORDS = 4096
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
    unknown_items: int
    totals: list[Total]
    """Of the items counted while it was watched."""
    repeats: int
    """Items that the board saw again after a restart, which are not counted."""
    events_collected: int
    """Events from while no host was attached. Without a ledger they are left on the board for the next one."""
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


class Watcher:
    """While it is entered, a thread follows each board until that has sent `frames` frames.

    Without a `store`, the events are only shown and logged.
    """

    def __init__(
        self,
        ports: Sequence[str],
        *,
        store: Store | None = None,
        bundle: Bundle | None = None,
        camera: str | None = None,
        frames: int | None = None,
        log: Path | None = None,
        force: bool = False,
        preview: bool = False,
        speed: float = 0,
        view: View = _unseen,
    ) -> None:
        self.store, self.bundle = store or Store(None), bundle
        self.boards: list[Follower] = []
        self._camera, self._preview, self._speed, self._view = camera, preview, speed, view
        self._stop, self._updating, self._exits = Flag(), Lock(), ExitStack()
        self._ends: list[Future[None]] = []
        self._keeps_events = store is not None
        for at, port in enumerate(ports, 1):
            suffix = f"-{at}-{file_safe(port)}" if len(ports) > 1 else ""
            recorder = Recorder(log and log.with_stem(log.stem + suffix), force, bundle, f"watch{suffix}")
            state, books = LiveState(port, takes_commands=True, store=store), Bookkeeper(self.store, bundle)
            self.boards.append(Follower(state, recorder, books, frames, self._stop, self._keeps_events))

    def __enter__(self) -> Self:
        show = self._exits.enter_context(self._view([board.state for board in self.boards]))
        for board in self.boards:
            self._ends.append(Future())
            Thread(target=self._follow, args=(board, show, self._ends[-1]), daemon=True).start()
        self._exits.enter_context(in_background(self._keep_ledger, self.stop))
        return self

    def __exit__(self, *_: object) -> None:
        with self._exits:
            self.stop()
            self._wait_for_boards()

    def stop(self) -> None:
        self._stop.set()

    def wait(self) -> None:
        """Until the boards are done, or until Ctrl-C, which is the usual way to stop."""
        with suppress(KeyboardInterrupt):
            self._wait_for_boards()

    def set_mode(self, mode: Mode) -> None:
        for board in self.boards:
            board.set_mode(mode)

    def update(self, bundle: Bundle) -> None:
        """Return once every board counts with this bundle."""
        with self._updating:
            running = [(board, end) for board, end in zip(self.boards, self._ends, strict=False) if not end.done()]
            if not running:
                raise BoardError("no board is being watched, so none was updated")
            for done, end in [(board.update(bundle), end) for board, end in running]:
                wait((done, end), return_when="FIRST_COMPLETED")
                if not done.done():
                    raise BoardError("the watch ended before the board was updated; run `host flash`")
                done.result()
            self.bundle = bundle

    def result(self) -> WatchResult:
        for end in self._ends:
            # Among several boards, one that cannot be reached is a row of the table.
            if (error := end.exception()) and not (isinstance(error, BoardError) and len(self.boards) > 1):
                raise error
        boards = [self._outcome(board, end.exception()) for board, end in zip(self.boards, self._ends, strict=True)]
        return _result(boards, self.store)

    def _wait_for_boards(self) -> None:
        # On Windows, Ctrl-C does not end a wait that has no timeout.
        while wait(self._ends, 0.1).not_done:
            pass

    def _follow(self, board: Follower, show: Show, end: "Future[None]") -> None:
        try:
            with closing(board.batches(self._camera, self._preview)) as batches:
                for records in batches:
                    _play(records, board.state, self._speed * is_virtual(board.port), show)
        except BaseException as error:
            end.set_exception(error)
        else:
            end.set_result(None)

    def _keep_ledger(self) -> None:
        """A person may change the ledger, or close the spreadsheet that held it, at any time."""
        while not self._stop.wait(SYNC_S):
            with suppress(HostError):
                self.store.sync()

    def _outcome(self, board: Follower, failure: BaseException | None) -> Watched:
        watched = _summary(board.state, board.books, board.recorder.path)
        if board.leaves_events and (backlog := board.books.backlog):
            watched.events_collected = backlog.last + 1 - backlog.first
        if isinstance(failure, HostError):
            watched.error, watched.status = str(failure), failure.exit_status
        elif trouble := _trouble(board):
            watched.error, watched.status = trouble, BoardError.exit_status
        return watched


def _trouble(board: Follower) -> str:
    if fault := board.fault:
        return f"{fault.text}. {remedy_for(reason_for(fault), [fault.text, *board.state.tally.health.errors[-2:]])}"
    return "" if board.books.trusted else _OTHER_LABELS


def watch(
    port: str | None = None,
    *,
    ledger: str | PathLike[str] | None = None,
    camera: str | None = None,
    frames: int | None = None,
) -> Iterator[Event]:
    """Each event of a board, with those that waited on it, through unplugs and resets. An unknown item has no label.

    The board keeps an event until it has been yielded, or is in the `ledger`. A lasting fault raises BoardError.
    """
    from k210_host.link.discovery import choose_port

    with Store(Path(ledger) if ledger else None) as store:
        recorder, books = Recorder(None, False, None, "watch"), Bookkeeper(store, None)
        board = Follower(LiveState(choose_port(port)), recorder, books, frames, Flag())
        board.keeps_pictures = bool(ledger)
        with closing(board.batches(camera, preview=False)) as batches:
            for records in batches:
                board.state.feed(records)
                booked, books.booked = books.booked, []
                for at, (number, _) in enumerate(booked, 1):
                    board.withheld = [event.number for _, event in booked[at:]]
                    yield store.event(number)
    if trouble := _trouble(board):
        raise BoardError(trouble)


def watch_log(
    log: Path,
    *,
    frames: int | None = None,
    store: Store | None = None,
    bundle: Bundle | None = None,
    speed: float = 0,
    view: View = _unseen,
) -> WatchResult:
    """A log from a board that does not match `bundle` is a BoardError, and adds no row."""
    state = LiveState(log.name, store=store)
    books = Bookkeeper(store or Store(None), bundle, datetime.fromtimestamp(log.stat().st_mtime))
    records = _until(read_log(log, bundle.manifest.names if bundle else ()), frames, bundle)
    with suppress(KeyboardInterrupt), view([state]) as show:
        while batch := list(islice(records, _BATCH_RECORDS)):
            _play(books.feed(batch), state, speed, show, can_wait=True)
    if bundle and not books.trusted:
        raise BoardError(_OTHER_LABELS)
    return _result([_summary(state, books, log)], books.store)


def enter_log(log: Path, ledger: Path, bundle: Bundle | None = None) -> str:
    """Return a note of what was entered."""
    try:
        with Store(ledger) as store:
            return watch_log(log, store=store, bundle=bundle).ledger_note
    except BoardError as error:
        return f"{ledger} takes no events from this board: {error}"


def _until(records: Iterator[Record], frames: int | None, bundle: Bundle | None) -> Iterator[Record]:
    seen = 0
    for record in records:
        if frames is not None and (seen := seen + slots(record)) > frames:
            return
        if bundle and type(record) is Start and (fault := start_fault(record, bundle)):
            raise BoardError(fault.text)
        yield record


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
        unknown_items=state.unknown_items,
        totals=counted,
        repeats=books.repeats,
        events_collected=books.collected,
        events_lost=books.lost,
        ledger_added=books.added if books.store.ledger else None,
    )


def _result(boards: list[Watched], store: Store) -> WatchResult:
    if store.ledger is None:
        return WatchResult(boards)
    store.sync()
    added = sum(board.ledger_added or 0 for board in boards)
    note = f"{store.ledger}: {added} new event{'s' * (added != 1)}."
    if lost := sum(board.events_lost for board in boards):
        note += f" {lost} more {'was' if lost == 1 else 'were'} lost, on the link or from a full queue on the board."
    if unknown := len(store.unknown(1000)):
        note += f" {unknown} unknown item{'s wait' if unknown > 1 else ' waits'} for a name in `host watch --web 8210`."
    return WatchResult(boards, store.totals(), "\n".join([note, *store.notes]))
