"""The pictures of a run, which are kept in a folder beside its log and named by frame number."""

import re
import secrets
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

from k210_firmware import k210_pictures
from k210_host.base.errors import InputError
from k210_host.base.files import remove_file, replacing
from k210_host.judging.scene import UNKNOWN, Scene
from k210_host.telemetry.parser import read_log
from k210_host.telemetry.pictures import CameraPicture, without_pictures
from k210_host.telemetry.records import Request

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


def shows_an_item(pictures: Collection[Path]) -> bool | None:
    """In any of a scene's pictures. None where they cannot say."""
    if not pictures:
        return None
    from k210_host.judging.item_in_view import is_empty_view
    from k210_host.vision.images import open_rgb

    verdicts = set()
    for picture in pictures:
        with suppress(InputError):
            verdicts.add(is_empty_view(open_rgb(picture)))
        if False in verdicts:
            return True
    return False if True in verdicts else None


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

    def sifted(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """The same whole lines, less the intact pieces of pictures. A picture with a damaged piece is not kept."""
        for picture in self._replaced:
            remove_file(picture)
        with suppress(OSError, IndexError):
            self._replaced[0].parent.rmdir()
        yield from without_pictures(chunks, self._save)

    def _save(self, picture: CameraPicture) -> None:
        is_exact = picture.form == k210_pictures.EXACT
        path = self.folder / f"frame-{picture.frame:04}{EXACT_SUFFIX if is_exact else '.jpg'}"
        with replacing(path) as scratch:
            if is_exact:
                picture.image().save(scratch, compress_level=1)
            else:
                scratch.write_bytes(picture.jpeg())
        self.saved.append(path)


def _pictures_of_first_run(log: Path) -> list[Path]:
    with suppress(InputError):
        if type(first := next(read_log(log), None)) is Request:
            return list(_pictures_in(_folder(log, first.pictures)).values()) if first.pictures.isalnum() else []
    return []
