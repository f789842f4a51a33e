"""Running the recogniser with a host attached, as a stream of the bytes that it prints."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from k210_firmware import k210_telemetry
from k210_host.base.errors import BoardError
from k210_host.link import repl
from k210_host.link.port import BOOT_BAUD, LinkError, Port, Unplugged
from k210_host.link.session import CALL_TRIES, Session, attach, call_text, checked, damaged_link
from k210_host.operations.flashing.installed import start_scripts

# Start-up hashes the model, loads it, probes the camera and lets its exposure settle.
START_TIMEOUT_S = 40
FRAME_TIMEOUT_S = 6

# The user's own code may have a network to join first.
_SCRIPTS_TIMEOUT_S = 60
# From a restart to the first record, with the slowest sensor.
_RESTART_S = 14
_FRAME = re.compile(rb"^@[0-9BTIE]", re.MULTILINE)
_FATAL_FAULT = re.compile(rb'^@X (?!.*"kind": ?"app").*\n', re.MULTILINE)
_MARK = re.compile(rb"^=(started|done)\r*\n", re.MULTILINE)
_BOOT = re.compile(rb"^\[(MaixPy|CanMV)\] init end|^\[YAHBOOM\] Build", re.MULTILINE)
_IMPORT_FAILURE = re.compile(rb'^=[0-9a-f]{8}\[null, "(.*)"\]', re.MULTILINE)
_RESET_TEXT = "the board restarted in mid-run"


class Run:
    """The board's output in whole lines, with b"" on each idle tick, until the frames are done or a fault.

    Trouble with the link arrives as a fault record among the lines, so that a replay of the log meets it too.
    """

    def __init__(self, board: Session, lines: Iterator[bytes]) -> None:
        self.board = board
        self._lines = lines

    def __iter__(self) -> Iterator[bytes]:
        return self._lines

    def send_line(self, line: bytes) -> None:
        self.board.port.write(line)


@contextmanager
def board_run(
    port_name: str,
    camera: str | None = None,
    frames: int | None = None,
    preview: bool = False,
    tensors: bool = False,
    *,
    pictures: str | None = None,
) -> Iterator[Run]:
    """A recogniser that is running with a steady picture is not restarted, before or after."""
    with attach(port_name, camera, resume=True) as board:
        board.restart_unless_steady()
        # A cross-check is of the decoding alone, and a recogniser that is running has its callbacks already.
        scripts = start_scripts(board) if board.just_booted and not tensors else None
        run = start_run(board, frames, preview, tensors, pictures=pictures, scripts=scripts)
        board.may_go_on_alone |= scripts is not None
        yield run


def start_run(
    board: Session,
    frames: int | None,
    preview: bool = False,
    tensors: bool = False,
    *,
    pictures: str | None = None,
    scripts: list[str] | None = None,
    is_test: bool = True,
) -> Run:
    """`scripts` start the recogniser, as they do at power-up. Without them it is started directly.

    What a test counts is not stock: it leaves the board's own counts and waiting events alone.
    """
    if "/flash/k210_app.py" not in board.files:
        raise BoardError(f"the board on {board.port.name} does not have our firmware yet; run `host flash` first")
    if "/flash/k210_maix.py" not in board.files:
        raise BoardError(f"the board on {board.port.name} has an earlier release's firmware; run `host flash` first")
    request = {"frames": frames, "preview": preview, "tensors": tensors, "pictures": pictures, "is_test": is_test}
    request["is_slow_link"] = board.port.baud == BOOT_BAUD
    board.just_booted = False
    code = checked(call_text("recognise", request, scripts))
    for _ in range(CALL_TRIES):
        with suppress(LinkError):
            repl.start(board.port, code)
            first = _first_output(board.port)
            # Damaged code is refused without a word, or ends in a traceback.
            if not first.startswith(repl.END_OF_OUTPUT):
                return Run(board, follow(board.port, first, scripts))
        repl.resynchronise(board.port)
    raise damaged_link(board.port)


def _first_output(port: Port) -> bytes:
    deadline_s = port.now_s() + 1
    while not (data := port.read()) and port.now_s() < deadline_s:
        pass
    return data


def follow(port: Port, pending: bytes = b"", scripts: list[str] | None = None) -> Iterator[bytes]:
    """The lines of a run that has been started, by `scripts` if they are given."""
    deadline_s = port.now_s() + (_SCRIPTS_TIMEOUT_S if scripts else START_TIMEOUT_S)
    try:
        while True:
            whole = pending.rfind(b"\n") + 1
            lines, pending = pending[:whole], pending[whole:]
            marks = _MARK.findall(lines)
            yield _MARK.sub(b"", lines) if marks else lines
            if fault := _fault_shown_by(lines):
                yield _fault(b"", *fault)
            if fault or b"done" in marks or _FATAL_FAULT.search(lines) or pending.endswith(repl.END_OF_RUN):
                return
            if _FRAME.search(lines):
                deadline_s, scripts = port.now_s() + FRAME_TIMEOUT_S, None
            elif b"started" in marks:
                scripts = None
            # Read first: a host that was slow to come back must not take the board for silent.
            pending += port.read()
            if port.now_s() > deadline_s and not _FRAME.search(pending[: pending.rfind(b"\n") + 1]):
                stuck = f"{' and '.join(scripts or ())} did not start the recogniser within {_SCRIPTS_TIMEOUT_S} s"
                yield _fault(pending, *(("script", stuck) if scripts else _why_silent(port)))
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
    if baud != BOOT_BAUD and port.waits_for(b"\r\n@", _RESTART_S):
        return "reset", _RESET_TEXT
    port.set_baud(baud)
    return "silence", f"no frame came for {FRAME_TIMEOUT_S} s or more"


def _fault(before: bytes, kind: str, text: str) -> bytes:
    return before + f"\r\n{k210_telemetry.fault(kind, text)}\r\n".encode()
