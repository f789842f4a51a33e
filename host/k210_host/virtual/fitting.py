"""Setting up a virtual board with the user's own firmware, models and files, with no flashing."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from k210_host.base.errors import InputError
from k210_host.base.files import read_bytes, write_atomically
from k210_host.base.flash_map import (
    FILE_SYSTEM_START,
    FIRMWARE_WRAPPING_BYTES,
    FLASH_BYTES,
    Region,
    check_layout,
    wrap_firmware,
)
from k210_host.base.kfpkg import read_kfpkg
from k210_host.base.limits import MAX_FIRMWARE_BYTES
from k210_host.virtual.board import require_emulator
from k210_host.virtual.flash import Flash, is_machine_code
from k210_host.virtual.folder import FLASH_FILE, lock, prepare

USUAL_MODEL_ADDRESS = 0x300000
"""Where Sipeed's own scripts look for a model."""
_OTHER_FILES = (b"\x7fELF", b"PK", b"7z", b"Rar!", b"\x1f\x8b")


def firmware_regions(path: Path) -> list[Region]:
    """Any K210 program will do, not only MaixPy."""
    if path.suffix.lower() == ".kfpkg":
        regions = _package_regions(path)
    else:
        program = read_bytes(path, MAX_FIRMWARE_BYTES)
        is_wrapped = int.from_bytes(program[1:5], "little") + FIRMWARE_WRAPPING_BYTES == len(program)
        is_program = program and not program.startswith(_OTHER_FILES)
        regions = [Region(0, program if is_wrapped else wrap_firmware(program), path.name)] if is_program else []
    if not any(region.address == 0 and is_machine_code(region.data) for region in regions):
        raise InputError(f"{path} holds no K210 program; --firmware takes a .bin, or a .kfpkg with one at address 0")
    return regions


def model_regions(word: str) -> list[Region]:
    """`word` is a kfpkg, or any other file with perhaps `@ADDRESS` after it."""
    name, at, place = word.rpartition("@")
    if not at or Path(word).exists():
        name, place = word, ""
    path = Path(name)
    if path.suffix.lower() == ".kfpkg":
        if place:
            raise InputError(f"{path} gives its own addresses; leave out @{place}")
        return _package_regions(path)
    try:
        address = int(place, 0) if place else USUAL_MODEL_ADDRESS
    except ValueError:
        address = -1
    if address < 0:
        raise InputError(f"{place!r} is not an address in flash; write it as in {name}@{USUAL_MODEL_ADDRESS:#x}")
    return [Region(address, read_bytes(path, MAX_FIRMWARE_BYTES), path.name)]


def _package_regions(path: Path) -> list[Region]:
    return [
        Region(entry.address, wrap_firmware(entry.data) if entry.is_firmware else entry.data, entry.name)
        for entry in read_kfpkg(path)
    ]


def files_under(volume: str, paths: Sequence[Path]) -> dict[str, Path]:
    """Each file by its path in the board's folder. A folder's contents go to the top of the volume."""
    files: dict[str, Path] = {}
    for path in paths:
        for file in sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]:
            name = file.relative_to(path).as_posix() if path.is_dir() else file.name
            if files.setdefault(f"{volume}/{name}", file) != file:
                raise InputError(f"{files[f'{volume}/{name}']} and {file} would both be /{volume}/{name}")
    return files


def fit(folder: Path, flash_bytes: int, regions: Sequence[Region], contents: Mapping[str, bytes]) -> None:
    # A vendor's package may bring a whole file system.
    check_layout([region for region in regions if region.span != (FILE_SYSTEM_START, FLASH_BYTES - FILE_SYSTEM_START)])
    if beyond := [region for region in regions if region.span.end > flash_bytes]:
        raise InputError(f"{beyond[0]} does not fit a flash of {flash_bytes >> 20} MiB")
    if any(region.address == 0 for region in regions):
        require_emulator()
    with ExitStack() as held:
        held.callback(lock(folder).release)
        prepare(folder)
        with closing(Flash(folder / FLASH_FILE, flash_bytes)) as flash:
            for region in regions:
                flash.write(region.address, region.data)
        for name, data in contents.items():
            write_atomically(folder / name.replace("%", "%25"), data)
