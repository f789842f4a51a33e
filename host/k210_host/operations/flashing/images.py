"""The MaixPy and CanMV images that people download as .bin or .kfpkg, and what can be told of one before it runs."""

import hashlib
import re
from pathlib import Path
from typing import NamedTuple

from k210_host.base.errors import InputError
from k210_host.base.files import read_bytes
from k210_host.base.flash_map import FILE_SYSTEM_START, FIRMWARE_WRAPPING_BYTES, Region, wrap_firmware
from k210_host.base.kfpkg import parse_kfpkg
from k210_host.base.limits import MAX_FIRMWARE_BYTES
from k210_host.kmodel.memory import BUILDS, KIB
from k210_host.kmodel.versions import identify

USUAL_GC_HEAP_BYTES = {"MaixPy": 512 * KIB, "CanMV": 768_432}

_NOT_MAIXPY = "is not a MaixPy image, or a CanMV one, for the K210; --firmware takes their .bin or .kfpkg"
_OTHER_FILES = (b"\x7fELF", b"<", b"7z", b"Rar!", b"PK", b"\x1f\x8b", b"UF2\n", b":")
_ESPRESSIF_IMAGE = b"\xe9"
# A build from outside its repository has a bare commit in place of a version.
_BANNER = re.compile(rb"MicroPython (v[\w.-]*|[0-9a-f]{7,} on )")
_BUILD_OF_SHA256 = dict(
    zip(("edbdd364c2a2ab0f", "6258b0ccb3cf439a", "6e6c778e2f50cfad", "5ab10e24c02f6b02"), BUILDS, strict=True)
)
# Kendryte's SDK stores the start of the heap twice, and then the uncached address of its end.
_HEAP_POINTERS = re.compile(rb"(...\x80\0{4})\1\0\0\x60\x40\0{4}", re.DOTALL)
_RAM_START, _RAM_END = 0x80000000, 0x80600000
# No build that was measured takes less for its stacks and buffers.
_TAKEN_AT_BOOT_BYTES = 24 * KIB


class Abilities(NamedTuple):
    """Of a board's firmware, or of an image that is to become it."""

    name: str
    platform: str
    heap_bytes: int
    """Free at boot. Of an image that is not a known build, it is the most possible."""
    gc_heap_bytes: int
    takes_v4: bool


def read_firmware(path: Path) -> list[Region]:
    """A package's own file system is left out: it would replace every file on the board."""
    data = read_bytes(path, MAX_FIRMWARE_BYTES)
    if not data.startswith(b"PK") and path.suffix.lower() != ".kfpkg":
        return [Region(0, _as_firmware(data, str(path)), path.name)]
    return [
        Region(address, _as_firmware(data, name) if address == 0 else wrap_firmware(data) if wraps else data, name)
        for address, data, name, wraps in parse_kfpkg(data, str(path))
        if address != FILE_SYSTEM_START
    ]


def board_of(image: Region) -> str | None:
    """The kind of board that an image is built for, where it would not start ours on another."""
    return "m5stickv" if b"M5StickV by M5Stack" in image.data else None


def program_of(image: Region) -> bytes:
    return image.data[5:-32]


def abilities(image: Region, gc_heap_bytes: int | None = None) -> Abilities:
    """The size of a board's GC heap is kept in a file, which a new firmware reads too."""
    program = program_of(image)
    platform = "CanMV" if b"load_kmodel\0" in program and b"CanMV" in program else "MaixPy"
    gc_heap_bytes = gc_heap_bytes or USUAL_GC_HEAP_BYTES[platform]
    if build := _BUILD_OF_SHA256.get(hashlib.sha256(program).hexdigest()[:16]):
        both_heaps, takes_v4 = build.heap_bytes + USUAL_GC_HEAP_BYTES[platform], build.takes_v4
    else:
        pointers = _HEAP_POINTERS.search(program)
        heap_start = int.from_bytes(pointers[1], "little") if pointers else _RAM_START + len(program)
        both_heaps = _RAM_END - heap_start - _TAKEN_AT_BOOT_BYTES
        takes_v4 = b"kmodel V3/V4" in program or b"only support kmodel V3" not in program
    return Abilities(image.name, platform, both_heaps - gc_heap_bytes, gc_heap_bytes, takes_v4)


def _as_firmware(data: bytes, name: str) -> bytes:
    is_wrapped = int.from_bytes(data[1:5], "little") + FIRMWARE_WRAPPING_BYTES == len(data)
    if is_wrapped and hashlib.sha256(data[:-32]).digest() != data[-32:]:
        raise InputError(f"{name} is damaged: its SHA-256 does not match. Download it again")
    banner = _BANNER.search(data)
    if identify(data) or data.startswith((*_OTHER_FILES, _ESPRESSIF_IMAGE)) or not banner:
        raise InputError(f"{name} {_NOT_MAIXPY}")
    if not re.search(rb"maixpy|canmv", data, re.IGNORECASE):
        raise InputError(f"{name} is another MicroPython: it {_NOT_MAIXPY}")
    if banner[1].startswith(b"v0.") and b"flash_read" not in data:
        raise InputError(f"{name} is MaixPy {banner[1].decode()}, which cannot read its flash; use 0.5.1 or later")
    return data if is_wrapped else wrap_firmware(data)
