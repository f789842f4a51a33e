"""The process in which the board's Python code runs, and the pipe to it. child/pipe.py is its other end."""

import json
import struct
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, cast

from k210_host.base.errors import InputError

_STANDINS = Path(__file__).parent / "child"
_LENGTHS = struct.Struct("<Ii")
# Code that computes for five seconds on a PC would take many minutes on a board.
_WATCH_INTERVAL_S = 0.25
_STUCK_INTERVALS = 20


class Child:
    def __init__(self, micropython: str | None, gc_heap_bytes: int, build: str) -> None:
        interpreter = [micropython, "-X", f"heapsize={gc_heap_bytes}"] if micropython else [sys.executable, "-I", "-S"]
        try:
            self._process = subprocess.Popen(
                [*interpreter, str(_STANDINS / "start.py"), str(_STANDINS), build],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                # The user's Ctrl-C is meant for the host, which passes it on over the wire.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        except OSError as error:
            raise InputError(f"cannot start {interpreter[0]} for the virtual board: {error.strerror}") from error
        self._input, self._output = cast(IO[bytes], self._process.stdin), cast(IO[bytes], self._process.stdout)
        self.was_stuck = False
        self._awaited: object | None = None
        self._closed = threading.Event()
        if self._receive() is None:
            self.close()
            raise InputError(f"{interpreter[0]} could not run the virtual board; it needs MicroPython 1.13 or newer")
        threading.Thread(target=self._watch, daemon=True).start()

    def exchange(self, message: list[Any], data: bytes | None = None) -> tuple[bytes, bytes | None] | None:
        """Send a message, and return the child's next as JSON text and data, or None if the child has ended."""
        text = json.dumps(message, ensure_ascii=False).encode(errors="replace")
        self._awaited = object()
        try:
            self._input.write(_LENGTHS.pack(len(text), -1 if data is None else len(data)) + text + (data or b""))
            self._input.flush()
            return self._receive()
        except OSError:
            return None
        finally:
            self._awaited = None

    def close(self) -> None:
        self._closed.set()
        self._process.kill()
        self._process.wait()
        self._output.close()
        with suppress(OSError):
            self._input.close()

    def _receive(self) -> tuple[bytes, bytes | None] | None:
        lengths = self._output.read(_LENGTHS.size)
        if len(lengths) < _LENGTHS.size:
            return None
        text_bytes, data_bytes = _LENGTHS.unpack(lengths)
        return self._output.read(text_bytes), None if data_bytes < 0 else self._output.read(data_bytes)

    def _watch(self) -> None:
        """End a child that loops without ever calling the board, which would stop the modelled clock for good."""
        seen, intervals = None, 0
        while not self._closed.wait(_WATCH_INTERVAL_S):
            earlier, seen = seen, self._awaited
            intervals = intervals + 1 if seen is earlier is not None else 0
            if intervals >= _STUCK_INTERVALS:
                self.was_stuck = True
                self._process.kill()
