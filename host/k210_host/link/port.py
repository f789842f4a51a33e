"""A serial port on which every read has a deadline."""

import errno
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self

import serial

from k210_host.base.errors import BoardError, InputError
from k210_host.base.text import is_virtual
from k210_host.link import trace
from k210_host.link.boards import likeliest_profile, profiles
from k210_host.link.discovery import other_port_of_bridge, ports_text, usb_id_of

BOOT_BAUD = 115_200
BAUD_LADDER = (2_000_000, 1_500_000, 921_600, 750_000, 500_000, 460_800, BOOT_BAUD)
"""The Maixduino's USB bridge makes only 1,500,000 divided by a whole number."""

# Set once: changing a port's timeout reconfigures it, which is slow and loses bytes on some Windows drivers.
_READ_TICK_S = 0.02
_WRITE_TIMEOUT_S = 30
_RECEIVE_BUFFER_BYTES = 1 << 20
_WINDOWS_ACCESS_DENIED = 5
_WINDOWS_DEVICE_FAILURE = 31

Marker = bytes | tuple[bytes, ...]


class LinkError(BoardError):
    """A reply was missing or damaged. Trying again may work."""


class Unplugged(BoardError):
    pass


class Port:
    def __init__(self, name: str, camera: str | None = None, board: str | None = None) -> None:
        self.name = name
        self.profile = profiles()[board] if board else likeliest_profile(usb_id_of(name))
        self.lines = (False, False)
        """DTR and RTS."""
        self.after_interrupt_s = 0.0
        """How long the board must be left alone once a Ctrl-C has stopped its code."""
        self._received = bytearray()
        self._serial = _open(name, camera)
        self._clock = getattr(self._serial, "clock", time)
        self._opened_s = self.now_s()
        self._trace(f"open at {BOOT_BAUD} baud, DTR=0 RTS=0")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        # An emulated chip knows why it went silent.
        crash = getattr(self._serial, "crash", None)
        if crash and isinstance(error, BoardError) and crash not in str(error):
            error.args = (f"{crash}. {error}",)
        self._close()

    def _close(self) -> None:
        with suppress(OSError):
            self._trace("close")
            self._serial.close()

    def change_to_twin(self) -> bool:
        """Go over to the other port of a two-port USB bridge, of which only one reaches the K210."""
        if not (twin := other_port_of_bridge(self.name)):
            return False
        try:
            opened = _open(twin, None)
        except BoardError:
            return False
        self._close()
        self.name, self.lines, self._serial = twin, (False, False), opened
        self._clock = getattr(opened, "clock", time)
        self._received.clear()
        self._trace(f"open at {BOOT_BAUD} baud, DTR=0 RTS=0")
        return True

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
        # Setting it reconfigures the port, which is slow and can lose bytes.
        if baud == self.baud:
            return
        self._trace(f"baud {baud}")
        try:
            self._serial.baudrate = baud
        except (ValueError, OSError) as error:
            raise LinkError(f"{self.name} does not take {baud:,} baud: {open_failure(error)}") from error

    def wire_time_s(self, count: int) -> float:
        return count * 10 / self.baud

    def set_lines(self, dtr: bool, rts: bool) -> None:
        self._trace(f"DTR={dtr:d} RTS={rts:d}")
        self.lines = (dtr, rts)
        # A pty has no such lines. RTS goes first: Windows' usbser.sys applies it only with the next DTR write.
        with suppress(OSError):
            self._serial.rts = rts
            self._serial.dtr = dtr

    def write(self, data: bytes) -> None:
        self._trace(">", data)
        with self._plugged_in():
            self._serial.write(data)

    def read(self) -> bytes:
        """What has arrived, after waiting one short tick for it."""
        if not self._received:
            self._receive()
        data = bytes(self._received)
        self._received.clear()
        return data

    def read_until(self, marker: Marker, timeout_s: float) -> bytes:
        """The bytes before `marker`, or before the first of several. After a timeout they stay unread."""
        markers = (marker,) if isinstance(marker, bytes) else marker
        pattern, deadline_s = re.compile(b"|".join(map(re.escape, markers))), self.now_s() + timeout_s
        searched = 0
        while not (found := pattern.search(self._received, searched)):
            if self.now_s() >= deadline_s:
                raise LinkError(f"no reply within {timeout_s:.1f} s at {self.baud:,} baud; {self.heard()}")
            searched = max(0, len(self._received) - max(map(len, markers)))
            self._receive()
        before = bytes(self._received[: found.start()])
        del self._received[: found.end()]
        return before

    def read_exactly(self, count: int, quiet_s: float) -> bytes:
        """Gives up once nothing has come for `quiet_s`."""
        deadline_s = self.now_s() + quiet_s
        while (had := len(self._received)) < count:
            self._receive(count - had)
            if len(self._received) > had:
                deadline_s = self.now_s() + quiet_s
            elif self.now_s() >= deadline_s:
                raise LinkError(f"{had:,} of {count:,} bytes came at {self.baud:,} baud")
        data = bytes(self._received[:count])
        del self._received[:count]
        return data

    def waits_for(self, marker: Marker, timeout_s: float) -> bool:
        try:
            self.read_until(marker, timeout_s)
        except LinkError:
            return False
        return True

    def heard(self) -> str:
        return f"the last bytes received were {bytes(self._received[-160:])!r}" if self._received else "nothing came"

    def discard(self) -> None:
        self._receive(0)
        self._received.clear()

    def _receive(self, expected: int = 1) -> None:
        with self._plugged_in():
            data = self._serial.read(max(expected, self._serial.in_waiting))
        if data:
            self._trace("<", data)
        self._received += data

    def _trace(self, event: str, data: bytes | None = None) -> None:
        if trace.is_tracing():
            trace.record(self.now_s() - self._opened_s, self.name, event if data is None else f"{event} {data!r}")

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


def open_failure(error: Exception) -> str:
    number = getattr(error, "errno", None)
    # On Windows pyserial gives no errno, only the repr of the cause; its text is in the user's language.
    denied = re.search(r"PermissionError\(.*, (\d+)\)", str(error))
    windows_error = int(denied[1]) if denied else None
    if windows_error == _WINDOWS_DEVICE_FAILURE:
        return (
            "the USB driver refused the port's settings (Windows error 31). That is a fault of WCH's CH340 driver 3.8: "
            "install version 3.5 or roll the driver back in Device Manager, then plug the board in again"
        )
    if number in (errno.EBUSY, errno.EAGAIN) or windows_error == _WINDOWS_ACCESS_DENIED:
        return "the port is busy. Close what has it open: MaixPy IDE, kflash_gui, a terminal or another `host`"
    if number == errno.EACCES:
        return "permission denied. Add your user to the group that owns the port (dialout or uucp) and log in again"
    if number == errno.ENOENT or "FileNotFoundError" in str(error):
        return f"there is no such port. {ports_text()} If the board is plugged in, install its USB driver"
    return str(error)
