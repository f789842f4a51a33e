"""A powered board: its folder, its reset pins, and the loop that moves its clock."""

import errno
import hashlib
import math
import os
from contextlib import ExitStack
from pathlib import Path

import filelock
import msgspec
from serial import SerialException

from k210_host.base.errors import InputError
from k210_host.base.files import read_text, write_atomically
from k210_host.virtual.camera import Scene
from k210_host.virtual.events import Halt, Reset
from k210_host.virtual.flash import Flash, factory_image
from k210_host.virtual.header import Header
from k210_host.virtual.isp import Loader
from k210_host.virtual.maixpy import IDE_MODE_FILE, MaixPy
from k210_host.virtual.options import Options
from k210_host.virtual.stage import Parts, Stage
from k210_host.virtual.volumes import Volumes
from k210_host.virtual.wire import Wire, packets, wire_time_s
from k210_host.virtual.wiring import Lines, Pins, pin_changes

FORMAT_VERSION = 1
# RESET rises through a capacitor, so IO16 may be set just after it is released.
_RESET_RISE_S = 1e-5


class _Marker(msgspec.Struct):
    format: int


def _prepare_folder(folder: Path) -> None:
    marker, flash = folder / "board.json", folder / "flash.bin"
    if not marker.exists():
        if flash.exists():
            raise InputError(f"{folder} holds a flash.bin but is not a virtual board; choose another folder")
        write_atomically(marker, msgspec.json.encode(_Marker(FORMAT_VERSION)))
    try:
        version = msgspec.json.decode(read_text(marker), type=_Marker).format
    except msgspec.DecodeError as error:
        raise InputError(f"{marker} is not a virtual board's ({error}); choose another folder") from error
    if version > FORMAT_VERSION:
        raise InputError(f"the virtual board in {folder} has format {version}; upgrade k210-host to use it")
    if not flash.exists():
        write_atomically(flash, factory_image())


def unique_id(folder: Path) -> bytes:
    """What `machine.unique_id()` gives. A real chip's is a SHA-256, so the first seven bytes tell the two apart."""
    return (b"VIRTUAL" + hashlib.sha256(os.fsencode(folder.name)).digest())[:32]


class _Starting(Stage):
    def __init__(self, wake_at_s: float) -> None:
        self.wake_at_s = wake_at_s


class Board:
    def __init__(self, folder: Path, options: Options, now_s: float, host_baud: int) -> None:
        scene = Scene(options)
        self._folder = folder
        with ExitStack() as held:
            held.callback(self._lock().release)
            _prepare_folder(folder)
            flash = Flash(folder / "flash.bin", options.flash_mib << 20)
            held.callback(flash.close)
            volumes = Volumes(folder, has_sd_card="sd-card" in options.faults)
            self._held = held.pop_all()
        if "ide-mode" in options.faults:
            (volumes.flash / IDE_MODE_FILE).touch()
        self.wire = Wire(options, now_s, host_baud)
        self.header = Header(self.wire)
        self.parts = Parts(options, self.wire, flash, volumes, scene, self.header, unique_id(folder))
        self._lines, self._pins = Lines(dtr=False, rts=False), Pins()
        self._stage: Stage = _Starting(now_s + _RESET_RISE_S)

    def _lock(self) -> filelock.BaseFileLock:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(self._folder / "lock", thread_local=False)
            lock.acquire(blocking=False)
        except filelock.Timeout as error:
            message = f"could not open port sim:{self._folder}: Device or resource busy"
            raise SerialException(errno.EBUSY, message) from error
        except OSError as error:
            raise InputError(f"cannot keep a virtual board in {self._folder}: {error.strerror}") from error
        return lock

    def switch_off(self, abruptly: bool = False) -> None:
        with self._held:
            self._stage.stop(power_lost=abruptly)
            self.parts.panel.save(self._folder)

    def set_lines(self, lines: Lines) -> None:
        before, self._lines = self._lines, lines
        for pins in pin_changes(self.parts.options.board, before, lines):
            if pins.held_in_reset:
                self._stop()
                self.wire.reset_board_end()
            elif self._pins.held_in_reset:
                self._stage = _Starting(self.wire.now_s + _RESET_RISE_S)
            self._pins = pins

    def hear(self, data: bytes) -> None:
        """Take bytes from the host, who waits while they cross the wire."""
        for packet in packets(data):
            self.run_until(self.wire.now_s + wire_time_s(len(packet), self.wire.host_baud))
            try:
                self._stage.receive(self.wire.as_the_board_hears(packet))
            except Halt:
                self._stop()

    def run_until(self, deadline_s: float, received_bytes: float = math.inf) -> None:
        """Move the clock to the deadline, or only until the host has that many bytes to read."""
        wire = self.wire
        while len(wire.received) < received_bytes:
            due_s = min(wire.next_arrival_s, self._stage.wake_at_s)
            if due_s == deadline_s == math.inf:
                raise SerialException("a read with no timeout would never end: the virtual board is idle")
            if due_s > deadline_s:
                wire.now_s = deadline_s
                return
            wire.now_s = max(wire.now_s, due_s)
            if wire.next_arrival_s <= wire.now_s:
                wire.deliver_to_host()
            else:
                self._wake()

    def _wake(self) -> None:
        if isinstance(self._stage, _Starting):
            self._boot(into_loader=self._pins.io16_low)
            return
        try:
            self._stage.wake()
        except Halt:
            self._stop()
        except Reset:
            self._boot(into_loader=False)

    def _boot(self, into_loader: bool) -> None:
        self._stop()
        self.wire.reset_board_end()
        if into_loader:
            self._stage = Loader(self.parts)
        elif build := self.parts.flash.bootable_build(self.parts.options):
            self._stage = MaixPy(self.parts, build)

    def _stop(self) -> None:
        self._stage.stop()
        self._stage = Stage()
        self.header.release()
