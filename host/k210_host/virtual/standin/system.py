"""The calls behind `machine`, `Maix.utils` and `uos.uname`."""

import os

from k210_host.base.flash_map import FLASH_BYTES
from k210_host.virtual.events import Reset
from k210_host.virtual.stage import Parts
from k210_host.virtual.standin.console import Raised
from k210_host.virtual.standin.heap import Heap

_KIB = 1024
_GC_HEAP_BYTES = 512 * _KIB
_SMALLEST_GC_HEAP_BYTES = 128 * _KIB
_SYSTEM_HEAP_KIB = {"full": 2532, "minimum": 4776, "canmv": 3260 + 256}
_MACHINE = "Sipeed_M1 (virtual) with kendryte-k210"
_RELEASES = {"full": "0.6.2", "minimum": "0.6.2", "canmv": "1.0.7"}


class System:
    def __init__(self, parts: Parts, build: str) -> None:
        self.build = build
        self._flash, self._unique_id = parts.flash, parts.unique_id
        self._settings = parts.volumes.flash / "freq.conf"
        if not self._settings.exists():
            self._store_gc_heap_size(_GC_HEAP_BYTES)
        heap_kib = int(parts.options.faults.get("small-heap", _SYSTEM_HEAP_KIB[build]))
        self._all_heap_bytes = heap_kib * _KIB + _GC_HEAP_BYTES
        stored = int.from_bytes(self._settings.read_bytes()[-4:], "little")
        self.gc_heap_bytes = stored if _SMALLEST_GC_HEAP_BYTES <= stored <= self._all_heap_bytes else _GC_HEAP_BYTES
        self.heap = Heap(self._all_heap_bytes - self.gc_heap_bytes)

    def uname(self) -> list[str]:
        name, release = "CanMV" if self.build == "canmv" else "MaixPy", _RELEASES[self.build]
        return [name, name, release, f"v{release} on 2022-08-26", _MACHINE]

    def version_line(self) -> str:
        return "MicroPython {3}; {4}".format(*self.uname())

    def reset(self) -> None:
        raise Reset

    def unique_id(self) -> bytes:
        return self._unique_id

    def unwritten_memory(self, length: int) -> bytes:
        return os.urandom(length)

    def heap_free(self) -> int:
        return self.heap.free_bytes

    def gc_heap_size(self, size_bytes: int | None = None) -> int:
        """A new size holds from the next hard reset."""
        if size_bytes is not None:
            self._store_gc_heap_size(size_bytes)
        return self.gc_heap_bytes

    def flash_read(self, address: int, length: int) -> bytes:
        if not 0 <= length <= FLASH_BYTES or address < 0:
            raise Raised(ValueError, "length must > 0")
        # The bytes are read into one buffer and then copied.
        if 2 * length > self.gc_heap_bytes:
            raise Raised(MemoryError, f"memory allocation failed, allocating {length} bytes")
        return self._flash.read(address, length)

    def _store_gc_heap_size(self, size_bytes: int) -> None:
        self._settings.write_bytes(int(size_bytes).to_bytes(4, "little"))
