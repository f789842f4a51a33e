"""The flash chip, kept in a file, and what the boot ROM makes of its first bytes."""

import hashlib
import struct
from pathlib import Path

from k210_host.base.flash_map import FIRMWARE_WRAPPING_BYTES, FLASH_BYTES, wrap_firmware
from k210_host.virtual.options import Options

ERASED = b"\xff"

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

    def bootable_build(self, options: Options) -> str | None:
        """Which build the program at address 0 is, or None where there is none that would run."""
        (length,) = struct.unpack("<I", self.read(1, 4))
        if not 0 < length <= FLASH_BYTES - FIRMWARE_WRAPPING_BYTES:
            return None
        image = self.read(0, length + FIRMWARE_WRAPPING_BYTES)
        if hashlib.sha256(image[:-32]).digest() != image[-32:] or image.startswith(_KMODEL_STARTS, 5):
            return None
        if image.startswith(_FACTORY_NAME, 5):
            return None if "no-maixpy" in options.faults else options.build
        # RISC-V code cannot be run here, so a real build is told by the messages that it holds.
        if b"CanMV" in image:
            return "canmv"
        return "minimum" if b"only support kmodel V3" in image and b"kmodel V3/V4" not in image else "full"
