"""Dated folders on the PC that hold what a flash replaced."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import msgspec

from k210_host.base.errors import InputError
from k210_host.base.files import data_folder, read_bytes, write_atomically
from k210_host.base.flash_map import Region
from k210_host.base.limits import MAX_FIRMWARE_BYTES
from k210_host.base.text import printable, split_options
from k210_host.base.versioned import read_versioned, write_json
from k210_host.operations.flashing.installed import START_SCRIPTS

BACKUPS_FOLDER = Path("k210-backups")
FORMAT_VERSION = 1
_INDEX_NAME = "backup.json"

Origin = Literal["found", "edited", "flashed"]
"""Found: it was there before we came. Edited: somebody put it in the place of a file of ours. Flashed: it is part of
a bundle that we flashed, and that the demo or the self-test displaced."""


class Saved(NamedTuple):
    place: int | str
    """An address in flash, or a file's path on the board."""
    data: bytes
    origin: Origin = "found"
    suffix: str = ""

    @classmethod
    def of(cls, region: Region, origin: Origin = "found") -> "Saved":
        return cls(region.address, region.data, origin, Path(region.name).suffix)

    @property
    def is_welcome(self) -> bool:
        """Whether it is the main.py that MaixPy or CanMV writes where it finds none."""
        return str(self.place).endswith("/main.py") and bool(re.search(rb'"Welcome to (MaixPy|CanMV)"', self.data))


class Item(msgspec.Struct):
    place: Annotated[int, msgspec.Meta(ge=0, le=MAX_FIRMWARE_BYTES)] | str
    file: str
    sha256: str
    origin: Origin = "found"


class Index(msgspec.Struct, kw_only=True):
    format: int = FORMAT_VERSION
    port: str
    saved: Annotated[datetime, msgspec.Meta(tz=False)]
    after_interruption: bool = False
    """Set by the first release, for what an interrupted flash left behind."""
    board: str = ""
    """The board's id, which the first release did not record."""
    by_restore: bool = False
    follows: list[str] = []
    """The names of the backups that earlier flashes made of the board, since it was last restored."""
    items: list[Item]


class Backup:
    """The folder is made when the first thing is saved."""

    def __init__(self, port_name: str, root: Path = BACKUPS_FOLDER, by_restore: bool = False) -> None:
        self.folder: Path | None = None
        self.root = root
        self.index = Index(port=_port_key(port_name), saved=datetime.now(), by_restore=by_restore, items=[])

    @property
    def places(self) -> list[str]:
        return [item.place if isinstance(item.place, str) else f"flash at {item.place:#x}" for item in self.index.items]

    def save(self, board_id: str, things: Sequence[Saved]) -> None:
        if not things:
            return
        self.folder = self.folder or self._new_folder()
        self.index.board = self.index.board or board_id
        for place, data, origin, suffix in things:
            name = f"{place:#08x}{suffix}" if isinstance(place, int) else _plain(place)
            # A second try finds its own half-done work in the same place; the first copy is the one to keep.
            if all(item.place != place for item in self.index.items):
                write_atomically(self.folder / name, data)
                self.index.items.append(Item(place, name, hashlib.sha256(data).hexdigest(), origin))
        write_json(self.folder / _INDEX_NAME, self.index)

    def _new_folder(self) -> Path:
        stem = f"{self.index.saved:%Y-%m-%d_%H-%M-%S}_{_plain(self.index.port)[-30:]}"
        for attempt in count(1):
            folder = self.root / (stem if attempt == 1 else f"{stem}_{attempt}")
            if find_backup(folder.name, []):
                continue
            try:
                folder.mkdir(parents=True)
            except FileExistsError:
                continue
            except OSError as error:
                raise InputError(f"cannot save a backup in {self.root}: {error.strerror}") from error
            break
        # The next flash, or the restore, may be run from another folder.
        with suppress(OSError, InputError):
            write_atomically(_pointer(folder.name), str(folder.resolve()).encode(errors="surrogateescape"))
        return folder


def find_backup(name: str, roots: Iterable[Path]) -> Path | None:
    """The name comes from a board, so it is never taken for a path."""
    name = _plain(name)
    folders = [root / name for root in roots]
    with suppress(OSError):
        folders.append(Path(_pointer(name).read_bytes().decode(errors="surrogateescape")))
    return next((folder for folder in folders if (folder / _INDEX_NAME).is_file()), None)


def backups_by_port(port_name: str, board_id: str, root: Path) -> list[str]:
    """The names of the backups of a board that has no list of its own, oldest first.

    Those of the first release do not say which belong together. They count back to one with a start-up script.
    """
    indexes = {}
    for path in root.glob(f"*/{_INDEX_NAME}"):
        with suppress(InputError):
            indexes[path.parent.name] = _read_index(path.parent)
    names: list[str] = []
    for name, index in sorted(indexes.items(), key=lambda pair: pair[1].saved, reverse=True):
        if board_id and index.board == board_id and not index.by_restore:
            return [*index.follows, name, *names]
        if not index.board and index.port == _port_key(port_name):
            names.insert(0, name)
            if not index.after_interruption and any(str(item.place).endswith(START_SCRIPTS) for item in index.items):
                break
    return names


def read_backup(folder: Path) -> list[Saved]:
    things = []
    for item in _read_index(folder).items:
        path = folder / _plain(item.file)
        data = read_bytes(path, MAX_FIRMWARE_BYTES)
        if hashlib.sha256(data).hexdigest() != item.sha256:
            raise InputError(f"{path} has changed since it was saved")
        things.append(Saved(item.place, data, item.origin, path.suffix))
    return things


def _read_index(folder: Path) -> Index:
    return read_versioned(folder / _INDEX_NAME, Index, FORMAT_VERSION)


def _pointer(name: str) -> Path:
    return data_folder() / "backup-places" / name


def _port_key(port_name: str) -> str:
    return printable(split_options(port_name)[0].casefold())


def _plain(name: str) -> str:
    return re.sub(r"[^\w.-]+", "_", name).strip("_.")
