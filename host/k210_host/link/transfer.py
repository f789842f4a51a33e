"""Moving bytes to and from a board's flash, files and model, through its REPL."""

import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from k210_host.base.errors import BoardError
from k210_host.base.flash_map import SECTOR_BYTES, Region, Span
from k210_host.bundle.settings import digest_of
from k210_host.link import repl
from k210_host.link.board_code import statements
from k210_host.link.port import BOOT_BAUD, LinkError
from k210_host.link.session import CALL_TRIES, LARGEST_PIECE_BYTES, RemoteError, Session, damaged_link

_SMALLEST_PIECE_BYTES = 256
_RANGES_A_CALL = 32
_ANSWER_TIMEOUT_S = 0.8
# SPIFFS may stop to erase blocks before it takes a write.
_SAVE_TIMEOUT_S = 40
# As many as the board's receive ring holds.
_SECTORS_AHEAD = 4
_SECTOR_TIMEOUT_S = 2


class FileFacts(NamedTuple):
    length: int
    digest: str

    @classmethod
    def of(cls, data: bytes) -> "FileFacts":
        return cls(len(data), digest_of(data))


def flash_digests(board: Session, spans: Sequence[Span]) -> list[str]:
    digests = []
    for at in range(0, len(spans), _RANGES_A_CALL):
        batch = spans[at : at + _RANGES_A_CALL]
        timeout_s = 5 + sum(span.length for span in batch) / 200_000
        digests += board.call("flash_digests", [tuple(span) for span in batch], timeout_s=timeout_s)
    return digests


def read_flash(board: Session, address: int, length: int) -> bytes:
    return _download(board, address, length, "get_flash")


def why_cannot_burn(board: Session) -> str | None:
    """What keeps the firmware's own driver from writing the flash, if anything does."""
    if board.port.baud == BOOT_BAUD:
        return "the link manages only 115,200 baud, at which the board's receive buffer is too small"
    path = min((path for path in board.files if path.startswith("/flash/")), default=None)
    with suppress(RemoteError):
        load_code(board, "repl/k210_burner.py")
        if path and board.call("find_writer", path):
            return None
    return f"the flash driver of {board.platform} {board.system['build']} is not laid out as expected"


def burn(board: Session, block: Region) -> None:
    """Only after `why_cannot_burn`. Nothing is checked on the way, so read the block back."""

    def stream() -> None:
        board.port.read_until(b"send", _ANSWER_TIMEOUT_S)
        for number, offset in enumerate(range(0, len(block.data), SECTOR_BYTES)):
            if number >= _SECTORS_AHEAD:
                board.port.read_until(b".", _SECTOR_TIMEOUT_S)
            board.port.write(block.data[offset : offset + SECTOR_BYTES])

    board.call_once("burn", *block.span, meanwhile=stream)


def file_facts(board: Session, path: str) -> FileFacts | None:
    facts = path in board.files and board.call("file_facts", path)
    return FileFacts(*facts) if facts else None


def read_file(board: Session, path: str) -> bytes | None:
    facts = file_facts(board, path)
    return _download(board, 0, facts.length, "get_file", path) if facts else None


def write_file(board: Session, path: str, data: bytes, scratch_path: str | None = None) -> None:
    """With a scratch path, a power cut never leaves half of the file. That takes twice as long."""
    _upload(board, data, new_length=len(data))
    board.files.add(path)
    if board.call("save_held", path, scratch_path, timeout_s=_SAVE_TIMEOUT_S) != list(FileFacts.of(data)):
        raise BoardError(f"{path} does not read back as it was written; `host doctor` shows whether the volume is full")


def remove_file(board: Session, path: str) -> None:
    board.call("remove_file", path, timeout_s=_SAVE_TIMEOUT_S)
    board.files.discard(path)


def load_code(board: Session, file_name: str) -> None:
    """Define a firmware file's functions at the REPL, without storing it on the board."""
    if file_name not in board.loaded:
        code = "".join(statements(file_name)).encode()
        _upload(board, code, new_length=len(code))
        board.call("run_held")
        board.loaded.add(file_name)


def open_model(board: Session) -> str:
    """Load the flashed model for `forward`, and return the board's settings as JSON."""
    load_code(board, "repl/k210_probe.py")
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


def _upload(board: Session, data: bytes, new_length: int | None = None) -> None:
    def send(offset: int, count: int) -> bool:
        piece = data[offset : offset + count]

        def when_ready() -> None:
            board.port.read_until(b"send", _ANSWER_TIMEOUT_S)
            board.port.write(piece)

        crc = board.call_once("put", offset, count, None if offset else new_length, meanwhile=when_ready)
        return bool(crc == zlib.crc32(piece))

    _in_pieces(board, len(data), send)


def _download(board: Session, start: int, length: int, function: str, *arguments: str) -> bytes:
    data = bytearray()

    def fetch(offset: int, count: int) -> bool:
        def take() -> None:
            board.port.read_until(b"here", _ANSWER_TIMEOUT_S)
            data.extend(board.port.read_exactly(count, _ANSWER_TIMEOUT_S))

        del data[offset:]
        crc = board.call_once(function, *arguments, start + offset, count, meanwhile=take)
        return len(data) == offset + count and crc == zlib.crc32(data[offset:])

    _in_pieces(board, length, fetch)
    return bytes(data)


def _in_pieces(board: Session, length: int, move: Callable[[int, int], bool]) -> None:
    """`move(offset, count)` tells whether a piece arrived whole. On a noisy link the pieces get smaller."""
    offset = failures = 0
    while True:
        size = board.piece_bytes
        count, arrived = min(size, length - offset), False
        with suppress(LinkError):
            arrived = move(offset, count)
        if arrived:
            offset, failures = offset + count, 0
            board.piece_bytes = min(LARGEST_PIECE_BYTES, size + size // 4)
            if offset == length:
                return
            continue
        failures += count <= _SMALLEST_PIECE_BYTES
        if failures == CALL_TRIES:
            raise damaged_link(board.port)
        board.piece_bytes = max(_SMALLEST_PIECE_BYTES, count // 4)
        repl.resynchronise(board.port)
