"""Reading users' files, and writing ours so that a kill never leaves half of one."""

import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from k210_host.base.errors import InputError
from k210_host.base.limits import MAX_SETTINGS_BYTES

_HEAD_BYTES = 512
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "gb18030")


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
    import chardet

    guess = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS, no_match_encoding="utf-8")
    return guess["encoding"] or "utf-8"


def decode_text(data: bytes, name: object) -> str:
    try:
        return data.decode(text_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise InputError(f"{name}, line {line}: this is not UTF-8 or GBK text; save the file as UTF-8") from error


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def refuse_folder(path: Path, kind: str) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file for {kind}")


def refuse_overwrite(path: Path, force: bool) -> None:
    if path.exists() and not force:
        raise InputError(f"{path} already exists; choose another name, or pass --force to replace it")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path to write, which takes the place of `path` only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{secrets.token_hex(4)}.{path.name}")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    finally:
        scratch.unlink(missing_ok=True)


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
