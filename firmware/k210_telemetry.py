"""The text of each serial record. docs/telemetry.md describes them."""

import binascii
import json

VERSION = 1
SEQUENCE_MODULUS = 10000
TENSOR_PIECE_BYTES = 1536

_DIGITS = "0123456789abcdefghijklmnopqrstuvwxyz"
_ESCAPES = {"\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t"}


def checksum(data: bytes) -> int:
    return binascii.crc32(data) & 0xFFFFFF


def sealed(text: str) -> str:
    return "%s %06x" % (text, checksum(text.encode()))


def quoted(label: str) -> str:
    """A label as MaixPy prints it inside a list."""
    quote = '"' if "'" in label and '"' not in label else "'"
    pieces = [quote]
    for char in label:
        code = ord(char)
        if char == quote:
            pieces.append("\\" + char)
        elif char in _ESCAPES:
            pieces.append(_ESCAPES[char])
        elif 32 <= code < 127:
            pieces.append(char)
        else:
            pieces.append(("\\x%02x" if code < 0x100 else "\\u%04x" if code < 0x10000 else "\\U%08x") % code)
    return "".join(pieces) + quote


def status(decision: str, state: str, votes: int) -> str:
    return decision + state + _DIGITS[votes]


def _ascii_json(fields: dict) -> str:
    """Terminals re-encode anything but ASCII, which would break the checksum."""
    pieces = []
    for char in json.dumps(fields):
        code = ord(char)
        if code < 127:
            pieces.append(char)
        elif code < 0x10000:
            pieces.append("\\u%04x" % code)
        else:
            pieces.append("\\u%04x\\u%04x" % (0xD7C0 + (code >> 10), 0xDC00 + (code & 0x3FF)))
    return "".join(pieces)


def _base64(data: bytes) -> str:
    return binascii.b2a_base64(data).decode().rstrip()


class ClassifierLines:
    def __init__(self, labels: list) -> None:
        self._quoted = [quoted(label) for label in labels]

    def frame(self, seq: int, elapsed_ms: int, values: tuple, ids: list, lse: "float | None", status: str) -> str:
        """Both lines of a frame. `lse` is None where the values are probabilities already."""
        pairs = []
        for class_id in ids:
            number = "%.7g" % values[class_id]
            if "." not in number and "e" not in number and "n" not in number:
                number += ".0"
            pairs.append("(%s, %s)" % (self._quoted[class_id], number))
        return sealed(
            "V3_FORWARD n=%d elapsed_ms=%d top5=[%s]\n@%d %s %s"
            % (
                len(values),
                elapsed_ms,
                ", ".join(pairs),
                seq % SEQUENCE_MODULUS,
                "-" if lse is None else "%.4f" % lse,
                status,
            )
        )


def detector_frame(seq: int, elapsed_ms: int, boxes: list, status: str) -> str:
    """Each box is (class id, score, x, y, w, h)."""
    listed = "".join([" %d,%.5f,%d,%d,%d,%d" % box for box in boxes])
    return sealed("@B %d %d %s%s" % (seq % SEQUENCE_MODULUS, elapsed_ms, status, listed))


def start(facts: dict, settings_json: str) -> str:
    """The settings go out as they were written, since 32-bit floats would change their digits."""
    return sealed('@S %s, "v": %d, "settings": %s}' % (_ascii_json(facts)[:-1], VERSION, settings_json))


def stock_in(event: dict) -> str:
    return sealed("@E " + _ascii_json(event))


def fault(kind: str, text: str) -> str:
    return sealed("@X " + _ascii_json({"kind": kind, "text": text}))


def tensor_piece(seq: int, tensor: bytes, offset: int) -> str:
    piece = tensor[offset : offset + TENSOR_PIECE_BYTES]
    return sealed("@T %d %d %d %s" % (seq % SEQUENCE_MODULUS, offset, len(tensor), _base64(piece)))


def preview(width: int, height: int, rgb565: bytes) -> str:
    return sealed("@P %d %d %s" % (width, height, _base64(rgb565)))
