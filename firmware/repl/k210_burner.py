"""Writes flash through MaixPy's own driver, which its file system uses but which it offers no Python call for.

It is sent to the REPL after k210_remote.py. docs/internals/flashing.md gives the reasons and the safeguards.
"""

import struct

import uctypes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from k210_firmware.repl.k210_remote import held, receive

SECTOR_BYTES = 4096
_RAM_START, _RAM_END = 0x80000000, 0x80600000
# The file system's size, address, sector, block and page, which follow its three driver functions in memory.
_VOLUME = (0x300000, 0xD00000, 0x1000, 0x20000, 0x1000)
# The machine code of spiffs_write_method up to its call of sys_spiffs_write(address, length, data).
_CALLER = (
    b"\x01\x11\x4a\xe0\x03\x39\x85\x0a\x06\xec\x22\xe8\x26\xe4\x7d\x55\x63\x0e\x09\x00"
    b"\x03\x57\x89\x00\x89\x47\xae\x84\xb2\x85\x36\x86\x63\x1c\xf7\x00\x26\x85\xef"
)
# That one swaps two arguments and jumps on: with `j`, or with `tail` in a build so large that the driver is far away.
_WRITERS = (b"\xb2\x87\x2e\x86\xbe\x85\x6f", b"\xb2\x87\x2e\x86\xbe\x85\x17")


def _memory(address: int, length: int) -> bytes:
    return uctypes.bytes_at(address, length) if _RAM_START <= address < _RAM_END - length else bytes(length)


def find_writer(path: str) -> bool:
    """An open file leads to the driver. A build whose code differs in any way is left to the flash stub."""
    with open(path, "rb") as file:
        volume = struct.unpack("<3Q5I", _memory(struct.unpack("<2Q", _memory(id(file), 16))[1], 44))
    if volume[3:] != _VOLUME or _memory(volume[1], len(_CALLER)) != _CALLER:
        return False
    call_at = volume[1] + len(_CALLER) - 1
    # RISC-V scatters the bits of a jump's distance over the instruction.
    word = struct.unpack("<I", _memory(call_at, 4))[0]
    distance = (word & 0xFF000) | (word >> 9 & 0x800) | (word >> 20 & 0x7FE)
    writer = call_at + distance - (word >> 31 << 20)
    # A built-in function of three arguments, as setattr is, is its type and then the address of its code.
    held["writer"] = bytearray(_memory(id(setattr), 8) + struct.pack("<Q", writer))
    return _memory(writer, len(_WRITERS[0])) in _WRITERS


def _write(address: int, length: int, data: bytearray) -> None:
    """C takes plain words, which reach it unchanged as the items of a tuple."""
    call = tuple(range(4))  # type: tuple
    words = (uctypes.addressof(held["writer"]), address, length, uctypes.addressof(data))
    struct.pack_into("<4Q", uctypes.bytearray_at(id(call) + 16, 32), 0, *words)
    call[0](call[1], call[2], call[3])


def burn(address: int, length: int) -> None:
    """Each dot asks the host for another sector, so the next ones arrive while this one is programmed."""
    sector = bytearray(SECTOR_BYTES)
    for offset in range(0, length, SECTOR_BYTES):
        count = min(SECTOR_BYTES, length - offset)
        if not receive(memoryview(sector)[:count], "." if offset else "send"):
            return
        _write(address + offset, count, sector)
