"""A run on a board: its bytes go to a log as they arrive, and on to the parser."""

import json
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from k210_firmware import k210_telemetry
from k210_host.base.errors import InputError
from k210_host.base.text import file_safe
from k210_host.telemetry.health import start_fault
from k210_host.telemetry.parser import Parser
from k210_host.telemetry.records import Record, Start

if TYPE_CHECKING:
    from k210_host.bundle.store import Bundle

LOG_FOLDER = Path("k210-logs")


def dated_log_path(name: str) -> Path:
    """A name under ./k210-logs that no earlier log has."""
    stem = f"{datetime.now():%Y%m%d-%H%M%S}-{file_safe(name)}"
    paths = (LOG_FOLDER / f"{stem}{f'-{number}' if number > 1 else ''}.log" for number in count(1))
    return next(path for path in paths if not path.exists())


def open_log(path: Path, force: bool = False) -> BinaryIO:
    """Unbuffered, so that a kill loses nothing."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        return path.open("wb" if force else "xb", buffering=0)
    except OSError as error:
        raise InputError(f"cannot write the log {path}: {error.strerror}") from error


def request_line(scene: str, frames: int) -> bytes:
    return (k210_telemetry.sealed("@R " + json.dumps({"scene": scene, "frames": frames})) + "\r\n").encode()


def recorded(
    chunks: Iterable[bytes], log: BinaryIO, parser: Parser, bundle: "Bundle | None" = None
) -> Iterator[list[Record]]:
    """Log and parse each chunk. The caller closes the parser, which it may keep across reconnections.

    A board that differs from the bundle ends the run. That goes into the log, so that a replay agrees.
    """
    for chunk in chunks:
        log.write(chunk)
        records = parser.feed(chunk)
        yield records
        for record in records:
            if type(record) is Start and (fault := start_fault(record, bundle)):
                line = f"\r\n{k210_telemetry.fault(fault.kind, fault.text)}\r\n".encode()
                log.write(line)
                yield parser.feed(line) + parser.feed(b"")
                return
    yield parser.feed(b"")
