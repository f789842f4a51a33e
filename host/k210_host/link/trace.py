"""A record of every byte and line change on the ports, for `host --trace` and the self-test's report."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Lock
from typing import TextIO

from k210_host.base.errors import InputError
from k210_host.base.files import refuse_other_kind

HEADING = "# k210-host trace, format 1: seconds since the port opened, the port, and what happened (> sent, < received)"

_streams: list[TextIO] = []
_ONE_LINE_AT_A_TIME = Lock()


def is_tracing() -> bool:
    return bool(_streams)


def record(time_s: float, port_name: str, event: str) -> None:
    with _ONE_LINE_AT_A_TIME:
        for stream in _streams:
            stream.write(f"{time_s:.4f} {port_name!a} {event}\n")


@contextmanager
def trace_to(stream: TextIO) -> Iterator[None]:
    stream.write(HEADING + "\n")
    _streams.append(stream)
    try:
        yield
    finally:
        _streams.remove(stream)


@contextmanager
def trace_to_file(path: Path) -> Iterator[None]:
    """An earlier trace is added to. Each line goes out at once, so that a hang or a kill loses none."""
    refuse_other_kind(path, b"# k210-host trace", "a trace")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("a", encoding="ascii", errors="backslashreplace", buffering=1)
    except OSError as error:
        raise InputError(f"cannot write the trace {path}: {error.strerror}") from error
    with file, trace_to(file):
        yield
