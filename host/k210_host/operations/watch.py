"""Records for as long as someone watches: from a board through unplugs and resets, or from a log."""

import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from k210_host.base.errors import BoardError
from k210_host.bundle.store import Bundle
from k210_host.operations.recording import open_log, recorded
from k210_host.telemetry.health import start_fault
from k210_host.telemetry.parser import Parser, read_log
from k210_host.telemetry.records import Fault, Frame, Lost, Message, Record, Start

RECONNECT_S = 0.5
CAMERA_FRAME_MS = 33
_BATCH_RECORDS = 4096
_PASSING_FAULTS = ("unplugged", "reset", "silence", "boxes")


def _slots(record: Record) -> int:
    return record.count if type(record) is Lost else type(record) is Frame


class BoardFollower:
    """Iterate for batches of records. The first connection must work; later ones are tried until they do."""

    def __init__(
        self, port: str, log: Path, camera: str | None, frames: int | None, preview: bool, bundle: Bundle | None
    ) -> None:
        self.fault: Fault | None = None
        """What ended the latest connection."""
        self.parser = Parser()
        self._port, self._log_path, self._camera, self._preview, self._bundle = port, log, camera, preview, bundle
        self._frames_left = frames
        self._log: BinaryIO | None = None
        self._any_frame = False

    def follow(self, force: bool) -> Generator[list[Record], None, None]:
        from k210_host.operations.run import board_run

        complaint = ""
        with ExitStack() as files:
            while True:
                try:
                    with board_run(self._port, self._camera, self._frames_left, self._preview) as chunks:
                        self._log = self._log or files.enter_context(open_log(self._log_path, force))
                        yield from self._one_connection(chunks, self._log)
                    if not self._worth_reconnecting():
                        return
                    complaint = ""
                except BoardError as error:
                    if self._log is None:
                        raise
                    yield [] if str(error) == complaint else [Message(f"waiting for the board: {error}")]
                    complaint = str(error)
                    time.sleep(RECONNECT_S)

    def _one_connection(self, chunks: Iterator[bytes], log: BinaryIO) -> Iterator[list[Record]]:
        self.fault, self._any_frame = None, False
        for records in recorded(chunks, log, self.parser, self._bundle):
            self.fault = self.fault or next((record for record in records if type(record) is Fault), None)
            frames = sum(map(_slots, records))
            self._any_frame |= frames > 0
            if self._frames_left is not None:
                self._frames_left -= frames
            yield records

    def _worth_reconnecting(self) -> bool:
        if self.fault is None or self.fault.kind not in _PASSING_FAULTS:
            return False
        if self._frames_left is not None and self._frames_left <= 0:
            return False
        # A board that fails again before its first frame will go on doing so.
        return self._any_frame or self.fault.kind == "unplugged"


def follow_log(path: Path, frames: int | None, bundle: Bundle | None) -> Iterator[list[Record]]:
    records = _until(read_log(path, bundle.manifest.names if bundle else ()), frames, bundle)
    return iter(lambda: list(islice(records, _BATCH_RECORDS)), [])


def _until(records: Iterator[Record], frames: int | None, bundle: Bundle | None) -> Iterator[Record]:
    seen = 0
    for record in records:
        seen += _slots(record)
        if frames is not None and seen > frames:
            return
        if bundle and type(record) is Start and (fault := start_fault(record, bundle)):
            raise BoardError(fault.text)
        yield record


def paced(records: list[Record], speed: float) -> Iterator[list[Record]]:
    """One record at a time, each frame after the time that it took. Frames carry no time but the model's own."""
    for record in records:
        if type(record) is Frame:
            time.sleep(min(max(record.elapsed_ms, CAMERA_FRAME_MS), 5000) / 1000 / speed)
        yield [record]
