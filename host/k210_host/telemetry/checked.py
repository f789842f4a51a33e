"""The one-line records, each of which starts with `@` and a letter and ends in a checksum."""

import base64
import math
import re
from collections.abc import Sequence

import msgspec

from k210_firmware.k210_rule import NOT_FINITE
from k210_firmware.k210_telemetry import VERSION
from k210_host.base.errors import InputError
from k210_host.telemetry.grammar import STATUS
from k210_host.telemetry.records import (
    Box,
    Fault,
    Frame,
    Preview,
    QueueStatus,
    Record,
    Request,
    Start,
    StockIn,
    TensorPiece,
)

CHECKED_KINDS = "BRSEXTPQ"

_DETECTOR_FRAME = re.compile(rf"([0-9]{{1,4}}) (-?[0-9]{{1,10}}) {STATUS}(?: (.+))?")
_decode_boxes = msgspec.json.Decoder(tuple[Box, ...]).decode


class _Versioned(msgspec.Struct):
    v: int


def read_checked(text: str, labels: Sequence[str]) -> Record | None:
    """The record in a text whose checksum was right and has been removed, or None if it makes no sense."""
    body = text[3:]
    try:
        match text[1]:
            case "B":
                return _detector_frame(body, labels)
            case "S":
                return _start(body)
            case "R":
                return msgspec.json.decode(body, type=Request)
            case "E":
                return msgspec.json.decode(body, type=StockIn)
            case "Q":
                return msgspec.json.decode(body, type=QueueStatus)
            case "X":
                return msgspec.json.decode(body, type=Fault)
            case "T":
                sequence, offset, total, data = body.split(" ")
                return TensorPiece(int(sequence), int(offset), int(total), base64.b64decode(data, validate=True))
            case _:
                return _preview(body)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return None


def read_items(listed: str, labels: Sequence[str]) -> tuple[Box, ...]:
    numbers = (map(int, item.split(",")) for item in listed.split())
    return tuple(Box(at, score / 1000, x, y, w, h, _label(at, labels)) for at, score, x, y, w, h in numbers)


def _label(class_id: int, labels: Sequence[str]) -> str:
    return "" if class_id < 0 else labels[class_id] if class_id < len(labels) else f"class {class_id}"


def _start(body: str) -> Start:
    version = msgspec.json.decode(body, type=_Versioned).v
    if version > VERSION:
        raise InputError(f"the telemetry is format {version}, and this k210-host reads {VERSION}; upgrade it")
    return msgspec.json.decode(body, type=Start)


def _preview(body: str) -> Preview | None:
    width, height, data = body.split(" ")
    preview = Preview(int(width), int(height), base64.b64decode(data, validate=True))
    return preview if preview.width > 0 and 0 < len(preview.rgb565) == 2 * preview.width * preview.height else None


def _detector_frame(body: str, labels: Sequence[str]) -> Frame | None:
    match = _DETECTOR_FRAME.fullmatch(body)
    if not match:
        return None
    sequence, elapsed_ms, decision, state, votes, listed = match.groups()
    if listed and ("nan" in listed or "inf" in listed):
        decision, listed = NOT_FINITE, ""
    boxes = _decode_boxes(f"[[{listed.replace(' ', '],[')}]]") if listed else ()
    top_label, top_score = None, -math.inf
    for box in boxes:
        if box.class_id < 0:
            return None
        box.label = _label(box.class_id, labels)
        if box.score > top_score:
            top_label, top_score = box.label, box.score
    return Frame(int(elapsed_ms), top_label, decision, 0, "", int(sequence), state, int(votes, 36), None, boxes)
