"""The files that this tool keeps on a board, and what a board holds of them."""

import re
from functools import cache

import msgspec

from k210_host.bundle.settings import APP_NAME, SETTINGS_NAME, BoardSettings, Orientation, firmware_files
from k210_host.link.board_code import compact
from k210_host.link.boards import profiles
from k210_host.link.session import Session
from k210_host.link.transfer import FileFacts, file_facts, read_file

SETTINGS_PATH = f"/flash/{SETTINGS_NAME}"
APP_PATH = f"/flash/{APP_NAME}"
LEFT_BY_RUNS = ("/flash/k210_crowded.txt", "/flash/k210_runs.txt")
START_SCRIPTS = ("boot.py", "main.py")
COVER_SCRIPTS = ("cover.boot.py", "cover.main.py")
"""MaixPy copies these from a card over the start-up scripts in /flash."""


@cache
def board_scripts() -> dict[str, bytes]:
    """By name, as they are stored on a board."""
    return {name: compact(source.decode()).encode() for name, source in firmware_files().items()}


def flashed_settings(board: Session) -> BoardSettings | None:
    try:
        return msgspec.json.decode(read_file(board, SETTINGS_PATH) or b"", type=BoardSettings)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


def usual_orientation(board: Session) -> Orientation:
    """Of a board that we have not flashed. Sipeed's config.json names its kind more exactly than a USB id does."""
    named = re.search(
        rb'"type"\s*:\s*"(amigo|cube|m5stickv)', read_file(board, "/flash/config.json") or b"", re.IGNORECASE
    )
    return (profiles()[named[1].decode().lower()] if named else board.port.profile).orientation


def holds_script(board: Session, path: str, name: str) -> bool:
    return file_facts(board, path) == FileFacts.of(board_scripts()[name])


def stale_modules(board: Session) -> list[str]:
    """main.py is left out, since it is the user's own after `host flash --keep-main`."""
    return [name for name in board_scripts() if name != "main.py" and not holds_script(board, f"/flash/{name}", name)]


def start_scripts(board: Session) -> list[str]:
    """What MaixPy runs at power-up, in its order."""
    volume = "/sd" if board.has_sd else "/flash"
    return [path for name in START_SCRIPTS if (path := f"{volume}/{name}") in board.files]
