"""The fingerprint of a range of flash or of a file, the same on the board and on the host."""

import binascii
import hashlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    Reader = Callable[[int, int], bytes]

CHUNK_BYTES = 16384


def digest(read: "Reader", start: int, length: int) -> str:
    """Chain SHA-256 over `read(offset, count)`, one call a chunk: MaixPy's hardware hash is unproven in parts."""
    chain = b""
    end = start + length
    for offset in range(start, end, CHUNK_BYTES):
        chunk_hash = hashlib.sha256(read(offset, min(CHUNK_BYTES, end - offset))).digest()
        chain = hashlib.sha256(chain + chunk_hash).digest()
    return binascii.hexlify(chain).decode()
