"""Running the recogniser with a host attached, as a stream of the bytes that it prints."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from k210_firmware import k210_telemetry
from k210_host.base.errors import BoardError
from k210_host.link import repl
from k210_host.link.port import BOOT_BAUD, LinkError, Port, Unplugged
from k210_host.link.session import Session, attach, call_text, checked
from k210_host.link.transfer import file_facts

# Start-up hashes the model, loads it, probes the camera and lets its exposure settle.
START_TIMEOUT_S = 20
FRAME_TIMEOUT_S = 6

_START_TRIES = 5
_FRAME = re.compile(rb"^@[0-9BT]", re.MULTILINE)
_FAULT = re.compile(rb"^@X .*\n", re.MULTILINE)
_BOOT = re.compile(rb"^\[MaixPy\] init end", re.MULTILINE)
_IMPORT_FAILURE = re.compile(rb'^=[0-9a-f]{8}\[null, "(.*)"\]', re.MULTILINE)
_RESET_TEXT = "the board restarted in mid-run"


@contextmanager
def board_run(
    port_name: str, camera: str | None = None, frames: int | None = None, preview: bool = False, tensors: bool = False
) -> Iterator[Iterator[bytes]]:
    """Yield the board's output in whole lines, with b"" on each idle tick, until the frames are done or a fault.

    Trouble with the link arrives as a fault record among the lines, so that a replay of the log meets it too.
    """
    with attach(port_name, camera) as board:
        yield start_run(board, frames, preview, tensors)


def start_run(board: Session, frames: int | None, preview: bool = False, tensors: bool = False) -> Iterator[bytes]:
    if not file_facts(board, "/flash/k210_app.py"):
        raise BoardError(f"the board on {board.port.name} does not have our firmware yet; run `host flash` first")
    for _ in range(_START_TRIES):
        with suppress(LinkError):
            repl.start(board.port, checked(call_text("recognise", frames, preview, tensors)))
            first = _first_output(board.port)
            # Damaged code is refused without a word, or ends in a traceback.
            if not first.startswith(repl.END_OF_OUTPUT):
                return follow(board.port, first)
        board.resynchronise()
    raise LinkError(f"the board on {board.port.name} did not start the run; the link damages what is sent")


def _first_output(port: Port) -> bytes:
    deadline_s = port.now_s() + START_TIMEOUT_S
    while not (data := port.read()) and port.now_s() < deadline_s:
        pass
    return data


def follow(port: Port, pending: bytes = b"") -> Iterator[bytes]:
    """The lines of a run that has been started."""
    deadline_s = port.now_s() + START_TIMEOUT_S
    try:
        while True:
            whole = pending.rfind(b"\n") + 1
            lines, pending = pending[:whole], pending[whole:]
            yield lines
            if fault := _fault_shown_by(lines):
                yield _fault(b"", *fault)
            if fault or _FAULT.search(lines) or pending.endswith(repl.END_OF_RUN):
                return
            if _FRAME.search(lines):
                deadline_s = port.now_s() + FRAME_TIMEOUT_S
            # Read first: a host that was slow to come back must not take the board for silent.
            pending += port.read()
            if port.now_s() > deadline_s and not _FRAME.search(pending[: pending.rfind(b"\n") + 1]):
                yield _fault(pending, *_why_silent(port))
                return
    except Unplugged as error:
        yield _fault(pending, "unplugged", str(error))


def _fault_shown_by(lines: bytes) -> tuple[str, str] | None:
    """The faults that the firmware cannot report itself."""
    if _BOOT.search(lines):
        return "reset", _RESET_TEXT
    failure = _IMPORT_FAILURE.search(lines)
    return ("firmware", failure[1].decode(errors="replace")) if failure else None


def _why_silent(port: Port) -> tuple[str, str]:
    """A board that restarts goes back to 115200 baud, where its output is noise to a host at a higher rate."""
    baud = port.baud
    port.set_baud(BOOT_BAUD)
    port.discard()
    if baud != BOOT_BAUD and port.waits_for(b"\r\n@", FRAME_TIMEOUT_S):
        return "reset", _RESET_TEXT
    port.set_baud(baud)
    return "silence", f"no frame came for {FRAME_TIMEOUT_S} s or more"


def _fault(before: bytes, kind: str, text: str) -> bytes:
    return before + f"\r\n{k210_telemetry.fault(kind, text)}\r\n".encode()
