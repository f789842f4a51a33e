"""The pyserial handler for sim:// URLs. pyserial finds it by this file's name."""

import errno
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
from serial import PortNotOpenError, SerialBase, SerialException

from k210_host.virtual.address import parse_url
from k210_host.virtual.board import Board
from k210_host.virtual.events import Disconnected
from k210_host.virtual.wiring import Lines

# Clients that poll sleep in real time, which the board cannot see, so an empty poll lets its clock move.
_POLL_S = 0.001
_OPENS_WHILE_UNPLUGGED = 2

_unplugged: dict[Path, int] = {}
"""How many more attempts to open each unplugged board will fail."""


class Clock:
    """The modelled clock, with the two functions of the `time` module that a host needs."""

    def __init__(self, port: "Serial") -> None:
        self._port = port

    def monotonic(self) -> float:
        return self._port.now_s

    def sleep(self, seconds: float) -> None:
        self._port.wait(seconds)


class Serial(SerialBase):
    """Opening the port powers the board, and closing it switches the board off."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        self.board: Board | None = None
        self.clock = Clock(self)
        self.now_s = 0.0
        self._folder = Path()
        super().__init__(*arguments, **settings)

    def open(self) -> None:
        if self.is_open:
            raise SerialException("Port is already open.")
        self._folder, options = parse_url(str(self.port))
        if "unplug" in options.faults and self._folder in _unplugged:
            self._return_after_unplug()
            faults = {name: value for name, value in options.faults.items() if name != "unplug"}
            options = msgspec.structs.replace(options, faults=faults)
        self.board = Board(self._folder, options, self.now_s, self.baudrate)
        self.is_open = True
        self._update_lines()

    def _return_after_unplug(self) -> None:
        _unplugged[self._folder] -= 1
        if _unplugged[self._folder] >= 0:
            raise SerialException(errno.ENOENT, f"could not open port sim:{self._folder}: No such file or directory")
        del _unplugged[self._folder]

    @property
    def crash(self) -> str | None:
        """How the emulated chip last crashed since the port was opened, with the address."""
        return self.board.parts.crash if self.board else None

    def close(self) -> None:
        board, self.board, self.is_open = self.board, None, False
        if board:
            board.switch_off()

    def read(self, size: int = 1) -> bytes:
        with self._attached() as board:
            board.run_until(self.now_s + (math.inf if self.timeout is None else self.timeout), size)
            data = bytes(board.wire.received[:size])
            del board.wire.received[:size]
        return data

    def write(self, data: Any) -> int:
        payload = bytes(data)
        with self._attached() as board:
            board.hear(payload)
        return len(payload)

    @property
    def in_waiting(self) -> int:
        with self._attached() as board:
            board.run_until(self.now_s + _POLL_S, 1)
        return len(board.wire.received)

    @property
    def out_waiting(self) -> int:
        return 0

    def reset_input_buffer(self) -> None:
        with self._attached() as board:
            board.wire.received.clear()

    def reset_output_buffer(self) -> None:
        """A write returns only when its bytes have gone."""

    def flush(self) -> None:
        """A write returns only when its bytes have gone."""

    def wait(self, seconds: float) -> None:
        """Let modelled time pass. If the port vanishes meanwhile, it is the next read or write that fails."""
        until_s = self.now_s + max(0, seconds)
        if self.board:
            try:
                self.board.run_until(until_s)
            except Disconnected:
                self._vanish(self.board)
        self.now_s = until_s

    def _reconfigure_port(self) -> None:
        with self._attached() as board:
            board.wire.set_host_baud(max(1, self.baudrate))

    def _update_lines(self) -> None:
        with self._attached() as board:
            board.set_lines(Lines(bool(self.dtr), bool(self.rts)))

    _update_dtr_state = _update_rts_state = _update_lines

    @contextmanager
    def _attached(self) -> Iterator[Board]:
        if not self.is_open:
            raise PortNotOpenError
        if board := self.board:
            try:
                yield board
                return
            except Disconnected:
                self._vanish(board)
            finally:
                self.now_s = board.wire.now_s
        raise SerialException("read or write failed: the device was disconnected")

    def _vanish(self, board: Board) -> None:
        self.board = None
        if "unplug" in board.parts.options.faults:
            _unplugged[self._folder] = _OPENS_WHILE_UNPLUGGED
        board.switch_off(abruptly=True)
