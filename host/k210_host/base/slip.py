"""SLIP framing, as the K210's boot ROM and flash stub use it."""

END = b"\xc0"
_ESCAPE = b"\xdb"
_ESCAPED_END = b"\xdb\xdc"
_ESCAPED_ESCAPE = b"\xdb\xdd"


def encode(payload: bytes) -> bytes:
    return END + payload.replace(_ESCAPE, _ESCAPED_ESCAPE).replace(END, _ESCAPED_END) + END


def unescape(body: bytes) -> bytes:
    """The payload of the bytes between two delimiters."""
    return body.replace(_ESCAPED_END, END).replace(_ESCAPED_ESCAPE, _ESCAPE)
