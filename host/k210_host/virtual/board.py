"""A powered board: its folder, its reset pins, and the loop that moves its clock."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from serial import SerialException

from k210_host.base.errors import InputError
from k210_host.base.files import remove_file, sha256_of
from k210_host.base.flash_map import SECTOR_BYTES
from k210_host.virtual.camera import Scene
from k210_host.virtual.events import Halt, Jump, Reset
from k210_host.virtual.flash import Flash, is_machine_code, stand_in_build
from k210_host.virtual.folder import CARD_FILE, FLASH_FILE, Volumes, changed_files, lock, prepare, unique_id
from k210_host.virtual.header import Header
from k210_host.virtual.isp import Loader
from k210_host.virtual.options import STAND_IN_FAULTS, Options
from k210_host.virtual.stage import Parts, Stage
from k210_host.virtual.standin.maixpy import IDE_MODE_FILE, MaixPy
from k210_host.virtual.wire import Wire, packets, wire_time_s
from k210_host.virtual.wiring import Lines, Pins, pin_changes

# RESET rises through a capacitor, so IO16 may be set just after it is released.
_RESET_RISE_S = 1e-5
# The clock must move even under a program that resets itself at once.
_SHORTEST_LIFE_S = 0.1


def require_emulator() -> None:
    try:
        import unicorn  # noqa: F401
    except ImportError as error:
        raise InputError(
            "a real firmware on a virtual board needs the emulated chip, which is not installed; "
            'in the k210-host folder, run: pip install ".[emulate]"'
        ) from error


class _Starting(Stage):
    def __init__(self, wake_at_s: float, reset_cause: int = 0) -> None:
        self.wake_at_s, self.reset_cause = wake_at_s, reset_cause


class Board:
    def __init__(self, folder: Path, options: Options, now_s: float, host_baud: int) -> None:
        scene = Scene(options)
        self._folder = folder
        with ExitStack() as held:
            held.callback(lock(folder).release)
            self._marker = prepare(folder)
            flash = Flash(folder / FLASH_FILE, options.flash_mib << 20)
            held.callback(flash.close)
            if is_machine_code(flash.read(0, SECTOR_BYTES)):
                require_emulator()
                if unplantable := sorted(STAND_IN_FAULTS & set(options.faults)):
                    raise InputError(
                        f"only the stand-in can have the fault {unplantable[0]}, and {folder} holds a real firmware"
                    )
            volumes = Volumes(folder, has_sd_card="sd-card" in options.faults)
            self._held = held.pop_all()
        if "ide-mode" in options.faults:
            (volumes.flash / IDE_MODE_FILE).touch()
        self.wire = Wire(options, now_s, host_baud)
        self.header = Header(self.wire)
        card = folder / CARD_FILE if "sd-card" in options.faults else None
        self.parts = Parts(options, self.wire, flash, volumes, scene, self.header, unique_id(folder), card)
        self._lines, self._pins = Lines(dtr=False, rts=False), Pins()
        self._booted_s = now_s
        self.stage: Stage = _Starting(now_s + _RESET_RISE_S)

    def switch_off(self, abruptly: bool = False) -> None:
        with self._held:
            self.stage.stop(power_lost=abruptly)
            self.parts.screen.save(self._folder)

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
            if self.wire.now_s < self._booted_s + _SHORTEST_LIFE_S and reset.cause:
                self._stop()
                self.stage = _Starting(self._booted_s + _SHORTEST_LIFE_S, reset.cause)
            else:
                self._boot(reset_cause=reset.cause)
        except Jump as jump:
            self._stop()
            require_emulator()
            from k210_host.virtual.chip.program import FlashStub

            self.stage = FlashStub(self.parts, jump)
        except SerialException:
            self.wire.now_s = before_s
            raise

    def _wake(self) -> None:
        if isinstance(self.stage, _Starting):
            self._boot(self._pins.io16_low, self.stage.reset_cause)
        else:
            self.stage.wake()

    def _boot(self, into_loader: bool = False, reset_cause: int = 0) -> None:
        parts = self.parts
        self._stop()
        self.wire.reset_board_end()
        self._booted_s = self.wire.now_s
        if into_loader:
            self.stage = Loader(parts)
            return
        if (program := parts.flash.program()) is None:
            return
        parts.start_number = self._marker.starts = self._marker.starts + 1
        self._marker.save(self._folder)
        if is_machine_code(parts.flash.read(0, SECTOR_BYTES)):
            self._start_chip(program, reset_cause)
        elif build := stand_in_build(program, parts.options):
            self.stage = MaixPy(parts, build)

    def _start_chip(self, program: bytes, reset_cause: int) -> None:
        require_emulator()
        from k210_host.virtual.chip.copying import copy_files
        from k210_host.virtual.chip.program import Program

        parts, copied = self.parts, self._marker.copied
        if b"raw REPL" in program and (changed := changed_files(parts.volumes.roots, copied)):
            for target in copy_files(parts, program, changed):
                copied.pop(target, None)
                if (source := changed[target]) and source.name == IDE_MODE_FILE:
                    remove_file(source)
                elif source:
                    copied[target] = sha256_of(source)
                self._marker.save(self._folder)
        self.stage = Program(parts, program, reset_cause)

    def _stop(self) -> None:
        self.stage.stop()
        self.stage = Stage()
        self.header.release()
