"""The folder in which a virtual board is kept."""

import errno
import hashlib
import os
import shutil
from pathlib import Path
from urllib.parse import unquote

import filelock
import msgspec
from serial import SerialException

from k210_host.base.errors import InputError
from k210_host.base.files import patiently, read_text, sha256_of, write_atomically
from k210_host.virtual.flash import factory_image

FORMAT_VERSION = 1
MARKER_FILE, FLASH_FILE, CARD_FILE = "board.json", "flash.bin", "sd.img"
# The stand-in keeps its own in another form, from which a real MaixPy would take a wrong clock.
_STAND_IN_SETTINGS = "freq.conf"


class Marker(msgspec.Struct, omit_defaults=True):
    format: int
    starts: int = 0
    copied: dict[str, str] = {}
    """The SHA-256 of each file of flash/ and sd/ as it last went into a real file system, by its path there."""

    def save(self, folder: Path) -> None:
        write_atomically(folder / MARKER_FILE, msgspec.json.encode(self))


class Volumes:
    """The files for /flash and /sd."""

    def __init__(self, folder: Path, has_sd_card: bool) -> None:
        self.roots = {name: folder / name for name in (["flash", "sd"] if has_sd_card else ["flash"])}
        self.flash = self.roots["flash"]
        for root in self.roots.values():
            root.mkdir(exist_ok=True)

    def format_flash(self) -> None:
        patiently(lambda: shutil.rmtree(self.flash))
        self.flash.mkdir()


def lock(folder: Path) -> filelock.BaseFileLock:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        held = filelock.FileLock(folder / "lock", thread_local=False)
        held.acquire(blocking=False)
    except filelock.Timeout as error:
        raise SerialException(errno.EBUSY, f"could not open port sim:{folder}: Device or resource busy") from error
    except OSError as error:
        raise InputError(f"cannot keep a virtual board in {folder}: {error.strerror}") from error
    return held


def prepare(folder: Path) -> Marker:
    marker, flash = folder / MARKER_FILE, folder / FLASH_FILE
    if not marker.exists():
        if flash.exists():
            raise InputError(f"{folder} holds a flash.bin but is not a virtual board; choose another folder")
        Marker(FORMAT_VERSION).save(folder)
    try:
        stored = msgspec.json.decode(read_text(marker), type=Marker)
    except msgspec.DecodeError as error:
        raise InputError(f"{marker} is not a virtual board's ({error}); choose another folder") from error
    if stored.format > FORMAT_VERSION:
        raise InputError(f"the virtual board in {folder} has format {stored.format}; upgrade k210-host to use it")
    if not flash.exists():
        write_atomically(flash, factory_image())
    return stored


def unique_id(folder: Path) -> bytes:
    """What `machine.unique_id()` gives. A real chip's is a SHA-256, so the first seven bytes tell the two apart."""
    return (b"VIRTUAL" + hashlib.sha256(os.fsencode(folder.resolve())).digest())[:32]


def changed_files(roots: dict[str, Path], copied: dict[str, str]) -> dict[str, Path | None]:
    """What has been edited in the volumes' folders since it was last copied. None is a file that has been deleted."""
    present = {
        f"/{volume}/{unquote(path.relative_to(root).as_posix())}": path
        for volume, root in roots.items()
        for path in sorted(root.rglob("*"))
        if path.is_file() and path.name != _STAND_IN_SETTINGS
    }
    deleted = [target for target in copied if target.split("/")[1] in roots and target not in present]
    edited = {target: path for target, path in present.items() if copied.get(target) != sha256_of(path)}
    return {**dict.fromkeys(deleted), **edited}
