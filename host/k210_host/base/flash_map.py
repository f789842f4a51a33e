"""Where things lie in the 16 MiB flash chip."""

import hashlib
import struct
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from k210_host.base.errors import InputError

FLASH_BYTES = 16 << 20
BLOCK_BYTES = 64 << 10
SECTOR_BYTES = 4 << 10
ERASED = b"\xff"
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


class Span(NamedTuple):
    address: int
    length: int

    @property
    def end(self) -> int:
        return self.address + self.length


class Region(NamedTuple):
    address: int
    data: bytes
    name: str

    @property
    def span(self) -> Span:
        return Span(self.address, len(self.data))

    def __str__(self) -> str:
        return f"{self.name} ({self.address:#x} to {self.span.end:#x})"


def blocks_of(regions: Iterable[Region]) -> list[Region]:
    """Cut at the 64 KiB boundaries of flash, since the stub erases that much for any write."""
    blocks = []
    for address, data, name in regions:
        cuts = [0, *range(BLOCK_BYTES - address % BLOCK_BYTES, len(data), BLOCK_BYTES), len(data)]
        blocks += [Region(address + start, data[start:end], name) for start, end in pairwise(cuts) if end > start]
    return blocks


def without(spans: Iterable[Span], holes: Iterable[Span]) -> list[Span]:
    left = list(spans)
    for hole in holes:
        sides = [((one.address, min(one.end, hole.address)), (max(one.address, hole.end), one.end)) for one in left]
        left = [Span(start, end - start) for both in sides for start, end in both if end > start]
    return left


def overlaps(span: Span, others: Iterable[Span]) -> bool:
    return without([span], others) != [span]


def joined(spans: Iterable[Span]) -> list[Span]:
    result: list[Span] = []
    for span in sorted(spans):
        if result and result[-1].end >= span.address:
            result[-1] = Span(result[-1].address, max(result[-1].end, span.end) - result[-1].address)
        else:
            result.append(span)
    return result


def overlaid(regions: Sequence[Region]) -> list[Region]:
    """As regions that do not touch. Where several hold the same address, the first counts."""
    image = bytearray(max((region.span.end for region in regions), default=0))
    for region in reversed(regions):
        image[region.address : region.span.end] = region.data
    names = {region.address: region.name for region in reversed(regions)}
    spans = joined(region.span for region in regions)
    return [Region(span.address, bytes(image[span.address : span.end]), names[span.address]) for span in spans]


def check_chip(regions: Iterable[Region], flash_bytes: int) -> None:
    """Addresses wrap around on a smaller chip, which moves the file system down. The stub checks nothing."""
    file_system = FILE_SYSTEM_START % flash_bytes
    for region in regions:
        if region.span.end > file_system:
            highest = (file_system - len(region.data)) // BLOCK_BYTES * BLOCK_BYTES
            raise InputError(
                f"{region} does not fit this board: its flash has {flash_bytes >> 20} MiB, so its file system starts "
                f"at {file_system:#x}" + (f". Use an address of {highest:#x} or lower" if highest > 0 else "")
            )


def check_layout(regions: Sequence[Region]) -> None:
    ordered = sorted(regions)
    for before, after in pairwise(ordered):
        if before.span.end > after.address:
            raise InputError(f"{before} and {after} overlap in flash; move the model with the bundle's address")
    if ordered and ordered[-1].span.end > FILE_SYSTEM_START:
        raise InputError(f"{ordered[-1]} would overwrite the file system, which starts at {FILE_SYSTEM_START:#x}")
