"""Where things lie in the 16 MiB flash chip."""

import hashlib
import struct

from k210_host.errors import InputError

FLASH_BYTES = 16 << 20
BLOCK_BYTES = 64 << 10
SECTOR_BYTES = 4 << 10
FILE_SYSTEM_START = 0xD00000
# No MaixPy build is smaller. The real end is read from the board before anything is written.
SMALLEST_FIRMWARE_BYTES = 0x80000

FIRMWARE_WRAPPING_BYTES = 37
_DUAL_IO_FLAG = 2


def wrap_firmware(program: bytes) -> bytes:
    """The boot ROM wants a flag byte and a length before the program, and a SHA-256 after it."""
    body = struct.pack("<BI", _DUAL_IO_FLAG, len(program)) + program
    return body + hashlib.sha256(body).digest()


def check_model_range(address: int, length: int, firmware_end: int = SMALLEST_FIRMWARE_BYTES) -> None:
    if address < firmware_end:
        raise InputError(
            f"a model at {address:#x} would overwrite MaixPy, which takes the flash up to {firmware_end:#x}; "
            "use address 0x400000"
        )
    if address % SECTOR_BYTES:
        raise InputError(f"address {address:#x} is not on a 4 KiB boundary; try {address - address % SECTOR_BYTES:#x}")
    if address + length > FILE_SYSTEM_START:
        highest = (FILE_SYSTEM_START - length) // BLOCK_BYTES * BLOCK_BYTES
        raise InputError(
            f"a model of {length:,} bytes at {address:#x} would overwrite the file system, which starts at "
            f"{FILE_SYSTEM_START:#x}; use an address of {highest:#x} or lower"
        )
