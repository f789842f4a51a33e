"""Reports can be made again, so they replace their own kind freely. A slip must not let one replace a log."""

from pathlib import Path

from k210_host.errors import InputError

_HEAD_BYTES = 512


def refuse_other_kind(path: Path, marker: bytes, kind: str) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file for {kind}")
    if path.is_file():
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
        if head and marker not in head:
            raise InputError(f"{path} exists and is not {kind}; choose another name")
