"""A powered board: its folder, its reset pins, and the loop that moves its clock."""

import errno
import hashlib
import math
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType

import filelock
import msgspec
from serial import SerialException

from k210_host.base.errors import InputError
from k210_host.base.files import read_text, write_atomically
from k210_host.base.flash_map import SECTOR_BYTES
from k210_host.virtual.camera import Scene
from k210_host.virtual.events import Halt, Jump, Reset
from k210_host.virtual.flash import Flash, factory_image, is_machine_code, stand_in_build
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
    starts: int = 0


def _prepare_folder(folder: Path) -> _Marker:
    marker, flash = folder / "board.json", folder / "flash.bin"
    if not marker.exists():
        if flash.exists():
            raise InputError(f"{folder} holds a flash.bin but is not a virtual board; choose another folder")
        write_atomically(marker, msgspec.json.encode(_Marker(FORMAT_VERSION)))
    try:
        stored = msgspec.json.decode(read_text(marker), type=_Marker)
    except msgspec.DecodeError as error:
        raise InputError(f"{marker} is not a virtual board's ({error}); choose another folder") from error
    if stored.format > FORMAT_VERSION:
        raise InputError(f"the virtual board in {folder} has format {stored.format}; upgrade k210-host to use it")
    if not flash.exists():
        write_atomically(flash, factory_image())
    return stored


def unique_id(folder: Path) -> bytes:
    """What `machine.unique_id()` gives. A real chip's is a SHA-256, so the first seven bytes tell the two apart."""
    return (b"VIRTUAL" + hashlib.sha256(os.fsencode(folder.resolve())).digest())[:32]


def emulator(folder: Path) -> ModuleType:
    try:
        from k210_host.virtual.chip import program
    except ModuleNotFoundError as error:
        raise InputError(
            f"a real firmware on the virtual board in {folder} needs the emulated chip, and {error.name} is not "
            'installed; run: pip install "k210-host[emulate]"'
        ) from error
    return program


class _Starting(Stage):
    def __init__(self, wake_at_s: float) -> None:
        self.wake_at_s = wake_at_s


class Board:
    def __init__(self, folder: Path, options: Options, now_s: float, host_baud: int) -> None:
        scene = Scene(options)
        self._folder = folder
        with ExitStack() as held:
            held.callback(self._lock().release)
            starts = _prepare_folder(folder).starts
            flash = Flash(folder / "flash.bin", options.flash_mib << 20)
            held.callback(flash.close)
            volumes = Volumes(folder, has_sd_card="sd-card" in options.faults)
            self._held = held.pop_all()
        if "ide-mode" in options.faults:
            (volumes.flash / IDE_MODE_FILE).touch()
        self.wire = Wire(options, now_s, host_baud)
        self.header = Header(self.wire)
        card = folder / "sd.img" if "sd-card" in options.faults else None
        self.parts = Parts(options, self.wire, flash, volumes, scene, self.header, unique_id(folder), card, starts)
        self._lines, self._pins = Lines(dtr=False, rts=False), Pins()
        self.stage: Stage = _Starting(now_s + _RESET_RISE_S)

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
            self.stage.stop(power_lost=abruptly)
            (self.parts.glass or self.parts.panel).save(self._folder)

    def set_lines(self, lines: Lines) -> None:
        before, self._lines = self._lines, lines
        for pins in pin_changes(self.parts.options.board, before, lines):
            if pins.held_in_reset:
                self._stop()
                self.wire.reset_board_end()
            elif self._pins.held_in_reset:
                self.stage = _Starting(self.wire.now_s + _RESET_RISE_S)
            self._pins = pins

    def hear(self, data: bytes) -> None:
        """Take bytes from the host, who waits while they cross the wire."""
        wire = self.wire
        for packet in packets(data):
            hears_early = self.stage.hears_each_byte
            if hears_early:
                self.stage.receive(wire.as_the_board_hears(packet))
            self.run_until(wire.now_s + wire_time_s(len(packet), wire.sending_baud))
            if not hears_early:
                with self._following_the_chip():
                    self.stage.receive(wire.as_the_board_hears(packet))

    def run_until(self, deadline_s: float, received_bytes: float = math.inf) -> None:
        """Move the clock to the deadline, or only until the host has that many bytes to read."""
        wire = self.wire
        while len(wire.received) < received_bytes:
            due_s = max(wire.now_s, min(wire.next_arrival_s, self.stage.wake_at_s))
            with self._following_the_chip():
                wire.now_s = self.stage.run_until(min(due_s, deadline_s))
                if wire.now_s == math.inf:
                    raise SerialException("a read with no timeout would never end: the virtual board is idle")
                if wire.next_arrival_s <= wire.now_s:
                    wire.deliver_to_host()
                elif self.stage.wake_at_s <= wire.now_s:
                    self._wake()
                elif wire.now_s >= deadline_s:
                    return

    @contextmanager
    def _following_the_chip(self) -> Iterator[None]:
        before_s = self.wire.now_s
        try:
            yield
        except Halt:
            self._stop()
        except Reset as reset:
            self._boot(reset_cause=reset.cause)
        except Jump as jump:
            self._stop()
            self.stage = emulator(self._folder).FlashStub(self.parts, jump)
        except SerialException:
            self.wire.now_s = before_s
            raise

    def _wake(self) -> None:
        if isinstance(self.stage, _Starting):
            self._boot(into_loader=self._pins.io16_low)
        else:
            self.stage.wake()

    def _boot(self, into_loader: bool = False, reset_cause: int = 0) -> None:
        parts = self.parts
        self._stop()
        self.wire.reset_board_end()
        if into_loader:
            self.stage = Loader(parts)
            return
        if (program := parts.flash.program()) is None:
            return
        parts.start_number += 1
        write_atomically(self._folder / "board.json", msgspec.json.encode(_Marker(FORMAT_VERSION, parts.start_number)))
        if is_machine_code(parts.flash.read(0, SECTOR_BYTES)):
            self.stage = emulator(self._folder).Program(parts, program, reset_cause)
        elif build := stand_in_build(program, parts.options):
            self.stage = MaixPy(parts, build)

    def _stop(self) -> None:
        self.stage.stop()
        self.stage = Stage()
        self.header.release()
