"""kfpkg files: a zip whose flash-list.json gives each member an address in flash."""

import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
import webencodings

from k210_host.base.errors import InputError
from k210_host.base.files import read_bytes, replacing
from k210_host.base.limits import MAX_FIRMWARE_BYTES, MAX_SETTINGS_BYTES

LISTING = "flash-list.json"
ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, ValueError, RuntimeError, EOFError, OSError)
# zipfile unpacks all that it reads of these at once, and a few bytes can hold a great deal.
_BYTES_AT_A_TIME = {zipfile.ZIP_BZIP2: 32, zipfile.ZIP_LZMA: 1024}


class Entry(NamedTuple):
    address: int
    data: bytes
    name: str
    is_firmware: bool = False
    """A program, which kflash wraps for the boot ROM as it writes it."""


class _Listed(msgspec.Struct, rename="camel"):
    address: int | str
    bin: str
    sha256_prefix: bool = False
    swap: bool = False


class _Listing(msgspec.Struct):
    files: list[_Listed]


def read_kfpkg(path: Path) -> list[Entry]:
    return parse_kfpkg(read_bytes(path, MAX_FIRMWARE_BYTES), str(path))


def parse_kfpkg(data: bytes, name: str) -> list[Entry]:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as package:
            return _entries(package)
    except (InputError, *ZIP_FAULTS) as error:
        raise InputError(f"{name} is not a usable kfpkg: {error}") from error


def write_kfpkg(path: Path, entries: Sequence[Entry]) -> None:
    """The same entries always give the same bytes."""
    listed = [{"address": one.address, "bin": one.name, "sha256Prefix": one.is_firmware} for one in entries]
    # kflash finds the addresses with a pattern that needs each on a line of its own.
    listing = msgspec.json.format(msgspec.json.encode({"version": "0.1.0", "files": listed}))
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as package:
        for name, data in [(LISTING, listing), *((one.name, one.data) for one in entries)]:
            package.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)


def _entries(package: zipfile.ZipFile) -> list[Entry]:
    text = webencodings.decode(read_member(package, LISTING, MAX_SETTINGS_BYTES), "utf-8", errors="strict")[0]
    # Addresses are often bare hex, which is not JSON.
    text = re.sub(r'("address"\s*:\s*)(0[xX][0-9a-fA-F]+)', r'\1"\2"', text)
    try:
        listing = msgspec.json.decode(text, type=_Listing)
    except msgspec.DecodeError as error:
        raise InputError(f"{LISTING}: {error}") from error
    entries, room = [], MAX_FIRMWARE_BYTES
    for listed in listing.files:
        data = read_member(package, listed.bin, room)
        room -= len(data)
        address = int(str(listed.address), 0)
        if listed.swap or address < 0 or not data:
            raise InputError(f"{listed.bin} is empty, byte-swapped or at a negative address")
        entries.append(Entry(address, data, listed.bin, listed.sha256_prefix))
    if not entries:
        raise InputError(f"{LISTING} lists no file")
    return entries


def read_member(package: zipfile.ZipFile, name: str, limit_bytes: int) -> bytes:
    """Members are read into memory and never extracted, so a name cannot reach the disk."""
    if name not in package.namelist():
        raise InputError(f"it has no {name}")
    member = package.getinfo(name)
    if member.file_size > limit_bytes:
        raise InputError(f"{name} unpacks to {member.file_size:,} bytes, over the limit of {limit_bytes:,}")
    with package.open(member) as file:
        step = _BYTES_AT_A_TIME.get(member.compress_type, member.file_size + 1)
        file.MIN_READ_SIZE = step  # type: ignore[attr-defined]
        return b"".join(iter(partial(file.read, step), b""))
