"""The pictures of a run, which are kept in a folder beside its log and named by frame number."""

import base64
import re
import secrets
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

from k210_firmware import k210_pictures
from k210_firmware.k210_telemetry import sealed
from k210_host.base.errors import InputError
from k210_host.base.files import remove_file, replacing
from k210_host.judging.scene import UNKNOWN, Scene
from k210_host.telemetry.parser import read_log
from k210_host.telemetry.records import Request

_PIECE = re.compile(
    rb"^(@I (\d{1,9}) ([JSE]) (\d{1,4}) (\d{1,4}) (\d{1,7}) (\d{1,7}) ([A-Za-z0-9+/=]++) [0-9a-f]{6})\r*\n",
    re.MULTILINE,
)
_FILE_NAME = re.compile(r"frame-(\d+)\.(?:png|jpg)")
_FOLDER_SUFFIX = ".pictures"
EXACT_SUFFIX = ".png"


def _pictures_in(folder: Path) -> dict[int, Path]:
    files = sorted(folder.iterdir()) if folder.is_dir() else []
    return {int(match[1]): file for file in files if (match := _FILE_NAME.fullmatch(file.name))}


def pictures_of(log: Path, request: Request | None) -> dict[int, Path]:
    """Of the run that began with `request`. Its tag finds the folder even after the log has been renamed."""
    if not (request and request.pictures.isalnum()):
        return {}
    own = _folder(log, request.pictures)
    others = log.parent.glob(f"*-{request.pictures}{_FOLDER_SUFFIX}")
    return _pictures_in(own if own.is_dir() else min(others, default=own))


def kept_folder(path: Path) -> Path | None:
    """The folder of pictures that `path` is, or that the log at `path` kept."""
    if not path.is_file():
        return path if path.suffix == _FOLDER_SUFFIX else None
    if pictures := _pictures_of_first_run(path):
        return pictures[0].parent
    raise InputError(f"{path} is neither a folder of photos nor the log of an `accept` that kept pictures")


def _folder(log: Path, tag: str) -> Path:
    return log.with_name(f"{log.stem}-{tag}{_FOLDER_SUFFIX}")


def is_recording(log: Path, request: Request) -> bool:
    return any(picture.suffix == EXACT_SUFFIX for picture in pictures_of(log, request).values())


class Album:
    """Takes the pictures out of a board's output.

    The log and the folder share a tag, so that no log, however it is copied, shows the pictures of another scene.
    `view` says what a virtual camera shows; it decides the tag, so that such a run repeats exactly.
    """

    def __init__(self, log: Path, scene: Scene, every_frame: bool, view: str | None = None) -> None:
        self.wanted = k210_pictures.ACCEPTED_FRAMES if scene.is_empty else k210_pictures.OTHER_THAN + scene.name
        """What to ask the board for."""
        if scene.name == UNKNOWN:
            self.wanted = k210_pictures.ACCEPTED_AND_SOME
        if every_frame:
            self.wanted = k210_pictures.EVERY_FRAME
        self._replaced = _pictures_of_first_run(log) if log.is_file() else []
        seed = secrets.token_hex() if view is None else view + self.wanted
        tags = (f"{zlib.crc32(ascii((seed, attempt)).encode()):08x}" for attempt in count())
        freed = {picture.parent for picture in self._replaced}
        self.tag = next(tag for tag in tags if _folder(log, tag) in freed or not _folder(log, tag).exists())
        self.folder = _folder(log, self.tag)
        self.saved: list[Path] = []
        self._number, self._data = -1, bytearray()

    def sifted(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """The same whole lines, less the intact pieces of pictures. A picture with a damaged piece is not kept."""
        for picture in self._replaced:
            remove_file(picture)
        with suppress(OSError, IndexError):
            self._replaced[0].parent.rmdir()
        for chunk in chunks:
            yield _PIECE.sub(self._take, chunk) if b"@I " in chunk else chunk

    def _take(self, piece: re.Match[bytes]) -> bytes:
        line, form = piece[1].decode(), piece[3].decode()
        if sealed(line[:-7]) != line:
            return piece[0]
        number, width, height, total, offset = map(int, piece.group(2, 4, 5, 6, 7))
        if offset == 0:
            self._number, self._data = number, bytearray()
        if (number, offset) == (self._number, len(self._data)):
            self._data += base64.b64decode(piece[8])
            if len(self._data) == total:
                self._save(form, width, height)
        return b""

    def _save(self, form: str, width: int, height: int) -> None:
        path = self.folder / f"frame-{self._number:04}{EXACT_SUFFIX if form == k210_pictures.EXACT else '.jpg'}"
        with replacing(path) as scratch:
            if form == k210_pictures.JPEG:
                scratch.write_bytes(self._data)
            else:
                _save_pixels(scratch, bytes(self._data), width, height)
        self.saved.append(path)


def _pictures_of_first_run(log: Path) -> list[Path]:
    with suppress(InputError):
        if type(first := next(read_log(log), None)) is Request:
            return list(_pictures_in(_folder(log, first.pictures)).values()) if first.pictures.isalnum() else []
    return []


def _save_pixels(path: Path, data: bytes, width: int, height: int) -> None:
    from PIL import Image

    from k210_host.vision.rgb565 import unpack

    if len(data) == width * height:
        picture = Image.frombytes("L", (width, height), data)
    else:
        picture = Image.fromarray(unpack(data, width, height).transpose(1, 2, 0))
    picture.save(path, quality=90, compress_level=1)
