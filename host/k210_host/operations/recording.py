"""A run on a board: its bytes go to a log as they arrive, and on to the parser."""

import json
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Self

from k210_firmware import k210_telemetry
from k210_host.base.errors import InputError
from k210_host.base.files import refuse_folder, refuse_overwrite
from k210_host.base.limits import MIB
from k210_host.base.text import file_safe
from k210_host.telemetry.health import start_fault
from k210_host.telemetry.parser import Parser
from k210_host.telemetry.records import Record, Start

if TYPE_CHECKING:
    from k210_host.bundle.store import Bundle

LOG_FOLDER = Path("k210-logs")
# A pantry is watched for months. Past this size, a log that nobody named keeps all but its frames.
MOST_FRAME_BYTES = 64 * MIB
_FRAME_LINES = re.compile(rb"^(?:V3_FORWARD |@[0-9BP]|@Q ).*\n", re.MULTILINE)


def dated_log_path(name: str, suffix: str = ".log") -> Path:
    """A name under ./k210-logs that no earlier log has."""
    stem = f"{datetime.now():%Y%m%d-%H%M%S}-{file_safe(name)}"
    paths = (LOG_FOLDER / f"{stem}{f'-{number}' if number > 1 else ''}{suffix}" for number in count(1))
    return next(path for path in paths if not path.exists())


def request_line(scene: str, frames: int, pictures: str = "") -> bytes:
    request = json.dumps({"scene": scene, "frames": frames, "pictures": pictures})
    return (k210_telemetry.sealed(f"@R {request}") + "\r\n").encode()


class Recorder:
    """Logs and parses a board's output, over one connection or several. Without `log`, it picks a dated name.

    The log is opened at the first output, so a board that cannot be reached costs no earlier log.
    """

    def __init__(self, log: Path | None, force: bool, bundle: "Bundle | None", name: str) -> None:
        self.path = log or dated_log_path(name)
        refuse_folder(self.path, "the log")
        refuse_overwrite(self.path, force)
        self._dated_name = None if log else name
        self._force, self.bundle, self._parser = force, bundle, Parser()
        self._file: BinaryIO | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            self._file.close()

    @property
    def has_begun(self) -> bool:
        return self._file is not None

    def record(self, chunks: Iterable[bytes]) -> Iterator[list[Record]]:
        """A board that differs from the bundle ends the run. That goes into the log, so that a replay agrees."""
        for chunk in chunks:
            yield (records := self._take(chunk))
            for record in records:
                if type(record) is Start and (fault := start_fault(record, self.bundle)):
                    line = f"\r\n{k210_telemetry.fault(fault.kind, fault.text)}\r\n".encode()
                    yield self._take(line) + self._take(b"")
                    return
        yield self._take(b"")

    def finish(self) -> list[Record]:
        return self._parser.close()

    def _open(self) -> BinaryIO:
        """Unbuffered, so that a kill loses nothing. Another run may have taken a dated name meanwhile."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        while True:
            try:
                return self.path.open("wb" if self._force and self._dated_name is None else "xb", buffering=0)
            except FileExistsError:
                if self._dated_name is None:
                    raise
                self.path = dated_log_path(self._dated_name)

    def _take(self, chunk: bytes) -> list[Record]:
        try:
            self._file = self._file or self._open()
            is_full = self._dated_name is not None and self._file.tell() > MOST_FRAME_BYTES
            kept, written = _FRAME_LINES.sub(b"", chunk) if is_full else chunk, 0
            # A full disk takes part of a write, and raises only at the next.
            while written < len(kept):
                written += self._file.write(kept[written:])
        except OSError as error:
            raise InputError(f"cannot write the log {self.path}: {error.strerror}") from error
        return self._parser.feed(chunk)
