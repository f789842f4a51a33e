"""The fingerprint of a range of flash or of a file, the same on the board and on the host."""

import binascii
import hashlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    Reader = Callable[[int, int], bytes]

CHUNK_BYTES = 16384


def sha256(data: bytes) -> bytes:
    """Before MaixPy 0.5.1-130, only `calculate_hard` tells the chip's hash unit the right length."""
    engine = hashlib.sha256()
    return engine.calculate_hard(data) if hasattr(engine, "calculate_hard") else hashlib.sha256(data).digest()


def digest(read: "Reader", start: int, length: int) -> str:
    """Chain SHA-256 over `read(offset, count)`, one call a chunk: MaixPy's hardware hash is unproven in parts."""
    chain = b""
    end = start + length
    for offset in range(start, end, CHUNK_BYTES):
        chain = sha256(chain + sha256(read(offset, min(CHUNK_BYTES, end - offset))))
    return binascii.hexlify(chain).decode()
