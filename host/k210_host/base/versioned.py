"""JSON files that carry a format version."""

from pathlib import Path
from typing import TypeVar

import msgspec

from k210_host.base.errors import InputError
from k210_host.base.files import read_text, write_atomically
from k210_host.base.limits import MAX_ANNOTATION_BYTES

Content = TypeVar("Content")


class _Versioned(msgspec.Struct):
    format: int


def read_versioned(path: Path, kind: type[Content], newest: int) -> Content:
    text = read_text(path, MAX_ANNOTATION_BYTES)
    try:
        version = msgspec.json.decode(text, type=_Versioned).format
        if version > newest:
            raise InputError(f"{path} has format {version}, which is newer than this k210-host reads; update k210-host")
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path} is damaged, or is another program's file: {error}") from error


def write_json(path: Path, content: object) -> None:
    write_atomically(path, msgspec.json.format(msgspec.json.encode(content)) + b"\n")
