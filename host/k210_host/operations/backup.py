"""Dated folders on the PC that hold what a flash replaced."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Annotated

import msgspec

from k210_host.base.errors import InputError
from k210_host.base.files import read_bytes, read_text, write_atomically
from k210_host.base.flash_map import Region
from k210_host.base.limits import MAX_FIRMWARE_BYTES
from k210_host.base.text import printable, split_options

BACKUPS_FOLDER = Path("k210-backups")
FORMAT_VERSION = 1
_INDEX_NAME = "backup.json"


class Item(msgspec.Struct):
    place: Annotated[int, msgspec.Meta(ge=0)] | str
    """An address in flash, or a file's path on the board."""
    file: str
    sha256: str


class Index(msgspec.Struct):
    format: int
    port: str
    saved: Annotated[datetime, msgspec.Meta(tz=False)]
    after_interruption: bool
    """What an interrupted flash left behind is saved too, in case it is something else, but is seldom wanted back."""
    items: list[Item]


class Backup:
    """The folder is made when the first thing is saved."""

    def __init__(self, port_name: str, root: Path = BACKUPS_FOLDER) -> None:
        self.folder: Path | None = None
        self.index = Index(FORMAT_VERSION, _board_name(port_name), datetime.now(), False, [])
        self._root = root

    def save(self, regions: Sequence[Region], files: Mapping[str, bytes], after_interruption: bool) -> None:
        if not regions and not files:
            return
        if self.folder is None:
            self.folder = self._new_folder()
            self.index.after_interruption = after_interruption
        named: list[tuple[int | str, str, bytes]] = [
            (region.address, f"{region.address:#08x}{Path(region.name).suffix}", region.data) for region in regions
        ]
        for place, name, data in [*named, *((path, _plain(path), data) for path, data in files.items())]:
            # A second try finds its own half-done work in the same place; the first copy is the one to keep.
            if all(item.place != place for item in self.index.items):
                write_atomically(self.folder / name, data)
                self.index.items.append(Item(place, name, hashlib.sha256(data).hexdigest()))
        write_atomically(self.folder / _INDEX_NAME, msgspec.json.format(msgspec.json.encode(self.index)))

    def _new_folder(self) -> Path:
        stem = f"{self.index.saved:%Y-%m-%d_%H-%M-%S}_{_plain(self.index.port)[-30:]}"
        for attempt in count(1):
            folder = self._root / (stem if attempt == 1 else f"{stem}_{attempt}")
            try:
                folder.mkdir(parents=True)
            except FileExistsError:
                continue
            break
        return folder


def latest_backup(port_name: str, root: Path = BACKUPS_FOLDER) -> Path:
    indexes = {path.parent: _read_index(path.parent) for path in root.glob(f"*/{_INDEX_NAME}")}
    folders = [folder for folder, index in indexes.items() if index.port == _board_name(port_name)]
    if not folders:
        others = f"; name one of: {', '.join(sorted(map(str, indexes)))}" if indexes else ""
        raise InputError(f"{root} holds no backup made on {port_name}{others}")
    return max(folders, key=lambda folder: (not indexes[folder].after_interruption, indexes[folder].saved))


def read_backup(folder: Path) -> tuple[list[Region], dict[str, bytes]]:
    regions, files = [], {}
    for item in _read_index(folder).items:
        path = folder / _plain(item.file)
        data = read_bytes(path, MAX_FIRMWARE_BYTES)
        if hashlib.sha256(data).hexdigest() != item.sha256:
            raise InputError(f"{path} has changed since it was saved")
        if isinstance(item.place, int):
            regions.append(Region(item.place, data, item.file))
        else:
            files[item.place] = data
    return regions, files


def _read_index(folder: Path) -> Index:
    try:
        index = msgspec.json.decode(read_text(folder / _INDEX_NAME), type=Index)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{folder / _INDEX_NAME}: {error}") from error
    if index.format != FORMAT_VERSION:
        raise InputError(f"{folder} has format {index.format}, and this k210-host reads format {FORMAT_VERSION}")
    return index


def _board_name(port_name: str) -> str:
    return printable(split_options(port_name)[0].casefold())


def _plain(name: str) -> str:
    return re.sub(r"[^\w.-]+", "_", name).strip("_.")
