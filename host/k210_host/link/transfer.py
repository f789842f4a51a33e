"""Moving bytes to and from a board's flash, files and model, through its REPL."""

import base64
from collections.abc import Sequence
from typing import NamedTuple

from k210_host.base.flash_map import Span
from k210_host.bundle.settings import digest_of
from k210_host.link.port import LinkError
from k210_host.link.session import Session

# As base64 and with its call around it, this fits the board's receive ring.
_UPLOAD_BYTES = 1440
_DOWNLOAD_BYTES = 8192
_RANGES_A_CALL = 32


class FileFacts(NamedTuple):
    length: int
    digest: str


def flash_digests(board: Session, spans: Sequence[Span]) -> list[str]:
    digests = []
    for at in range(0, len(spans), _RANGES_A_CALL):
        batch = spans[at : at + _RANGES_A_CALL]
        timeout_s = 5 + sum(span.length for span in batch) / 200_000
        digests += board.call("flash_digests", [tuple(span) for span in batch], timeout_s=timeout_s)
    return digests


def read_flash(board: Session, address: int, length: int) -> bytes:
    return _download(board, address, length, "read_flash")


def file_facts(board: Session, path: str) -> FileFacts | None:
    facts = board.call("file_facts", path)
    return FileFacts(*facts) if facts else None


def read_file(board: Session, path: str) -> bytes | None:
    facts = file_facts(board, path)
    return _download(board, 0, facts.length, "read_file", path) if facts else None


def write_file(board: Session, path: str, data: bytes) -> None:
    expected = FileFacts(len(data), digest_of(data))
    board.call("hold", len(data))
    _upload(board, data)
    scratch = f"{path.rpartition('/')[0]}/k210_incoming.tmp"
    # SPIFFS may stop to erase blocks before it takes a write.
    if board.call("save_held", path, scratch, expected.digest, timeout_s=20) != list(expected):
        raise LinkError(f"{path} does not read back as it was written")


def open_model(board: Session) -> str:
    """Load the flashed model for `forward`, and return the board's settings as JSON."""
    return str(board.call("open_model", timeout_s=20))


def forward(board: Session, pixels: bytes) -> bytes:
    """The model's raw float32 output for a picture of its own size: RGB565, high byte first, or a byte of grey."""
    room = board.call("hold_picture")
    if room != len(pixels):
        raise ValueError(f"the board's picture takes {room} bytes, not {len(pixels)}")
    _upload(board, pixels)
    return download_held(board, board.call("forward_picture", timeout_s=20))


def download_held(board: Session, length: int) -> bytes:
    return _download(board, 0, length, "get")


def _upload(board: Session, data: bytes) -> None:
    for offset in range(0, len(data), _UPLOAD_BYTES):
        board.call("put", offset, base64.b64encode(data[offset : offset + _UPLOAD_BYTES]).decode())


def _download(board: Session, start: int, length: int, function: str, *arguments: str) -> bytes:
    end = start + length
    return b"".join(
        base64.b64decode(board.call(function, *arguments, offset, min(_DOWNLOAD_BYTES, end - offset)))
        for offset in range(start, end, _DOWNLOAD_BYTES)
    )
