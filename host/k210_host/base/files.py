"""Reading users' files, and writing ours so that a kill never leaves half of one."""

import glob
import hashlib
import os
import re
import secrets
import tempfile
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import platformdirs

from k210_host.base.errors import InputError
from k210_host.base.limits import MAX_SETTINGS_BYTES

_HEAD_BYTES = 512
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "gb18030")
_ACCENT_OR_SIGN_IN_A_WORD = re.compile("[A-Za-z0-9][\xa1-\xf6\xf8-\u021b]|[\xa1-\xf6\xf8-\u021b][A-Za-z0-9]")
# Windows' "access denied", "sharing violation" and "lock violation".
_HELD_BY_ANOTHER = (5, 32, 33)
PATIENCE_S = 10.0

Result = TypeVar("Result")


def read_bytes(path: Path, limit_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            # A pipe reports no size, so the read is bounded as well.
            data = b"" if size > limit_bytes else file.read(size or limit_bytes + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if max(size, len(data)) > limit_bytes:
        raise InputError(f"{path} is over the limit of {limit_bytes:,} bytes for this kind of file")
    return data


def read_text(path: Path, limit_bytes: int = MAX_SETTINGS_BYTES) -> str:
    return decode_text(read_bytes(path, limit_bytes), path)


def text_encoding(data: bytes) -> str:
    """UTF-8, UTF-16 with its byte-order mark, or GBK, which Chinese Windows and Excel save."""
    if data.isascii() and b"\0" not in data:
        return "utf-8"
    import chardet

    guess = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS, no_match_encoding="utf-8")
    encoding = guess["encoding"] or "utf-8"
    return "gb18030" if encoding == "utf-8" and _is_chinese_in_disguise(data) else encoding


def _is_chinese_in_disguise(data: bytes) -> bool:
    """Many Chinese characters in GBK are also valid UTF-8: 虾 (shrimp) reads as a Greek letter."""
    try:
        text, _ = data.decode(), data.decode("gb2312")
    except UnicodeDecodeError:
        return False
    if not (letters := {letter for letter in set(text) if not letter.isascii()}):
        return False
    scripts = {unicodedata.name(letter, "?").split()[0] for letter in letters}
    is_an_alphabet = len(letters) > 2 and len(scripts) == 1
    return max(letters) < "\u0800" and not is_an_alphabet and not _ACCENT_OR_SIGN_IN_A_WORD.search(text)


def decode_text(data: bytes, name: object) -> str:
    try:
        return data.decode(text_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise InputError(f"{name}, line {line}: this is not UTF-8 or GBK text; save the file as UTF-8") from error


def paths_matching(pattern: str | Path) -> list[Path]:
    """What a name with `*` or `?` stands for, in order. Nothing for any other name, or for one that a file has."""
    text = os.path.expanduser(pattern)  # noqa: PTH111
    if not {"*", "?"} & set(text) or os.path.exists(text):  # noqa: PTH110
        return []
    # Brackets are ordinary letters in Windows' patterns, and common in its folder names.
    return [Path(name) for name in sorted(glob.glob(text.replace("[", "[[]"), recursive=True))]  # noqa: PTH207


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def refuse_folder(path: Path, kind: str) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file for {kind}")


def refuse_overwrite(path: Path, force: bool) -> None:
    if path.exists() and not force and not is_device(path):
        raise InputError(f"{path} already exists; choose another name, or pass --force to replace it")


def is_device(path: Path) -> bool:
    """Such as NUL, /dev/null or a pipe, which are written to and never replaced."""
    return path.is_char_device() or path.is_fifo()


def patiently(action: Callable[[], Result]) -> Result:
    """Windows will not rename or delete a file that another program has open, as antivirus and OneDrive briefly do."""
    import tenacity

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda error: getattr(error, "winerror", None) in _HELD_BY_ANOTHER),
        stop=tenacity.stop_after_delay(PATIENCE_S),
        wait=tenacity.wait_exponential(multiplier=0.01, max=0.5),
        reraise=True,
    )(action)


def move_file(source: Path, target: Path) -> None:
    patiently(partial(source.replace, target))


def remove_file(path: Path) -> None:
    """One that is not there is no fault."""
    patiently(partial(path.unlink, missing_ok=True))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path to write, which takes the place of `path` only once it is whole."""
    refuse_folder(path, "what is to be written")
    to_device = is_device(path)
    folder = Path(tempfile.gettempdir()) if to_device else path.parent
    folder.mkdir(parents=True, exist_ok=True)
    scratch = folder / f".{secrets.token_hex(4)}.{path.name}"
    try:
        yield scratch
        if to_device:
            path.write_bytes(scratch.read_bytes())
        else:
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            move_file(scratch, path)
    except OSError as error:
        is_held = getattr(error, "winerror", None) in _HELD_BY_ANOTHER
        advice = "; close the program that has it open" if is_held else ""
        raise InputError(f"cannot write {path}: {error.strerror}{advice}") from error
    finally:
        with suppress(OSError):
            scratch.unlink()


def write_atomically(path: Path, data: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(data)


def data_folder() -> Path:
    return Path(os.environ.get("K210_HOME") or platformdirs.user_data_dir("k210-host", appauthor=False))


def cache_folder() -> Path:
    return platformdirs.user_cache_path("k210-host", appauthor=False)


def refuse_other_kind(path: Path, marker: bytes, kind: str) -> None:
    refuse_folder(path, kind)
    if path.is_file():
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
        if head and marker not in head:
            raise InputError(f"{path} exists and is not {kind}; choose another name")
