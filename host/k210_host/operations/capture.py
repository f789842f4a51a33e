"""Saves what a board's camera sees into a class folder."""

import re
from collections.abc import Callable
from datetime import datetime
from itertools import count
from pathlib import Path

from msgspec import Struct

from k210_host.base.errors import BoardError, InputError
from k210_host.link.discovery import choose_port
from k210_host.link.session import Source, attach
from k210_host.operations.camera import Camera
from k210_host.operations.flashing.installed import flashed_settings

# What any of Windows, macOS and Linux refuses or hides.
_UNFIT_FOLDER_NAME = re.compile(
    r'[\x00-\x1f<>:"/\\|?*]|^[. ]|[. ]$|^$|^(con|prn|aux|nul|com\d|lpt\d)(\.|$)|^.{200}', re.IGNORECASE
)


class Captured(Struct, kw_only=True):
    files: list[Path]
    source: Source
    folder: Path
    size_px: tuple[int, int] | None = None
    error: str | None = None
    """The board's fault, where it ended the job before all the pictures were taken."""


def capture(
    label: str,
    port: str | None = None,
    *,
    output: Path = Path("photos"),
    frames: int = 20,
    interval_s: float = 1.0,
    size_px: tuple[int, int] | None = None,
    centred: bool | None = None,
    camera: str | None = None,
    on_picture: Callable[[int, Path], None] = lambda count, path: None,
) -> Captured:
    """The pictures go into the folder `label` of `output`. The window defaults to the flashed model's."""
    folder = _class_folder(output, label)
    with attach(choose_port(port), camera, resume=True) as board:
        board.restart_unless_steady()
        result = Captured(files=[], source=board.source, folder=folder)
        burst = f"{'virtual' if board.source == 'virtual' else 'board'}-{datetime.now():%Y%m%d-%H%M%S}"
        try:
            board_camera = Camera(board, flashed_settings(board), size_px, centred)
            result.size_px, next_s = board_camera.window_px, 0.0
            for taken in range(1, frames + 1):
                board.port.sleep(max(0, next_s - board.port.now_s()))
                next_s = board.port.now_s() + interval_s
                board_camera.expose()
                path = next(path for number in count(1) if not (path := folder / f"{burst}_{number:04}.png").exists())
                board_camera.save(path)
                result.files.append(path)
                on_picture(taken, result.files[-1])
        except BoardError as error:
            result.error = str(error)
    return result


def _class_folder(root: Path, label: str) -> Path:
    """A label that differs only in case from a folder's name goes into that folder."""
    if _UNFIT_FOLDER_NAME.search(label):
        raise InputError(f"{label!r} cannot be a folder's name; leave out slashes, colons and outer dots or spaces")
    existing = root.iterdir() if root.is_dir() else ()
    folder = next((path for path in existing if path.name.casefold() == label.casefold()), root / label)
    if file := next((path for path in (root, folder) if path.is_file()), None):
        raise InputError(f"{file} is a file, so the pictures cannot go into it")
    return folder
