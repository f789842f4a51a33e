"""Checked calls to the functions of firmware/repl/k210_remote.py, at the highest baud rate that works."""

import json
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from itertools import chain
from typing import Any, Literal

from k210_host.base.errors import BoardError
from k210_host.base.flash_map import FIRMWARE_WRAPPING_BYTES
from k210_host.link import repl
from k210_host.link.board_code import statements
from k210_host.link.port import BAUD_LADDER, BOOT_BAUD, LinkError, Port
from k210_host.link.repl import NoMaixPy

Source = Literal["hardware", "virtual"]

# The rate that MaixPy's own IDE uses, and so the highest that is proven on hardware.
HIGHEST_REPL_BAUD = 1_500_000
CALL_TRIES = 6
# Reading a piece of flash takes twice its length of the board's heap.
LARGEST_PIECE_BYTES = 32768

_CONNECT_TRIES = 3
_CALL_TIMEOUT_S = 5.0
_CODE_PIECE_BYTES = 1700
# MaixPy mounts a card on its second core, while it waits for Ctrl-C and prints its banner.
_CARD_MOUNTS_S = 0.3
# 0.8 s after a Ctrl-C, CanMV frees every model, even one that is running, and says so.
_CANMV_FREES_MODELS_S = 1.0
_REPLY = re.compile(rb"(.*?)\r?\n=([0-9a-f]{8})([^\n]*?)\r*\n", re.DOTALL)
# The name is printed back, so that damage to it cannot pass for a board with no recogniser.
_SAVE_EARLIER_EVENTS = (
    b"import sys\n_n='k210_app';_a=getattr(sys.modules.get(_n),'app',0)\nif hasattr(_a,'save_unsent'):\n"
    b" _a.save_unsent();_f=open('/flash/k210_unsent.json','w');_f.write(_a.settings_json);_f.close()\n"
    b"print(_n,bool(_a));del _a"
)
_INSTALL_ADVICE = "Install MaixPy 0.5.1 or later, or CanMV, with `host flash --firmware maixpy.bin`"


class RemoteError(BoardError):
    """A function raised on the board. `printed` is what it printed first, which often holds the reason."""

    def __init__(self, function: str, cause: str, printed: str) -> None:
        super().__init__(f"{function} failed on the board: {' '.join(printed.split())} {cause.strip()}")
        self.cause = cause.strip()
        self.printed = printed


class Session:
    """A board at its raw REPL. It has just booted, unless `resume` has found its recogniser running."""

    def __init__(
        self, port: Port, highest_baud: int = HIGHEST_REPL_BAUD, at_prompt: bool = False, resume: bool = False
    ) -> None:
        self.port = port
        self.printed = ""
        """What the last call printed."""
        self.connect(highest_baud, at_prompt, resume)

    def connect(self, highest_baud: int = HIGHEST_REPL_BAUD, at_prompt: bool = False, resume: bool = False) -> None:
        """Begin afresh. That restarts a board, unless it is `at_prompt` after a boot, or `resume` finds it running."""
        port = self.port
        self.just_booted = True
        self.may_go_on_alone = False
        """Whether the recogniser can be left running, with no restart, when the host lets go."""
        self.piece_bytes = LARGEST_PIECE_BYTES
        """How much a transfer moves at once. It shrinks on a noisy link."""
        self.loaded: set[str] = set()
        """The firmware files whose functions are defined at the REPL."""
        for cached in ("has_sd", "files"):
            vars(self).pop(cached, None)
        self._reach_repl(highest_baud, at_prompt, resume)
        self.system: dict[str, str] = self.call("system")
        if self.platform not in ("MaixPy", "CanMV"):
            raise NoMaixPy(f"the board on {port.name} runs {self.platform}, not MaixPy or CanMV. {_INSTALL_ADVICE}")
        if self.platform == "CanMV" and not port.after_interrupt_s:
            port.after_interrupt_s = _CANMV_FREES_MODELS_S
            port.sleep(max(0, self._stopped_s + _CANMV_FREES_MODELS_S - port.now_s()))
        try:
            self._define("k210_maix.py")
            self.facts: dict[str, int] = self.call("facts")
        except RemoteError as error:
            raise NoMaixPy(
                f"{self.platform} {self.system['maixpy']} is too old ({error.cause}). {_INSTALL_ADVICE}"
            ) from error

    @property
    def platform(self) -> str:
        return self.system["platform"]

    @property
    def source(self) -> Source:
        return "virtual" if self.system["source"] == "virtual" else "hardware"

    @property
    def is_stand_in(self) -> bool:
        """Whether it is a virtual board's imitation of MaixPy, and not a real one on the emulated chip."""
        return "virtual" in self.system["machine"]

    @property
    def firmware_end(self) -> int:
        """The first address in flash after MaixPy."""
        return self.facts["firmware_length"] + FIRMWARE_WRAPPING_BYTES

    @cached_property
    def has_sd(self) -> bool:
        """Whether a card is mounted by the time that MaixPy would look for main.py."""
        self.port.sleep(max(0, self._stopped_s + _CARD_MOUNTS_S - self.port.now_s()))
        return "sd" in self.call("names_in", "/")

    @cached_property
    def files(self) -> set[str]:
        """The paths at the top of /flash and of the card. SPIFFS would search its whole volume for each name."""
        # FAT ignores case, so MAIN.PY on a card is main.py.
        on_card = {f"/sd/{name.lower()}" for name in self.call("names_in", "/sd")} if self.has_sd else set()
        return on_card | {f"/flash/{name}" for name in self.call("names_in", "/flash")}

    def call(self, function: str, *arguments: object, timeout_s: float = _CALL_TIMEOUT_S) -> Any:
        return self._persist(function, f"reply({call_text(function, *arguments)})", timeout_s)

    def call_once(self, function: str, *arguments: object, meanwhile: Callable[[], None]) -> Any:
        """`meanwhile` has the port to itself while the function runs. After a LinkError, resynchronise."""
        return self._exchange(function, f"reply({call_text(function, *arguments)})", _CALL_TIMEOUT_S, meanwhile)

    def restart_unless_steady(self) -> None:
        """A recogniser with a steady picture spares a job the boot, the sensor's set-up and the wait for exposure."""
        if self.just_booted:
            return
        if self.call("has_steady_camera"):
            self.may_go_on_alone = True
        else:
            self.connect(self.port.baud)

    def let_go(self) -> None:
        """Leave the board running by itself at 115200 baud."""
        with suppress(BoardError):
            for _ in range(CALL_TRIES if self.may_go_on_alone else 0):
                if not (repl.interrupt(self.port) and self.call("app_is_live")):
                    break
                if self._goes_on_alone():
                    return
        repl.release(self.port)

    def _goes_on_alone(self) -> bool:
        port, baud = self.port, self.port.baud
        # From the ordinary prompt, to which a terminal's Ctrl-C then returns.
        port.write(b"\x02go_on_alone()\r")
        is_confirmed = port.waits_for(b"=alone", 0.5)
        port.set_baud(BOOT_BAUD)
        # Only the answer may have been damaged.
        if is_confirmed or port.waits_for(b"\r\n@", _CALL_TIMEOUT_S):
            return True
        port.set_baud(baud)
        return False

    def _reach_repl(self, highest_baud: int, at_prompt: bool, resume: bool) -> None:
        def may_go_on() -> bool:
            return _is_recogniser_running(self.port) and resume

        for tries_left in reversed(range(_CONNECT_TRIES)):
            try:
                self.just_booted = at_prompt or repl.reach_prompt(self.port, may_go_on)
                self._stopped_s = self.port.now_s()
                self._open_channel(min(highest_baud, HIGHEST_REPL_BAUD))
                return
            except LinkError:
                if not tries_left:
                    raise
                highest_baud, at_prompt = baud_below(self.port.baud), False

    def _open_channel(self, highest_baud: int) -> None:
        code = "".join(statements("repl/k210_channel.py")).encode()
        # Nothing on the board checks a request yet, so this one checks itself.
        request = f"c={code!r}\nimport ubinascii as b\nb.crc32(c)=={zlib.crc32(code)} and exec(c+b'reply(0)')\ndel b,c"
        self._persist("repl/k210_channel.py", request, _CALL_TIMEOUT_S, str.encode)
        for baud in BAUD_LADDER[:-1]:
            if baud <= highest_baud and self._try_baud(baud):
                break
        self._define("k210_digest.py", "repl/k210_remote.py")

    def _define(self, *file_names: str) -> None:
        for piece in _code_pieces(*file_names):
            self._persist(file_names[-1], f"{piece}reply(None)", _CALL_TIMEOUT_S)

    def _try_baud(self, baud: int) -> bool:
        port = self.port
        repl.start(port, checked(call_text("try_baud", baud)))
        port.sleep(0.015)
        with suppress(LinkError):
            port.set_baud(baud)
            port.write(b"k210?")
            port.read_until(b"k210!", 0.2)
            port.write(b"k210.")
            port.read_until(repl.END_OF_RUN, 0.2)
            return True
        # The board gives up by itself, and goes back to the boot rate.
        port.sleep(0.8)
        port.set_baud(BOOT_BAUD)
        repl.resynchronise(port)
        return False

    def _persist(self, name: str, code: str, timeout_s: float, wrap: Callable[[str], bytes] | None = None) -> Any:
        for _ in range(CALL_TRIES):
            with suppress(LinkError):
                return self._exchange(name, code, timeout_s, wrap=wrap)
            repl.resynchronise(self.port)
        raise damaged_link(self.port)

    def _exchange(
        self,
        name: str,
        code: str,
        timeout_s: float,
        meanwhile: Callable[[], None] | None = None,
        wrap: Callable[[str], bytes] | None = None,
    ) -> Any:
        repl.start(self.port, (wrap or checked)(code))
        if meanwhile:
            # A function that has raised moves no bytes, and its reply says why.
            with suppress(LinkError):
                meanwhile()
        match = _REPLY.fullmatch(repl.finish(self.port, timeout_s))
        if not match or zlib.crc32(match[3]) != int(match[2], 16):
            raise LinkError("a reply was damaged")
        self.printed = match[1].decode(errors="replace")
        value, error = json.loads(match[3].decode(errors="replace"))
        if error:
            raise RemoteError(name, error, self.printed)
        return value


@contextmanager
def attach(port_name: str, camera: str | None = None, resume: bool = False) -> Iterator[Session]:
    """Take over a board. On leaving, it runs its own main.py again."""
    with Port(port_name, camera) as port:
        let_go: Callable[[], None] = partial(repl.release, port)
        try:
            board = Session(port, resume=resume)
            let_go = board.let_go
            yield board
        except LinkError as error:
            raise LinkError(f"the link to {port.name} fails: {error}. {repl.CABLE_ADVICE}") from error
        finally:
            let_go()


def _is_recogniser_running(port: Port) -> bool:
    """From the raw prompt. Release 0.2's holds its events in memory, so it is made to save them for its successor."""
    for _ in range(CALL_TRIES):
        with suppress(LinkError):
            if answer := re.search(rb"k210_app (True|False)", repl.run(port, _SAVE_EARLIER_EVENTS, _CALL_TIMEOUT_S)):
                return answer[1] == b"True"
        repl.resynchronise(port)
    raise damaged_link(port)


def damaged_link(port: Port) -> LinkError:
    return LinkError(f"the link lost or damaged {CALL_TRIES} replies in a row at {port.baud:,} baud")


def baud_below(baud: int) -> int:
    return next((lower for lower in BAUD_LADDER if lower < baud), BOOT_BAUD)


def call_text(function: str, *arguments: object) -> str:
    return f"{function}({', '.join(map(ascii, arguments))})"


def checked(code: str) -> bytes:
    data = code.encode()
    return f"checked({zlib.crc32(data)}, {data!r})".encode()


def _code_pieces(*file_names: str) -> list[str]:
    """Whole statements, in pieces that fit the board's receive ring."""
    pieces = [""]
    for statement in chain.from_iterable(map(statements, file_names)):
        if len(repr(pieces[-1] + statement)) > _CODE_PIECE_BYTES:
            pieces.append("")
        pieces[-1] += statement
    return pieces
