"""Reports can be made again, so they replace their own kind freely. A slip must not let one replace a log."""

from pathlib import Path

from k210_host.errors import InputError
from k210_host.files import refuse_folder

_HEAD_BYTES = 512


def refuse_other_kind(path: Path, marker: bytes, kind: str) -> None:
    refuse_folder(path, kind)
    if path.is_file():
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
        if head and marker not in head:
            raise InputError(f"{path} exists and is not {kind}; choose another name")
