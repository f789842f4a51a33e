"""Ranges of flash to be written, and the MaixPy images that people download as .bin or .kfpkg."""

import io
import re
import zipfile
import zlib
from pathlib import Path

import msgspec
import webencodings

from k210_host.base.errors import InputError
from k210_host.base.files import read_bytes
from k210_host.base.flash_map import (
    FIRMWARE_WRAPPING_BYTES,
    Region,
    wrap_firmware,
)
from k210_host.base.limits import MAX_FIRMWARE_BYTES, MAX_SETTINGS_BYTES
from k210_host.kmodel.versions import identify

_LISTING = "flash-list.json"
_NOT_MAIXPY = "is not a MaixPy image; --firmware takes the .bin or .kfpkg that Sipeed publishes"


def read_firmware(path: Path) -> list[Region]:
    data = read_bytes(path, MAX_FIRMWARE_BYTES)
    if not data.startswith(b"PK") and path.suffix.lower() != ".kfpkg":
        # A program has no signature, so only its name can keep another file from being written over MaixPy.
        if path.suffix.lower() != ".bin":
            raise InputError(f"{path} {_NOT_MAIXPY}")
        return [Region(0, _as_firmware(data, str(path)), path.name)]
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as package:
            return _read_package(package)
    except (InputError, zipfile.BadZipFile, zlib.error, ValueError, RuntimeError, EOFError, OSError) as error:
        raise InputError(f"{path} is not a usable kfpkg: {error}") from error


class _Entry(msgspec.Struct, rename="camel"):
    address: int | str
    bin: str
    sha256_prefix: bool = False
    swap: bool = False


class _Listing(msgspec.Struct):
    files: list[_Entry]


def _read_package(package: zipfile.ZipFile) -> list[Region]:
    text = webencodings.decode(_member(package, _LISTING, MAX_SETTINGS_BYTES), "utf-8", errors="strict")[0]
    # Addresses are often bare hex, which is not JSON.
    text = re.sub(r'("address"\s*:\s*)(0[xX][0-9a-fA-F]+)', r'\1"\2"', text)
    regions: list[Region] = []
    room = MAX_FIRMWARE_BYTES
    try:
        entries = msgspec.json.decode(text, type=_Listing).files
    except msgspec.DecodeError as error:
        raise InputError(f"{_LISTING}: {error}") from error
    for entry in entries:
        data = _member(package, entry.bin, room)
        room -= len(data)
        address = int(str(entry.address), 0)
        if entry.swap or address < 0 or not data:
            raise InputError(f"{entry.bin} is empty, byte-swapped or at a negative address")
        wrapped = _as_firmware(data, entry.bin) if entry.sha256_prefix or address == 0 else data
        regions.append(Region(address, wrapped, entry.bin))
    if not regions:
        raise InputError(f"{_LISTING} lists no file")
    return regions


def _member(package: zipfile.ZipFile, name: str, limit_bytes: int) -> bytes:
    """Members are read into memory and never extracted, so a name cannot reach the disk."""
    if name not in package.namelist():
        raise InputError(f"it has no {name}")
    member = package.getinfo(name)
    if member.file_size > limit_bytes or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError(f"{name} is not plainly zipped, or takes it over the limit of {MAX_FIRMWARE_BYTES:,} bytes")
    with package.open(member) as file:
        return file.read(member.file_size + 1)


def _as_firmware(data: bytes, name: str) -> bytes:
    if not data or identify(data) or data.startswith((b"\x7fELF", b"<", b"7z", b"Rar!")):
        raise InputError(f"{name} {_NOT_MAIXPY}")
    is_wrapped = int.from_bytes(data[1:5], "little") + FIRMWARE_WRAPPING_BYTES == len(data)
    return data if is_wrapped else wrap_firmware(data)
