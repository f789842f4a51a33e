"""The MaixPy images that people download as .bin or .kfpkg, and what can be told of one before it runs."""

import hashlib
import re
from pathlib import Path
from typing import NamedTuple

from k210_host.base.errors import InputError
from k210_host.base.files import read_bytes
from k210_host.base.flash_map import FIRMWARE_WRAPPING_BYTES, Region, wrap_firmware
from k210_host.base.kfpkg import parse_kfpkg
from k210_host.base.limits import MAX_FIRMWARE_BYTES
from k210_host.kmodel.memory import BUILDS, KIB
from k210_host.kmodel.versions import identify

USUAL_GC_HEAP_BYTES = 512 * KIB

_NOT_MAIXPY = "is not a MaixPy image for the K210; --firmware takes the .bin or .kfpkg that Sipeed publishes"
_OTHER_FILES = (b"\x7fELF", b"<", b"7z", b"Rar!", b"PK", b"\x1f\x8b", b"UF2\n", b":")
_ESPRESSIF_IMAGE = b"\xe9"
_BUILD_OF_SHA256 = dict(
    zip(("edbdd364c2a2ab0f", "6258b0ccb3cf439a", "6e6c778e2f50cfad", "5ab10e24c02f6b02"), BUILDS, strict=True)
)
# Kendryte's SDK stores the start of the heap twice, and then the uncached address of its end.
_HEAP_POINTERS = re.compile(rb"(...\x80\0{4})\1\0\0\x60\x40\0{4}", re.DOTALL)
_RAM_START, _RAM_END = 0x80000000, 0x80600000
# No build that was measured takes less for its stacks and buffers.
_TAKEN_AT_BOOT_BYTES = 24 * KIB


class Abilities(NamedTuple):
    heap_bytes: int
    """Free at boot with the usual GC heap: as measured for a known build, and the most possible for another."""
    takes_v4: bool


def read_firmware(path: Path) -> list[Region]:
    data = read_bytes(path, MAX_FIRMWARE_BYTES)
    if not data.startswith(b"PK") and path.suffix.lower() != ".kfpkg":
        return [Region(0, _as_firmware(data, str(path)), path.name)]
    return [
        Region(address, _as_firmware(data, name) if address == 0 else wrap_firmware(data) if wraps else data, name)
        for address, data, name, wraps in parse_kfpkg(data, str(path))
    ]


def program_of(image: Region) -> bytes:
    return image.data[5:-32]


def abilities(image: Region) -> Abilities:
    program = program_of(image)
    if build := _BUILD_OF_SHA256.get(hashlib.sha256(program).hexdigest()[:16]):
        return Abilities(build.heap_bytes, build.takes_v4)
    pointers = _HEAP_POINTERS.search(program)
    heap_start = int.from_bytes(pointers[1], "little") if pointers else _RAM_START + len(program)
    takes_v4 = b"kmodel V3/V4" in program or b"only support kmodel V3" not in program
    return Abilities(_RAM_END - heap_start - USUAL_GC_HEAP_BYTES - _TAKEN_AT_BOOT_BYTES, takes_v4)


def _as_firmware(data: bytes, name: str) -> bytes:
    is_wrapped = int.from_bytes(data[1:5], "little") + FIRMWARE_WRAPPING_BYTES == len(data)
    if is_wrapped and hashlib.sha256(data[:-32]).digest() != data[-32:]:
        raise InputError(f"{name} is damaged: its SHA-256 does not match. Download it again")
    if identify(data) or data.startswith((*_OTHER_FILES, _ESPRESSIF_IMAGE)) or b"MicroPython v" not in data:
        raise InputError(f"{name} {_NOT_MAIXPY}")
    # MicroPython runs on many chips, and CanMV is MicroPython on this one.
    if b"maixpy" not in data.lower():
        raise InputError(f"{name} is another MicroPython: it {_NOT_MAIXPY}")
    return data if is_wrapped else wrap_firmware(data)
