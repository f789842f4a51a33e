"""Keeps the stock's state and its waiting events in flash. docs/internals/stock.md has the format and the wear."""

import binascii
import json
import struct

from k210_events import CAPACITY, ROW_BYTES, Event, Queue

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

VERSION = 1
_PREFIX, _SUFFIX = "k210_stock_", ".log"
# After a record's CRC: the version, its first event's number, and the lengths of its two parts.
_HEAD = "<HIHH"
_HEAD_BYTES = 14
_GROWTH_BYTES = 12 * 1024
_EARLIER_NAME = "k210_unsent.bin"
_EARLIER_SETTINGS_NAME = "k210_unsent.json"


class Journal:
    """Records are appended to a numbered file. All that still matters starts the next, when it has grown or at a start.

    A power cut in a write can leave SPIFFS with two headers for that file. Either reads well, but writing to it again
    can lose all of it, so a file from before a start is only ever read and removed.
    """

    def __init__(self, storage: "Any") -> None:
        self._storage = storage
        self.saved_to = 0
        """The number of the latest event in flash."""
        self._number = self._room_bytes = 0
        self._has_obsolete_files = False

    def load(self, queue: Queue, labels: list) -> dict:
        """Fill the queue, and return the rest of the state. That is empty where nothing was ever saved."""
        names = self._storage.names()
        for number in sorted(map(_number_of, names), reverse=True):
            self._number, state = max(self._number, number), None
            for first, rows, text in _records(memoryview(self._storage.read(_path(number), "rb") if number else b"")):
                queue.put_rows(first, rows)
                state = text
            if state:
                fields = json.loads(bytes(state).decode())
                queue.run, queue.last, queue.unknown, queue.labels = fields["queue"]
                self.saved_to = queue.last
                for reader, place in zip((queue.host, queue.controller), fields["readers"]):
                    reader.first, reader.lost, reader.skipped = place
                return fields
        return self._load_earlier(queue, labels) if _EARLIER_NAME in names else {}

    def save(self, queue: Queue, fields: dict, is_urgent: bool) -> bool:
        """Starting a file and removing one are slow, so they are left to saves that no event waits for, if possible."""
        fields["queue"] = (queue.run, queue.last, queue.unknown, queue.labels)
        fields["readers"] = [(one.first, one.lost, one.skipped) for one in (queue.host, queue.controller)]
        room_bytes, self._room_bytes = self._room_bytes, 0
        appends = room_bytes > (0 if is_urgent else _GROWTH_BYTES // 3)
        first = max(queue.oldest(), self.saved_to + 1 if appends else 0)
        rows, state = queue.rows(first), json.dumps(fields).encode()
        record = struct.pack(_HEAD, VERSION, first, len(rows) // ROW_BYTES, len(state)) + rows + state
        record = struct.pack("<I", binascii.crc32(record)) + record
        self._number += not appends
        if not self._storage.write(_path(self._number), record, "ab" if appends else "wb"):
            if appends:
                return self.save(queue, fields, is_urgent)
            self._storage.remove(_path(self._number))
            return False
        self.saved_to, self._room_bytes = queue.last, room_bytes - len(record) if appends else _GROWTH_BYTES
        if not appends:
            self._has_obsolete_files = True
        if self._has_obsolete_files and (room_bytes < 0 or not is_urgent):
            self._has_obsolete_files = False
            self.remove_older()
        return True

    def remove_older(self) -> None:
        """After a failed save that is every file, and the next start begins a new run."""
        for name in sorted(self._storage.names(), key=_number_of):
            if 0 < _number_of(name) < self._number or name in (_EARLIER_NAME, _EARLIER_SETTINGS_NAME):
                self._storage.remove("/flash/" + name)

    def _load_earlier(self, queue: Queue, labels: list) -> dict:
        """Release 0.2 saved its ring of 16-byte rows after a head of 40 bytes, and then the classes in view."""
        data, end = self._storage.read("/flash/" + _EARLIER_NAME, "rb"), 40 + 16 * CAPACITY
        if len(data) < end:
            return {}
        settings_json = self._storage.read("/flash/" + _EARLIER_SETTINGS_NAME)
        names = dict(enumerate(json.loads(settings_json)["labels"] if settings_json else labels))
        host, controller = queue.host, queue.controller
        head = struct.unpack_from("<12siiiiiq", data)
        queue.run = head[0].decode().rstrip()
        queue.last, host.first, host.lost, controller.first, controller.lost, now_ms = head[1:]
        self.saved_to = queue.last
        for number in range(queue.oldest(), queue.last + 1):
            ms, class_id, seq, score, out, at_start = struct.unpack_from("<qHHHBB", data, 40 + number % CAPACITY * 16)
            event = Event(ms, class_id, names.get(class_id, "class %d" % class_id), seq, score / 10000, out)
            event.at_start = event.may_repeat = at_start
            queue.put(number, event)
        held = struct.unpack_from("<%dH" % ((len(data) - end) // 2), data, end)
        return {"ms": now_ms, "in_view": [(names.get(class_id, ""), 0, False) for class_id in held]}


def _path(number: int) -> str:
    return "/flash/%s%d%s" % (_PREFIX, number, _SUFFIX)


def _number_of(name: str) -> int:
    """0 for any other file."""
    digits = name[len(_PREFIX) : -len(_SUFFIX)]
    return int(digits) if name == _PREFIX + digits + _SUFFIX and digits.isdigit() else 0


def _records(data: memoryview) -> "Any":
    """Each whole one, as (its first event's number, rows, state)."""
    at = 0
    while at + _HEAD_BYTES <= len(data):
        version, first, count, state_bytes = struct.unpack_from(_HEAD, data, at + 4)
        rows_at = at + _HEAD_BYTES
        state_at = rows_at + count * ROW_BYTES
        end = state_at + state_bytes
        if end > len(data) or binascii.crc32(data[at + 4 : end]) != struct.unpack_from("<I", data, at)[0]:
            return
        if version > VERSION:
            raise ValueError("the stock on this board was saved by a newer firmware")
        yield first, data[rows_at:state_at], data[state_at:end]
        at = end
