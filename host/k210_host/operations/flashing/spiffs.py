"""An image of MaixPy's /flash, which is a SPIFFS volume. docs/internals/flashing.md describes the layout."""

import struct
from collections.abc import Mapping

from k210_host.base.errors import InputError
from k210_host.base.flash_map import ERASED, FILE_SYSTEM_START, FLASH_BYTES

PAGE_BYTES = 4096
_PAGES_A_BLOCK = 32
_BLOCKS = (FLASH_BYTES - FILE_SYSTEM_START) // (_PAGES_A_BLOCK * PAGE_BYTES)
# SPIFFS needs two free blocks to collect its garbage.
_BLOCKS_FOR_FILES = _BLOCKS - 3
_MAGIC = 0x20140529 ^ PAGE_BYTES
_INDEX_BIT = 0x8000
# A flag is set by clearing its bit: in use and finished, and for the second, an index.
_DATA_FLAGS, _INDEX_FLAGS = 0xFC, 0xF8
_KIND_FILE = 1

_PAGE_HEADER = struct.Struct("<HHB")
"""The file's number, the page's place in the file, and the flags."""
_FILE_HEADER = struct.Struct("<3sIB128ss")
"""Padding, the length, the kind, the name and padding. The numbers of the data pages follow."""


def volume_image(files: Mapping[str, bytes]) -> bytes:
    """`files` is by name, such as "/main.py"."""
    image = bytearray(ERASED * (FLASH_BYTES - FILE_SYSTEM_START))
    for block in range(_BLOCKS):
        # A block's first page lists the owner of each of its other pages, and ends with a magic and an erase count.
        struct.pack_into(
            "<HH", image, (block * _PAGES_A_BLOCK + 1) * PAGE_BYTES - 4, (_MAGIC ^ (_BLOCKS - block)) & 0xFFFF, 0
        )
    free = (page for page in range(_BLOCKS_FOR_FILES * _PAGES_A_BLOCK) if page % _PAGES_A_BLOCK)

    def store(owner: int, place: int, flags: int, data: bytes) -> int:
        if (page := next(free, None)) is None:
            raise InputError("the scripts and settings do not fit the board's file system")
        entry = page % _PAGES_A_BLOCK
        struct.pack_into("<H", image, (page - entry) * PAGE_BYTES + 2 * (entry - 1), owner)
        content = _PAGE_HEADER.pack(owner, place, flags) + data
        image[page * PAGE_BYTES : page * PAGE_BYTES + len(content)] = content
        return page

    room = PAGE_BYTES - _PAGE_HEADER.size
    for number, (name, data) in enumerate(files.items(), 1):
        pages = [store(number, at // room, _DATA_FLAGS, data[at : at + room]) for at in range(0, len(data), room)]
        header = _FILE_HEADER.pack(3 * ERASED, len(data), _KIND_FILE, name.encode(), ERASED)
        store(number | _INDEX_BIT, 0, _INDEX_FLAGS, header + struct.pack(f"<{len(pages)}H", *pages))
    return bytes(image)
