"""Follows one board through unplugs, resets and new models, and acknowledges each event once it is in the store."""

import time
from collections.abc import Generator, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from itertools import islice
from threading import Event
from typing import TYPE_CHECKING, Literal

from msgspec import Struct
from msgspec.structs import replace

from k210_firmware.k210_telemetry import SEQUENCE_MODULUS
from k210_host.base.errors import BoardError, HostError, InputError
from k210_host.bundle.settings import BoardSettings
from k210_host.bundle.store import Bundle
from k210_host.operations.recording import Recorder
from k210_host.stock.bookkeeping import Bookkeeper
from k210_host.stock.deliveries import command_line
from k210_host.stock.records import Picture
from k210_host.telemetry.pictures import CameraPicture, without_pictures
from k210_host.telemetry.records import Box, Fault, Frame, Lost, Message, QueueStatus, Record, Source, Start, StockIn
from k210_host.views.live_state import LiveState

if TYPE_CHECKING:
    from k210_host.link.session import Session
    from k210_host.operations.run import Run

Mode = Literal["in", "out", "pause"]

RECONNECT_S = 0.5
LIVE_VIEW_S = 3.0
# The board sends events again only to a host that it has lately heard from.
_FRAMES_BETWEEN_WORDS = 5
_COUNTS_AT_ONCE = 4
_UPDATE_TRIES = 3
_FRAMES_KEPT = 64
_LAST_WORD_S = 1.5
_PASSING_FAULTS = ("unplugged", "reset", "silence", "boxes")


class CameraView(Struct, kw_only=True):
    """One frame: its picture, its items or boxes in that picture's pixels, and its best labels."""

    number: int
    jpeg: bytes
    width: int
    height: int
    items: list[Box]
    top: list[tuple[str, float]]
    decision: str


def slots(record: Record) -> int:
    """How many frames the board sent for it."""
    return record.count if type(record) is Lost else type(record) is Frame


class Follower:
    """Its first connection must work; later ones are tried until they do.

    One thread iterates over `batches`, and any other may use the rest. With `keeps_events` False the store is only for
    show, so events that waited for a ledger are left waiting.
    """

    def __init__(
        self,
        state: LiveState,
        recorder: Recorder,
        books: Bookkeeper,
        frames: int | None,
        stop: Event,
        keeps_events: bool = True,
    ) -> None:
        self.port, self.state, self.recorder, self.books = state.title, state, recorder, books
        self.is_online = False
        self.fault: Fault | None = None
        """What ended the latest run."""
        self.message = ""
        self.keeps_pictures = keeps_events
        self.withheld: list[int] = []
        """The numbers of events that must not be acknowledged yet."""
        self._frames_left, self._stop, self._keeps_events = frames, stop, keeps_events
        self._frames = self._said_at = 0
        self._update: tuple[Bundle, Future[None]] | None = None
        self._update_tries = 0
        self._updated: Future[None] | None = None
        self._view: CameraView | None = None
        self._viewed_s, self._is_teaching = -LIVE_VIEW_S, False
        self._latest_frames: dict[int | None, Frame] = {}
        self._without_picture: list[tuple[int, StockIn]] = []
        self._told_counts: dict[str, int] = {}

    @property
    def board_id(self) -> str:
        return self.books.board

    @property
    def source(self) -> Source:
        return self.state.tally.source

    @property
    def settings(self) -> BoardSettings | None:
        return self.books.start.settings if self.books.start else None

    @property
    def mode(self) -> Mode | None:
        status = self.state.status
        return None if status is None else "pause" if status.paused else status.direction

    @property
    def leaves_events(self) -> bool:
        backlog = self.books.backlog
        return not self._keeps_events and backlog is not None and backlog.first <= backlog.last

    def set_mode(self, mode: Mode) -> None:
        if mode not in ("in", "out", "pause"):
            raise InputError(f"the mode is in, out or pause, not {mode!r}")
        self.state.orders.update({"paused": True} if mode == "pause" else {"direction": mode, "paused": False})

    @contextmanager
    def teaching(self) -> Iterator[None]:
        """The board counts nothing meanwhile."""
        self._is_teaching = True
        try:
            yield
        finally:
            self._is_teaching = False

    def camera(self) -> CameraView | None:
        """The latest. The board sends pictures only while somebody keeps asking."""
        self._viewed_s = time.monotonic()
        return self._view

    def update(self, bundle: Bundle) -> "Future[None]":
        """Its result comes with the first frame of the new model."""
        done: Future[None] = Future()
        self._update, self._update_tries = (bundle, done), 0
        return done

    def batches(self, camera: str | None, preview: bool) -> Generator[list[Record], None, None]:
        from k210_host.link.session import attach

        with self.recorder:
            while not self._stop.is_set():
                try:
                    with attach(self.port, camera, resume=True) as board:
                        yield from self._runs(board, preview)
                    if not self._is_worth_reconnecting():
                        break
                except BoardError as error:
                    if not self.recorder.has_begun:
                        raise
                    self._update_failed(error)
                    complaint = f"waiting for the board: {error}"
                    yield [] if complaint == self.message else [Message(complaint)]
                    self.message = complaint
                    self._stop.wait(RECONNECT_S)
            yield self.books.feed(self.recorder.finish())

    def _runs(self, board: "Session", preview: bool) -> Iterator[list[Record]]:
        from k210_host.link.repl import resynchronise
        from k210_host.operations.flashing.installed import start_scripts
        from k210_host.operations.run import start_run

        while True:
            if self._update:
                self._install(board, *self._update)
            scripts = start_scripts(board) if board.just_booted else None
            run = start_run(board, self._frames_left, preview, scripts=scripts, is_test=False)
            board.may_go_on_alone = True
            try:
                yield from self._one_run(run)
            except GeneratorExit:
                self._say_last_word(run)
                raise
            finally:
                self.is_online = False
            if self.fault or self._stop.is_set() or not self._update:
                return
            resynchronise(board.port)

    def _install(self, board: "Session", bundle: Bundle, done: "Future[None]") -> None:
        from k210_host.operations.flash import update

        try:
            update(board, bundle)
        except InputError as error:
            done.set_exception(error)
        else:
            self.books.bundle = self.recorder.bundle = bundle
            self._updated = done
        self._update = None

    def _update_failed(self, error: HostError) -> None:
        self._update_tries += 1
        if self._update and self._update_tries >= _UPDATE_TRIES:
            self._update[1].set_exception(error)
            self._update = None

    def _one_run(self, run: "Run") -> Iterator[list[Record]]:
        self.fault, self._frames, self._said_at = None, 0, 0
        pictures: list[CameraPicture] = []
        for records in self.recorder.record(without_pictures(run, pictures.append)):
            self._take(records)
            shown = self.books.feed(records)
            self._without_picture += [one for one in self.books.booked if not self.books.has_waited(one[1])]
            while pictures:
                self._take_picture(pictures.pop(0))
            yield shown
            self._answer(run, records)
            if self._stop.is_set():
                self._say_last_word(run)
            if self._stop.is_set() or self._update:
                break

    def _take(self, records: list[Record]) -> None:
        for record in records:
            if count := slots(record):
                self._frames += count
                self.fault = self.fault if self.fault and self.fault.kind != "camera" else None
                if self._frames_left is not None:
                    self._frames_left -= count
            if type(record) is Frame:
                self.is_online, self.message = True, ""
                self._latest_frames[record.sequence] = record
                if len(self._latest_frames) > _FRAMES_KEPT:
                    del self._latest_frames[next(iter(self._latest_frames))]
            elif type(record) is Fault and record.kind != "app":
                self.fault, self.message = self.fault or record, record.text
            elif type(record) is Start:
                self._latest_frames, self._without_picture, self._told_counts = {}, [], {}
            elif type(record) is StockIn:
                # The board ignores a count that has crossed an event on the wire.
                self._told_counts = {}
        if self._updated and (self.is_online or self.fault):
            done, self._updated = self._updated, None
            done.set_result(None) if self.is_online else done.set_exception(BoardError(self.message))

    def _take_picture(self, picture: CameraPicture) -> None:
        sequence, settings, jpeg = picture.frame % SEQUENCE_MODULUS, self.settings, picture.jpeg()
        if settings is None:
            return
        # A detector's boxes are in its input's pixels, and an input that is taller than the window is not scaled.
        zoom = picture.width / (settings.input[0] if settings.task == "detector" else settings.camera_window[0])

        def zoomed(x: int, y: int, w: int, h: int) -> tuple[int, int, int, int]:
            return round(x * zoom), round(y * zoom), round(w * zoom), round(h * zoom)

        with self.books.store.together():
            for number, event in self._without_picture:
                if event.sequence == sequence:
                    self.books.store.add_picture(number, Picture(jpeg, event.box and zoomed(*event.box)))
        self._without_picture = [one for one in self._without_picture[-_FRAMES_KEPT:] if one[1].sequence > sequence]
        if frame := self._latest_frames.get(sequence):
            boxes = frame.items or sorted(frame.boxes or (), key=lambda box: -box.score)
            self._view = CameraView(
                number=self._view.number + 1 if self._view else 1,
                jpeg=jpeg,
                width=picture.width,
                height=picture.height,
                items=[
                    replace(box, **dict(zip("xywh", zoomed(box.x, box.y, box.w, box.h), strict=True))) for box in boxes
                ],
                top=frame.scores[:5],
                decision=frame.decision,
            )

    def _answer(self, run: "Run", records: list[Record]) -> None:
        if self.fault or not self.books.trusted:
            return
        has_status = any(type(record) is QueueStatus for record in records)
        has_event = any(type(record) is StockIn for record in records)
        if not (has_status or has_event or self._frames - self._said_at >= _FRAMES_BETWEEN_WORDS):
            return
        self._said_at = self._frames
        if forgotten := self.books.forgotten_mode:
            self.state.orders, self.books.forgotten_mode = forgotten | self.state.orders, {}
        words = [*self._acknowledgement(), *self.state.commands_due(), *["TEACHING"] * self._is_teaching]
        if time.monotonic() - self._viewed_s < LIVE_VIEW_S:
            words.append("VIEW")
        if has_status:
            words += ["PICTURES"] * self.keeps_pictures + [*islice(self._corrected_counts(), _COUNTS_AT_ONCE)]
        with suppress(BoardError):
            run.send_line(b"".join(map(command_line, words)))

    def _acknowledged_to(self, status: QueueStatus) -> int:
        return min([self.books.deliveries.complete_to(status.run), *(number - 1 for number in self.withheld)])

    def _acknowledgement(self) -> list[str]:
        if (status := self.books.status) is None:
            return ["STATUS"]
        return [] if self.leaves_events else [f"ACK {status.run} {self._acknowledged_to(status)}"]

    def _corrected_counts(self) -> Iterator[str]:
        """So that the LCD shows the stock as people have corrected it."""
        status, settings, store = self.books.status, self.settings, self.books.store
        if not (status and settings and store.ledger and self._acknowledged_to(status) == status.last):
            return
        for total in store.totals():
            if total.label in settings.labels and self._told_counts.get(total.label) != total.net:
                self._told_counts[total.label] = total.net
                yield f"COUNT {status.run}-{status.last} {settings.labels.index(total.label)} {total.net}"

    def _say_last_word(self, run: "Run") -> None:
        """Wait until the board has heard the last acknowledgement, or the next host would get those events too."""
        status, port = self.books.status, run.board.port
        if (
            status
            and not (self.fault or self.leaves_events)
            and (number := self._acknowledged_to(status)) >= status.first
        ):
            with suppress(BoardError):
                run.send_line(command_line(f"ACK {status.run} {number}") + command_line("STATUS"))
                port.waits_for(b'"first": %d' % (number + 1), _LAST_WORD_S)

    def _is_worth_reconnecting(self) -> bool:
        if self.fault is None or self.fault.kind not in _PASSING_FAULTS:
            return False
        if self._frames_left is not None and self._frames_left <= 0:
            return False
        # A board that fails again before its first frame will go on doing so.
        return self._frames > 0 or self.fault.kind == "unplugged"
