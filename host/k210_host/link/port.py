"""A serial port on which every read has a deadline."""

import errno
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self

import serial

from k210_host.base.errors import BoardError, InputError
from k210_host.base.text import is_virtual
from k210_host.link.boards import likeliest_profile, profiles
from k210_host.link.discovery import ports_text, usb_id_of

BOOT_BAUD = 115_200
BAUD_LADDER = (2_000_000, 1_500_000, 921_600, 460_800, BOOT_BAUD)

# Set once: changing a port's timeout reconfigures it, which is slow and loses bytes on some Windows drivers.
_READ_TICK_S = 0.02
_WRITE_TIMEOUT_S = 30
_RECEIVE_BUFFER_BYTES = 1 << 20

_log = logging.getLogger(__name__)


class LinkError(BoardError):
    """A reply was missing or damaged. Trying again may work."""


class Unplugged(BoardError):
    pass


class Port:
    def __init__(self, name: str, camera: str | None = None, board: str | None = None) -> None:
        self.name = name
        self.profile = profiles()[board] if board else likeliest_profile(usb_id_of(name))
        self._received = bytearray()
        self._serial = _open(name, camera)
        self._clock = getattr(self._serial, "clock", time)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self._serial.close()

    def now_s(self) -> float:
        return float(self._clock.monotonic())

    def sleep(self, duration_s: float) -> None:
        self._clock.sleep(duration_s)

    @property
    def modelled_s(self) -> float | None:
        """Time since opening on a virtual board's clock; None on any other port."""
        return None if self._clock is time else self.now_s()

    @property
    def baud(self) -> int:
        return int(self._serial.baudrate)

    def set_baud(self, baud: int) -> None:
        try:
            self._serial.baudrate = baud
        except (ValueError, OSError) as error:
            raise LinkError(f"{self.name} does not take {baud:,} baud ({error})") from error

    def wire_time_s(self, count: int) -> float:
        return count * 10 / self.baud

    def set_lines(self, dtr: bool, rts: bool) -> None:
        # A pty has no such lines. RTS goes first: Windows' usbser.sys applies it only with the next DTR write.
        with suppress(OSError):
            self._serial.rts = rts
            self._serial.dtr = dtr

    def write(self, data: bytes) -> None:
        _log.debug("%s > %r", self.name, data[:200])
        with self._plugged_in():
            self._serial.write(data)

    def read(self) -> bytes:
        """What has arrived, after waiting one short tick for it."""
        if not self._received:
            self._receive()
        data = bytes(self._received)
        self._received.clear()
        return data

    def read_until(self, marker: bytes, timeout_s: float) -> bytes:
        """The bytes before `marker`. After a timeout they stay unread."""
        deadline_s = self.now_s() + timeout_s
        searched = 0
        while (found := self._received.find(marker, searched)) < 0:
            if self.now_s() >= deadline_s:
                raise LinkError(f"no reply within {timeout_s:.1f} s at {self.baud:,} baud; {self.heard()}")
            searched = max(0, len(self._received) - len(marker))
            self._receive()
        before = bytes(self._received[:found])
        del self._received[: found + len(marker)]
        return before

    def waits_for(self, marker: bytes, timeout_s: float) -> bool:
        try:
            self.read_until(marker, timeout_s)
        except LinkError:
            return False
        return True

    def heard(self) -> str:
        return f"the last bytes received were {bytes(self._received[-160:])!r}" if self._received else "nothing came"

    def discard(self) -> None:
        self._received.clear()
        with self._plugged_in():
            self._serial.read(self._serial.in_waiting)

    def _receive(self) -> None:
        with self._plugged_in():
            data = self._serial.read(max(1, self._serial.in_waiting))
        if data:
            _log.debug("%s < %r", self.name, data[:200])
        self._received += data

    @contextmanager
    def _plugged_in(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Unplugged(f"lost {self.name} ({error}); check the cable and the board's power") from error


def _open(name: str, camera: str | None) -> Any:
    url = name
    if is_virtual(name):
        from k210_host.virtual.address import url_for

        url = url_for(name, camera)
    elif camera:
        raise InputError(f"--camera is for a virtual board; {name} has a camera of its own")
    # pyserial's RFC 2217 client refuses a write timeout; its socket has one of its own.
    write_timeout_s = None if url.lower().startswith("rfc2217:") else _WRITE_TIMEOUT_S
    try:
        port = serial.serial_for_url(
            url, BOOT_BAUD, timeout=_READ_TICK_S, write_timeout=write_timeout_s, exclusive=True, do_not_open=True
        )
        # Set before open(): the board wires these lines to RESET and BOOT.
        port.dtr = port.rts = False
        port.open()
    except ValueError as error:
        raise InputError(f"cannot use the port {name!r}: {error}") from error
    except OSError as error:
        raise BoardError(f"cannot open {name}: {open_failure(error)}") from error
    if hasattr(port, "set_buffer_size"):
        # Windows' default of 4 KiB lasts 27 ms at 1.5 Mbaud.
        port.set_buffer_size(rx_size=_RECEIVE_BUFFER_BYTES)
    return port


def open_failure(error: OSError) -> str:
    # On Windows pyserial gives no errno, only the repr of the cause; its text is in the user's language.
    if error.errno in (errno.EBUSY, errno.EAGAIN) or "PermissionError" in str(error):
        return "the port is busy. Close what has it open: MaixPy IDE, kflash_gui, a terminal or another `host`"
    if error.errno == errno.EACCES:
        return "permission denied. Add your user to the group that owns the port (dialout or uucp) and log in again"
    if error.errno == errno.ENOENT or "FileNotFoundError" in str(error):
        return f"there is no such port. {ports_text()} If the board is plugged in, install its USB driver"
    return str(error)
