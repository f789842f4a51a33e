"""The calls behind `uos`, `open` and `import`, with the limits of SPIFFS as /flash and of an SD card as /sd."""

import errno
import math
import posixpath
import re
from pathlib import Path
from typing import BinaryIO
from urllib.parse import unquote

from k210_host.base.flash_map import FILE_SYSTEM_START, FLASH_BYTES
from k210_host.virtual.folder import Volumes
from k210_host.virtual.standin.console import Raised
from k210_host.virtual.wire import Wire

_PAGE_BYTES = 4096
_BLOCK_PAGES = 32
# Of the 24 blocks, SPIFFS keeps two free for collecting garbage, and its tables take most of a third.
_FLASH_PAGES = (FLASH_BYTES - FILE_SYSTEM_START) // _PAGE_BYTES - 3 * _BLOCK_PAGES
_SD_PAGES = 1 << 18
_MAX_NAME_BYTES = 126
_MAX_OPEN_FLASH_FILES = 2
_SPIFFS_NOT_FOUND = -10002
_FOLDER_MODE, _FILE_MODE = 0x4000, 0x8000
_UNSAFE_ON_DISK = re.compile(r'[\x00-\x1f<>:"/\\|?*%]|[. ]$')


def _on_disk(name: str) -> str:
    return _UNSAFE_ON_DISK.sub(lambda match: f"%{ord(match[0]):02X}", name)


def _pages(file_bytes: int) -> int:
    return 1 + math.ceil(file_bytes / _PAGE_BYTES)


def _free_flash_pages(volumes: Volumes) -> int:
    return _FLASH_PAGES - sum(_pages(path.stat().st_size) for path in volumes.flash.iterdir())


class Files:
    def __init__(self, volumes: Volumes, wire: Wire) -> None:
        self._volumes = volumes
        self._wire = wire
        self._cwd = "/sd" if "sd" in volumes.roots else "/flash"
        self._open: dict[int, BinaryIO] = {}

    def close_all(self) -> None:
        for handle in list(self._open):
            self.close(handle)

    def locate(self, path: str) -> Path:
        volume, _, name = self._absolute(path)[1:].partition("/")
        if volume not in self._volumes.roots:
            raise Raised(OSError, errno.ENODEV)
        if len(name.encode()) > _MAX_NAME_BYTES:
            raise Raised(OSError, errno.ENOENT)
        # To SPIFFS a slash is one more letter of a name.
        steps = [name] if volume == "flash" else name.split("/")
        return self._volumes.roots[volume].joinpath(*map(_on_disk, steps))

    def getcwd(self) -> str:
        return self._cwd

    def chdir(self, path: str) -> None:
        if self.stat(path)[0] != _FOLDER_MODE:
            raise Raised(OSError, errno.ENOENT)
        self._cwd = self._absolute(path)

    def ilistdir(self, path: str = "") -> list[tuple[str, int, int, int]]:
        if self._absolute(path) == "/":
            return [(name, _FOLDER_MODE, 0, 0) for name in self._volumes.roots]
        return [
            (unquote(entry.name), _FOLDER_MODE if entry.is_dir() else _FILE_MODE, 0, entry.stat().st_size)
            for entry in sorted(self.locate(path).iterdir())
        ]

    def listdir(self, path: str = "") -> list[str]:
        return [entry[0] for entry in self.ilistdir(path)]

    def stat(self, path: str) -> list[int]:
        if self._absolute(path) == "/" or self.locate(path).is_dir():
            return [_FOLDER_MODE, *[0] * 9]
        return [_FILE_MODE, 0, 0, 0, 0, 0, self.locate(path).stat().st_size, 0, 0, 0]

    def statvfs(self, path: str) -> list[int]:
        in_flash = self._in_flash(self.locate(path))
        total, free = (_FLASH_PAGES, _free_flash_pages(self._volumes)) if in_flash else (_SD_PAGES, _SD_PAGES)
        total, free = total // _BLOCK_PAGES, free // _BLOCK_PAGES
        return [*[_BLOCK_PAGES * _PAGE_BYTES] * 2, total, free, free, 0, 0, 0, 0, _MAX_NAME_BYTES + 2]

    def mkdir(self, path: str) -> None:
        self._folder_on_card(path).mkdir()

    def rmdir(self, path: str) -> None:
        self._folder_on_card(path).rmdir()

    def remove(self, path: str) -> None:
        place = self.locate(path)
        if self._in_flash(place) and not place.is_file():
            self._wire.send(b"[MaixPy]:SPIFFS Error Code %d\r\n" % _SPIFFS_NOT_FOUND)
        place.unlink()

    def rename(self, old: str, new: str) -> None:
        source, target = self.locate(old), self.locate(new)
        if self._in_flash(source) != self._in_flash(target) or source in self._volumes.roots.values():
            raise Raised(OSError, errno.EPERM)
        if target.is_file():
            target.unlink()
        source.rename(target)

    def open(self, path: str, mode: str, abandoned: list[int]) -> int:
        """`abandoned` are the handles of files that were dropped without being closed."""
        for handle in abandoned:
            self.close(handle)
        place = self.locate(path)
        creates = "w" in mode or "x" in mode
        if self._in_flash(place):
            open_count = sum(self._in_flash(Path(file.name)) for file in self._open.values())
            can_create = creates and _free_flash_pages(self._volumes) > 0
            if open_count >= _MAX_OPEN_FLASH_FILES or not (place.is_file() or can_create):
                raise Raised(OSError, errno.ENOENT)
        disk_mode = "w+b" if creates else "a+b" if "a" in mode else "r+b" if "+" in mode else "rb"
        handle = max(self._open, default=0) + 1
        self._open[handle] = place.open(disk_mode, buffering=0)  # type: ignore[assignment]
        return handle

    def close(self, handle: int) -> None:
        if handle in self._open:
            self._open.pop(handle).close()

    def read(self, handle: int, count: int) -> bytes:
        return self._file(handle).read(count)

    def readline(self, handle: int) -> bytes:
        return self._file(handle).readline()

    def seek(self, handle: int, offset: int, whence: int) -> int:
        return self._file(handle).seek(offset, whence)

    def write(self, handle: int, data: bytes) -> int:
        file = self._file(handle)
        place = Path(file.name)
        growth_pages = _pages(file.tell() + len(data)) - _pages(place.stat().st_size)
        if growth_pages > 0 and self._in_flash(place) and growth_pages > _free_flash_pages(self._volumes):
            raise Raised(OSError, errno.ENOSPC)
        return file.write(data)

    def _file(self, handle: int) -> BinaryIO:
        if handle not in self._open:
            raise Raised(OSError, errno.EBADF)
        return self._open[handle]

    def _absolute(self, path: str) -> str:
        return "/" + posixpath.normpath(posixpath.join(self._cwd, path)).lstrip("/")

    def _in_flash(self, place: Path) -> bool:
        return place.is_relative_to(self._volumes.flash)

    def _folder_on_card(self, path: str) -> Path:
        place = self.locate(path)
        if self._in_flash(place):
            raise Raised(NotImplementedError, "SPIFFS not support")
        return place
