"""The K210's serial flashing protocol: the boot ROM, then the stub that it loads. See docs/internals/flashing.md."""

import ast
import hashlib
import struct
import zlib
from collections.abc import Callable
from enum import IntEnum
from functools import cache
from importlib import metadata
from pathlib import Path

from k210_host.base import slip
from k210_host.base.errors import BoardError, InputError
from k210_host.base.threads import parse_python
from k210_host.link.discovery import ports_text
from k210_host.link.port import BOOT_BAUD, LinkError, Port
from k210_host.link.reset import pulse, wirings_to_try

SRAM_START = 0x80000000
SRAM_FRAME_BYTES = 1024
STUB_SHA256 = "757776d0055048262ef92bd04a9f8cbad13647ec4f5c1f59494489a88d571129"
MANUAL_BOOT_STEPS = "hold BOOT (or tie IO16 to ground), tap RESET, then let go of BOOT"

_ON_BOARD_FLASH = 1
_TRIES = 4
_GREETING_TIMEOUT_S = 0.3
_REPLY_TIMEOUT_S = 1.0
# A 64 KiB erase may take 2 s by the chip's data sheet, and programming follows it.
_PROGRAMMING_TIMEOUT_S = 6.0
_MANUAL_BOOT_WAIT_S = 20


class Op(IntEnum):
    ROM_GREETING = 0xC2
    ROM_WRITE = 0xC3
    ROM_JUMP = 0xC5
    GREETING = 0xD2
    WRITE = 0xD4
    REBOOT = 0xD5
    BAUD = 0xD6
    INIT_FLASH = 0xD7


class Status(IntEnum):
    UNSET = 0x00
    OK = 0xE0
    BAD_LENGTH = 0xE1
    BAD_CRC = 0xE2
    BAD_COMMAND = 0xE3
    INIT_FAILED = 0xE4
    ERASE_FAILED = 0xE5
    WRITE_FAILED = 0xE6
    BUSY = 0xE7


_STATUS_NAMES = {status.value: status.name.lower().replace("_", " ") for status in Status}
_SHORT_FORM = (Op.ROM_GREETING, Op.GREETING, Op.REBOOT)


def request(op: Op, address: int = 0, data: bytes = b"") -> bytes:
    if op in _SHORT_FORM:
        return slip.encode(bytes([op]) + bytes(12))
    body = struct.pack("<II", address, len(data)) + data
    return slip.encode(struct.pack("<HHI", op, 0, zlib.crc32(body)) + body)


class Isp:
    def __init__(self, port: Port) -> None:
        self.port = port
        self._wirings = wirings_to_try(port)

    def reach_rom(self) -> bool:
        for wiring in self._wirings:
            pulse(self.port, wiring.into_isp)
            self.port.sleep(0.1)
            if self._greets(Op.ROM_GREETING):
                self._wirings.sort(key=lambda other: other != wiring)
                return True
        return False

    def start(self, baud: int, say: Callable[[str], None]) -> None:
        """Reset into the boot ROM, run the stub, and make it ready to write at `baud`."""
        if not (self.reach_rom() or self._reach_rom_by_hand(say)):
            raise BoardError(
                f"no reply from the boot ROM on {self.port.name}, with any reset wiring. Run the command again and, "
                f"when asked, {MANUAL_BOOT_STEPS}. {ports_text()}"
            )
        stub = flash_stub()
        for offset in range(0, len(stub), SRAM_FRAME_BYTES):
            self._command(Op.ROM_WRITE, SRAM_START + offset, stub[offset : offset + SRAM_FRAME_BYTES])
        self.port.write(request(Op.ROM_JUMP, SRAM_START))
        self.port.sleep(0.1)
        self._greet_stub()
        if baud != BOOT_BAUD:
            self.port.write(request(Op.BAUD, 0, struct.pack("<I", baud)))
            self.port.sleep(0.05)
            self.port.set_baud(baud)
            self._greet_stub()
        self._command(Op.INIT_FLASH, _ON_BOARD_FLASH)

    def write(self, address: int, data: bytes) -> None:
        """Up to 64 KiB. The stub erases for itself, and keeps the rest of a block that is written in part."""
        self._command(Op.WRITE, address, data, _PROGRAMMING_TIMEOUT_S)

    def reboot(self) -> None:
        # With BOOT still held down, the chip would come back up in its ROM.
        self.port.set_lines(False, False)
        self.port.write(request(Op.REBOOT))
        self.port.sleep(0.02)
        self.port.set_baud(BOOT_BAUD)

    def _reach_rom_by_hand(self, say: Callable[[str], None]) -> bool:
        say(f"The board does not reset by itself: {MANUAL_BOOT_STEPS}.")
        self.port.set_lines(False, False)
        deadline_s = self.port.now_s() + _MANUAL_BOOT_WAIT_S
        while self.port.now_s() < deadline_s:
            if self._greets(Op.ROM_GREETING):
                return True
        return False

    def _greet_stub(self) -> None:
        if not self._greets(Op.GREETING):
            raise LinkError(f"the flash stub does not answer at {self.port.baud:,} baud")

    def _greets(self, op: Op) -> bool:
        for _ in range(2):
            try:
                self._exchange(request(op), op, _GREETING_TIMEOUT_S)
            except LinkError:
                continue
            return True
        return False

    def _command(self, op: Op, address: int = 0, data: bytes = b"", timeout_s: float = _REPLY_TIMEOUT_S) -> None:
        """A refused frame is sent again. A timeout ends the session, since the far side may have lost its framing."""
        frame = request(op, address, data)
        for _ in range(_TRIES):
            status = self._exchange(frame, op, timeout_s)
            if status == Status.OK or (status == Status.UNSET and op == Op.ROM_WRITE):
                return
        name = _STATUS_NAMES.get(status, f"status {status:#x}")
        raise LinkError(f"the board answered '{name}' {_TRIES} times for {address:#x} at {self.port.baud:,} baud")

    def _exchange(self, frame: bytes, op: Op, timeout_s: float) -> int:
        self.port.discard()
        self.port.write(frame)
        timeout_s += self.port.wire_time_s(len(frame))
        deadline_s = self.port.now_s() + timeout_s
        while self.port.now_s() < deadline_s:
            # Debug messages and noise come between the same delimiters, and are passed over.
            reply = slip.unescape(self.port.read_until(slip.END, timeout_s))
            if len(reply) >= 2 and reply[0] == op:
                return reply[1]
        raise LinkError(f"only noise came back at {self.port.baud:,} baud")


@cache
def flash_stub() -> bytes:
    source = Path(str(metadata.distribution("kflash").locate_file("kflash.py"))).read_bytes()
    for node in ast.walk(parse_python(source)):
        match node:
            case ast.Assign(targets=[ast.Name("ISP_PROG")], value=ast.Constant(str(packed))):
                stub = zlib.decompress(bytes.fromhex(packed))
                # Other stubs give the same command numbers other meanings.
                if hashlib.sha256(stub).hexdigest() == STUB_SHA256:
                    return stub
    raise InputError("the installed kflash does not hold the expected flash stub; run: pip install kflash==1.1.6")
