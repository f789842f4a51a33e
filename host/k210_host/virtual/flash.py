"""The flash chip, kept in a file, and what the boot ROM makes of its first bytes."""

import hashlib
import struct
from pathlib import Path

from k210_host.base.flash_map import FIRMWARE_WRAPPING_BYTES, FLASH_BYTES, wrap_firmware
from k210_host.virtual.options import Options

ERASED = b"\xff"
MAKER_ID = 0x56
"""No maker has this code, whose parity is wrong. MaixPy prints it as it starts, which marks a log as virtual."""

_PROGRAM_START = 5
_FACTORY_NAME = b"The virtual board's own MaixPy"
_FACTORY_BYTES = 1_500_000
_KMODEL_STARTS = (b"\x03\x00\x00\x00", b"LDMK")


def factory_image() -> bytes:
    return wrap_firmware(_FACTORY_NAME.ljust(_FACTORY_BYTES, b"\0"))


class Flash:
    """The file ends at the last byte ever written; the rest of the chip is erased. Addresses wrap around."""

    def __init__(self, path: Path, size_bytes: int = FLASH_BYTES) -> None:
        self.size_bytes = size_bytes
        self._file = path.open("r+b")

    def close(self) -> None:
        self._file.close()

    def read(self, address: int, length: int) -> bytes:
        address %= self.size_bytes
        before_end = min(length, self.size_bytes - address)
        self._file.seek(address)
        data = self._file.read(before_end).ljust(before_end, ERASED)
        return data + self.read(0, length - before_end) if length > before_end else data

    def write(self, address: int, data: bytes) -> None:
        address %= self.size_bytes
        before_end = self.size_bytes - address
        file_bytes = self._file.seek(0, 2)
        self._file.write(ERASED * (address - file_bytes))
        self._file.seek(address)
        self._file.write(data[:before_end])
        self._file.flush()
        if len(data) > before_end:
            self.write(0, data[before_end:])

    def program(self) -> bytes | None:
        """What the boot ROM would start from address 0, or None where there is nothing that would run."""
        (length,) = struct.unpack("<I", self.read(1, 4))
        if not 0 < length <= self.size_bytes - FIRMWARE_WRAPPING_BYTES:
            return None
        image = self.read(0, length + FIRMWARE_WRAPPING_BYTES)
        if hashlib.sha256(image[:-32]).digest() != image[-32:] or image.startswith(_KMODEL_STARTS, _PROGRAM_START):
            return None
        return image[_PROGRAM_START:-32]


def is_machine_code(flash_start: bytes) -> bool:
    """Whether flash that begins so holds a program for the emulated chip. The stand-in's begins with text."""
    start = flash_start[_PROGRAM_START : _PROGRAM_START + 8]
    is_text = start.isascii() and start.decode().isprintable()
    return (
        not is_text
        and not start.startswith((*_KMODEL_STARTS, ERASED * 4))
        and not flash_start.startswith(_KMODEL_STARTS)
    )


def stand_in_build(program: bytes, options: Options) -> str | None:
    """Which MaixPy the stand-in plays for this program, told by the messages that it holds."""
    if program.startswith(_FACTORY_NAME):
        return None if "no-maixpy" in options.faults else options.build
    if b"CanMV" in program:
        return "canmv"
    return "minimum" if b"only support kmodel V3" in program and b"kmodel V3/V4" not in program else "full"
