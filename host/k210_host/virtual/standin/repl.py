"""The friendly, paste and raw REPLs of MicroPython 1.11. There is no raw-paste mode."""

import codeop
import re

from k210_host.virtual.standin.console import Console, Timed
from k210_host.virtual.standin.interpreter import Interpreter

_RAW, _FRIENDLY, _CANCEL, _END, _PASTE = b"\x01", b"\x02", b"\x03", b"\x04", b"\x05"
_ENTER = b"\r"
_BACKSPACES = (b"\x08", b"\x7f")
_RAW_CONTROL = re.compile(b"[\x01-\x04]")
_STDIN = "<stdin>"


def _is_incomplete(source: bytes) -> bool:
    """Whether to ask for another line."""
    try:
        return codeop.compile_command(source.decode()) is None
    except (SyntaxError, ValueError, OverflowError):
        return False


class Repl:
    def __init__(self, console: Console, version_line: str) -> None:
        self.is_raw = False
        self._console = console
        self._banner = f'{version_line}\nType "help()" for more information.\n'

    def serve(self, interpreter: Interpreter) -> Timed[None]:
        """Return when the user asks for a soft reboot."""
        while True:
            was_raw = self.is_raw
            yield from (self._serve_raw if was_raw else self._serve_friendly)(interpreter)
            if self.is_raw == was_raw:
                return

    def _serve_raw(self, interpreter: Interpreter) -> Timed[None]:
        say = self._console.say
        yield from say("raw REPL; CTRL-B to exit\n>")
        while True:
            code, key = yield from self._read_raw()
            if key == _RAW:
                yield from say("raw REPL; CTRL-B to exit\n>")
            elif key == _FRIENDLY:
                self.is_raw = False
                yield from say("\n")
                return
            elif key == _END and not code:
                yield from say("OK\n")
                return
            elif key == _END:
                yield from say("OK")
                traceback = yield from interpreter.run(code, _STDIN)
                yield from say(f"\x04{traceback}\x04>")

    def _read_raw(self) -> Timed[tuple[bytes, bytes]]:
        """The text up to the next control key, and that key."""
        console, text = self._console, bytearray()
        while True:
            yield from console.await_input()
            if control := _RAW_CONTROL.search(bytes(console.ring)):
                text += console.take(control.start())
                return bytes(text), console.take(1)
            text += console.take(console.any())

    def _serve_friendly(self, interpreter: Interpreter) -> Timed[None]:
        say = self._console.say
        yield from say(self._banner)
        while True:
            code, key = yield from self._read_line(">>> ")
            while key == _ENTER and _is_incomplete(code):
                more, key = yield from self._read_line("... ")
                code += b"\n" + more
                if not more.strip():
                    break
            if key == _PASTE:
                code = yield from self._read_paste()
            if key in (_ENTER, _PASTE) and code.strip():
                yield from say((yield from interpreter.run(code, _STDIN, show_value=key == _ENTER)))
            elif key == _FRIENDLY:
                yield from say(self._banner)
            elif key in (_RAW, _END):
                self.is_raw = key == _RAW
                return

    def _read_line(self, prompt: str) -> Timed[tuple[bytes, bytes]]:
        """A line, and the key that ended it. Of the control keys, only Ctrl-C works once something is typed."""
        console, line = self._console, b""
        yield from console.say(prompt)
        while True:
            key = yield from console.read(1)
            if key in (_ENTER, _CANCEL) or (not line and key in (_RAW, _FRIENDLY, _END, _PASTE)):
                yield from console.say("\n")
                return line, key
            if key in _BACKSPACES and line:
                line = line[:-1]
                yield from console.say("\x08\x1b[K")
            elif b" " <= key <= b"~":
                line += key
                yield from console.write(key)

    def _read_paste(self) -> Timed[bytes]:
        console, text = self._console, b""
        yield from console.say("paste mode; Ctrl-C to cancel, Ctrl-D to finish\n=== ")
        while (key := (yield from console.read(1))) not in (_CANCEL, _END):
            text += key
            yield from console.write(b"\r\n=== " if key == _ENTER else key)
        yield from console.say("\n")
        return text if key == _END else b""
