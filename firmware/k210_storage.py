"""What the firmware keeps in /flash, and the names of the board and of a run. An ordinary start writes nothing."""

import binascii
import os

import machine
import uctypes
from utime import ticks_us

from k210_digest import sha256

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SETTINGS_PATH = "/flash/k210_settings.json"
GLYPHS_PATH = "/flash/k210_glyphs.bin"
APP_PATH = "/flash/app.py"
_CROWDED_PATH = "/flash/k210_crowded.txt"
_KPU_MEMORY = 0x40600000


def read(path: str, mode: str = "r") -> "Any":
    """A file's contents, which are empty where there is no such file."""
    try:
        with open(path, mode) as file:
            return file.read()
    except OSError:
        return b"" if "b" in mode else ""


def write(path: str, data: bytes, mode: str = "wb") -> bool:
    """A full file system must not stop recognition."""
    try:
        with open(path, mode) as file:
            file.write(data)
    except OSError:
        return False
    return True


def names() -> list:
    return os.listdir("/flash")


def remove(path: str) -> None:
    """What a power cut has left of a file may refuse to go, which does no harm."""
    try:
        os.remove(path)
    except OSError:
        pass


def _short_hash(data: bytes) -> str:
    return binascii.hexlify(sha256(data)[:6]).decode()


def board_id() -> str:
    return binascii.hexlify(machine.unique_id()[-6:]).decode()


def is_virtual() -> bool:
    return machine.unique_id()[:7] == b"VIRTUAL"


def new_run_id(settings_json: str, noise: bytes = b"") -> str:
    """The board has no clock to tell runs apart, but the KPU's memory is random at power-up, and never cleared."""
    facts = "%s %d %d" % (board_id(), ticks_us(), len(settings_json))
    return _short_hash(facts.encode() + uctypes.bytes_at(_KPU_MEMORY, 4096) + noise)


def was_crowded(settings_json: str) -> bool:
    """Whether run_yolo2 has overflowed under these very settings."""
    return read(_CROWDED_PATH) == _short_hash(settings_json.encode())


def mark_crowded(settings_json: str) -> bool:
    return write(_CROWDED_PATH, _short_hash(settings_json.encode()).encode())
