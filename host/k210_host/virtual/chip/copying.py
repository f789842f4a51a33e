"""Files go into a real file system by the firmware's own hand, in a start of the chip that the host does not see."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path, PurePosixPath

from k210_host.base.errors import InputError
from k210_host.virtual.chip.program import Program
from k210_host.virtual.events import Reset
from k210_host.virtual.header import Header
from k210_host.virtual.options import Options
from k210_host.virtual.screen import Screen
from k210_host.virtual.stage import Parts
from k210_host.virtual.wire import BOOT_BAUD, Wire

_PIECE_BYTES = 32 << 10
# SPIFFS takes minutes to find that it is full.
_FLASH_ROOM_BYTES = 2_500_000
_RAW_PROMPT = b"raw REPL; CTRL-B to exit\r\n>"
_INTERRUPT_INTERVAL_S = 0.1
# Long enough to format the file system, or to collect its garbage.
_TIMEOUT_S = 90
_CARD_MOUNT_S = 0.5
_HELPERS = """import uos
try:
 from Maix import utils
except ImportError:
 from maix import utils
def attempt(call, path):
 try:
  call(path)
 except OSError:
  pass
"""


class _Console:
    def __init__(self, parts: Parts, program: bytes) -> None:
        options = Options(flash_mib=parts.options.flash_mib)
        self._wire = wire = Wire(options, 0, BOOT_BAUD)
        wire.host_follows_board = True
        self._parts, self._image = (
            replace(parts, options=options, wire=wire, header=Header(wire), screen=Screen()),
            program,
        )
        self.program = Program(self._parts, program)

    def close(self) -> None:
        self.program.stop()

    def _wait_for(self, ending: bytes, timeout_s: float) -> bytes | None:
        wire, deadline_s = self._wire, self._wire.now_s + timeout_s
        while ending not in wire.received and wire.now_s < deadline_s and not self._parts.crash:
            try:
                wire.now_s = self.program.run_until(deadline_s)
            except Reset as reset:
                self.program.stop()
                self.program = Program(self._parts, self._image, reset.cause)
        if ending not in wire.received:
            return None
        heard, wire.received = bytes(wire.received), bytearray()
        return heard

    def reach_prompt(self) -> bool:
        for _ in range(round(_TIMEOUT_S / _INTERRUPT_INTERVAL_S)):
            self.program.receive(b"\x03\x01")
            if self._wait_for(_RAW_PROMPT, _INTERRUPT_INTERVAL_S):
                return self.run(f"import utime\nutime.sleep({_CARD_MOUNT_S})") is None
        return False

    def run(self, code: str) -> str | None:
        """What went wrong, if anything did."""
        self.program.receive(code.encode() + b"\x04")
        if (reply := self._wait_for(b"\x04>", _TIMEOUT_S)) is None:
            return self._parts.crash or "the firmware stopped answering"
        return reply.split(b"\x04")[-2].decode(errors="replace").strip().rpartition("\n")[2] or None


def copy_files(parts: Parts, program: bytes, files: Mapping[str, Path | None]) -> Iterator[str]:
    """Write each file to its path on the board, or remove it for None, and yield the paths as they are done."""
    sizes = {path: path.stat().st_size for target, path in files.items() if path and target.startswith("/flash/")}
    if sum(sizes.values()) > _FLASH_ROOM_BYTES:
        raise InputError(
            f"cannot copy {max(sizes, key=sizes.__getitem__).name} to the virtual board: /flash has room for "
            f"{_FLASH_ROOM_BYTES:,} bytes of files, and these are {sum(sizes.values()):,}. Put it on an SD card"
        )
    with closing(_Console(parts, program)) as console:
        if not console.reach_prompt():
            return
        for target, source in files.items():
            for code, lent in _steps(target, source):
                console.program.flash_bus.lent = lent
                if problem := console.run(code):
                    console.run(f"file.close()\nuos.remove({target!r})")
                    raise InputError(
                        f"cannot copy {source} to {target} on the virtual board: {problem}. "
                        "Its file system may be full; take the file out of that folder to go on without it"
                    )
            yield target


def _steps(target: str, source: Path | None) -> Iterator[tuple[str, bytes]]:
    """The bytes go round the serial line, which is slow: the firmware reads them as if from the start of flash."""
    yield _HELPERS + f"attempt(uos.remove, {target!r})", b""
    if source is None:
        return
    if target.startswith("/sd/"):
        for folder in reversed(PurePosixPath(target).parents[:-2]):
            yield f"attempt(uos.mkdir, {str(folder)!r})", b""
    yield f"file = open({target!r}, 'wb')", b""
    with source.open("rb") as file:
        while piece := file.read(_PIECE_BYTES):
            yield f"if file.write(utils.flash_read(0, {len(piece)})) != {len(piece)}: raise OSError('no space')", piece
    yield "file.close()", b""
