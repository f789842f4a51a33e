"""The text of each serial record. docs/internals/telemetry.md describes them."""

import binascii
import json

VERSION = 3
SEQUENCE_MODULUS = 10000
TENSOR_PIECE_BYTES = 1536

_CHECKSUM_MASK = 0xFFFFFF
_DIGITS = "0123456789abcdefghijklmnopqrstuvwxyz"


def checksum(data: bytes) -> int:
    return binascii.crc32(data) & _CHECKSUM_MASK


def sealed(text: str) -> str:
    return text + " %06x" % checksum(text.encode())


def quoted(label: str) -> str:
    """A label as MaixPy prints it inside a list. MicroPython's repr is ASCII already; Python's is made so."""
    return repr(label).encode("ascii", "backslashreplace").decode()


def status(decision: str, state: str, votes: int, is_sample: bool = True) -> str:
    return decision + (state if is_sample else state.lower()) + _DIGITS[votes]


def _ascii_json(fields: dict) -> str:
    """Terminals re-encode anything but ASCII, which would break the checksum."""
    text = json.dumps(fields)
    if len(text.encode()) == len(text):
        return text
    pieces = []
    for char in text:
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
        self._labels = labels
        self._quoted = [""] * len(labels)
        self._has_dots = any("." in label for label in labels)
        pairs = ", ".join(["(%s, %.7g)"] * min(5, len(labels)))
        head = "V3_FORWARD n=" + str(len(labels)) + " elapsed_ms=%d top5=[" + pairs + "]\n@%d "
        self._logits_format = head + "%.4f %s"
        self._probabilities_format = head + "%s %s"
        self._items_format = self._probabilities_format.replace("%.7g", "%.4f")

    def frame(
        self,
        seq: int,
        elapsed_ms: int,
        values: tuple,
        ids: list,
        lse: "float | None",
        status: str,
        items: "list | None" = None,
    ) -> str:
        """Both lines of a frame. `lse` is None where the values are probabilities already.

        Each of a finder's `items` is (class id or -1, score, x, y, w, h). Its probabilities get only four decimals,
        since printing bounds its frame rate.
        """
        for class_id, score, x, y, w, h in items or ():
            status += " %d,%d,%d,%d,%d,%d" % (class_id, int(score * 1000 + 0.5) if 0 <= score < 2 else 0, x, y, w, h)
        known = self._quoted
        fields = [elapsed_ms]  # type: list
        add = fields.append
        for class_id in ids:
            add(known[class_id] or self._quote(class_id))
            add(values[class_id])
        fields += (seq % SEQUENCE_MODULUS, "-" if lse is None else lse, status)
        form = self._probabilities_format if lse is None else self._logits_format
        text = (form if items is None else self._items_format) % tuple(fields)
        # A whole number lacks its dot, and one that is not finite is garbled. Both are rare, so this is tried first.
        if self._has_dots or "/./" in text or text.count(".") != len(ids) + (lse is not None):
            for at in range(2, 2 * len(ids) + 1, 2):
                fields[at] = _float_text(fields[at])
            form = form.replace("%.7g", "%s")
            if lse is not None and lse - lse != 0:
                form, fields[-2] = form.replace("%.4f", "%s"), _float_text(lse)
            text = form % tuple(fields)
        return sealed(text)

    def _quote(self, class_id: int) -> str:
        self._quoted[class_id] = quoted(self._labels[class_id])
        return self._quoted[class_id]


def _float_text(value: float) -> str:
    """As Python prints a float: 5.0, where %g gives 5, and nan, where MaixPy gives //./////."""
    if value - value != 0:
        return "inf" if value > 0 else "-inf" if value < 0 else "nan"
    text = "%.7g" % value
    return text + ".0" if text.lstrip("-").isdigit() else text


def detector_frame(seq: int, elapsed_ms: int, boxes: list, status: str) -> str:
    """Each box is (class id, score, x, y, w, h)."""
    listed = "".join([" %d,%.5f,%d,%d,%d,%d" % box for box in boxes])
    return sealed("@B %d %d %s%s" % (seq % SEQUENCE_MODULUS, elapsed_ms, status, listed))


def start(facts: dict, settings_json: str) -> tuple:
    """The record in pieces, since with a thousand labels the heap has no room for a joined copy.

    The settings go out as they were written: 32-bit floats would change their digits.
    """
    head = '@S %s, "v": %d, "settings": ' % (_ascii_json(facts)[:-1], VERSION)
    crc = 0
    for piece in (head, settings_json, "}"):
        crc = binascii.crc32(piece.encode(), crc)
    return head, settings_json, "} %06x" % (crc & _CHECKSUM_MASK)


def stock_in(event: dict) -> str:
    return sealed("@E " + _ascii_json(event))


def queue_status(facts: dict) -> str:
    return sealed("@Q " + json.dumps(facts))


def fault(kind: str, text: str) -> str:
    return sealed("@X " + _ascii_json({"kind": kind, "text": text}))


def tensor_line(seq: int, offset: int, total: int, piece: bytes) -> str:
    return sealed("@T %d %d %d %s" % (seq % SEQUENCE_MODULUS, offset, total, _base64(piece)))


def preview(width: int, height: int, rgb565: bytes) -> str:
    return sealed("@P %d %d %s" % (width, height, _base64(rgb565)))
