"""Checked calls to the functions of firmware/k210_remote.py, at the highest baud rate that works."""

import ast
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, Literal

from k210_host.base.errors import BoardError
from k210_host.base.flash_map import FIRMWARE_WRAPPING_BYTES
from k210_host.bundle.settings import firmware_source
from k210_host.link import repl
from k210_host.link.port import BAUD_LADDER, BOOT_BAUD, LinkError, Port
from k210_host.link.repl import NoMaixPy

# The rate that MaixPy's own IDE uses, and so the highest that is proven on hardware.
HIGHEST_REPL_BAUD = 1_500_000

_CALL_TRIES = 6
_CONNECT_TRIES = 3
_CALL_TIMEOUT_S = 5.0
_CODE_PIECE_BYTES = 1700
_REPLY = re.compile(rb"(.*?)\r?\n=([0-9a-f]{8})([^\n]*?)\r*\n", re.DOTALL)
_INSTALL_ADVICE = "Install MaixPy v1, 0.5.1 or later, with `host flash --firmware maixpy.bin`"


class RemoteError(BoardError):
    """A function raised on the board. `printed` is what it printed first, which often holds the reason."""

    def __init__(self, function: str, cause: str, printed: str) -> None:
        super().__init__(f"{function} failed on the board: {' '.join(printed.split())} {cause.strip()}")
        self.cause = cause.strip()
        self.printed = printed


class Session:
    """A board at its raw REPL, just booted."""

    def __init__(self, port: Port, highest_baud: int = HIGHEST_REPL_BAUD, at_prompt: bool = False) -> None:
        self.port = port
        self.printed = ""
        """What the last call printed."""
        for tries_left in reversed(range(_CONNECT_TRIES)):
            try:
                self._connect(highest_baud, at_prompt)
                break
            except LinkError:
                if not tries_left:
                    raise
                highest_baud, at_prompt = baud_below(port.baud), False
        self.system: dict[str, str] = self.call("system")
        if self.system["platform"] != "MaixPy":
            raise NoMaixPy(
                f"the board on {port.name} runs {self.system['platform']}, whose KPU API is not MaixPy's. "
                + _INSTALL_ADVICE
            )
        try:
            self.facts: dict[str, int] = self.call("facts")
        except RemoteError as error:
            raise NoMaixPy(f"MaixPy {self.system['maixpy']} is too old ({error.cause}). {_INSTALL_ADVICE}") from error

    @property
    def source(self) -> Literal["hardware", "virtual"]:
        return "virtual" if "virtual" in self.system["machine"] else "hardware"

    @property
    def firmware_end(self) -> int:
        """The first address in flash after MaixPy."""
        return self.facts["firmware_length"] + FIRMWARE_WRAPPING_BYTES

    def call(self, function: str, *arguments: object, timeout_s: float = _CALL_TIMEOUT_S) -> Any:
        return self._execute(function, f"reply({call_text(function, *arguments)})", timeout_s)

    def load(self, file_name: str) -> None:
        """Define a firmware file's functions at the REPL, without storing it on the board."""
        for piece in _code_pieces(file_name):
            self._execute(file_name, f"{piece}\nreply(None)", _CALL_TIMEOUT_S)

    def _connect(self, highest_baud: int, at_prompt: bool) -> None:
        if not at_prompt:
            repl.reach_prompt(self.port)
        for piece in _code_pieces("k210_channel.py"):
            repl.run(self.port, piece.encode(), _CALL_TIMEOUT_S)
        for baud in BAUD_LADDER[:-1]:
            if baud <= min(highest_baud, HIGHEST_REPL_BAUD) and self._try_baud(baud):
                break
        self.load("k210_digest.py")
        self.load("k210_remote.py")

    def _try_baud(self, baud: int) -> bool:
        port = self.port
        repl.start(port, checked(call_text("try_baud", baud)))
        port.sleep(0.02)
        with suppress(LinkError):
            port.set_baud(baud)
            port.write(b"k210?")
            port.read_until(b"k210!", 0.2)
            port.write(b"k210.")
            port.read_until(repl.END_OF_RUN, 0.2)
            return True
        # The board gives up by itself, and goes back to the boot rate.
        port.sleep(0.7)
        port.set_baud(BOOT_BAUD)
        self.resynchronise()
        return False

    def resynchronise(self) -> None:
        self.port.discard()
        if not repl.interrupt(self.port):
            raise LinkError(f"the board stopped answering at {self.port.baud:,} baud; {self.port.heard()}")

    def _execute(self, name: str, code: str, timeout_s: float) -> Any:
        for _ in range(_CALL_TRIES):
            with suppress(LinkError):
                match = _REPLY.fullmatch(repl.run(self.port, checked(code), timeout_s))
                if match and zlib.crc32(match[3]) == int(match[2], 16):
                    self.printed = match[1].decode(errors="replace")
                    value, error = json.loads(match[3].decode(errors="replace"))
                    if error:
                        raise RemoteError(name, error, self.printed)
                    return value
            self.resynchronise()
        raise LinkError(f"{_CALL_TRIES} replies in a row were lost or damaged at {self.port.baud:,} baud")


@contextmanager
def attach(port_name: str, camera: str | None = None) -> Iterator[Session]:
    """Take over a board. On leaving, it reboots into its own main.py."""
    with Port(port_name, camera) as port:
        try:
            yield Session(port)
        finally:
            repl.release(port)


def baud_below(baud: int) -> int:
    return next((lower for lower in BAUD_LADDER if lower < baud), BOOT_BAUD)


def call_text(function: str, *arguments: object) -> str:
    return f"{function}({', '.join(map(ascii, arguments))})"


def checked(code: str) -> bytes:
    data = code.encode()
    return f"checked({zlib.crc32(data)}, {data!r})".encode()


@cache
def _code_pieces(file_name: str) -> list[str]:
    """Whole statements, less their docstrings, in pieces that fit the board's receive ring."""
    module = ast.parse(firmware_source(file_name))
    for node in ast.walk(module):
        if isinstance(node, ast.Module | ast.FunctionDef) and ast.get_docstring(node):
            del node.body[0]
    pieces = [""]
    for statement in map(ast.unparse, module.body):
        if len(repr(pieces[-1] + statement)) > _CODE_PIECE_BYTES:
            pieces.append("")
        pieces[-1] += statement + "\n"
    return pieces
