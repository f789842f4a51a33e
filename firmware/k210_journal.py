"""Keeps the stock's state and its waiting events in flash. docs/internals/stock.md has the format and the wear."""

import binascii
import json
import struct

from k210_events import CAPACITY, ROW_BYTES, Event, Queue

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

VERSION = 1
PATHS = ("/flash/k210_stock_a.log", "/flash/k210_stock_b.log")
# After a record's CRC: the version, its serial number, its first event's number, and the lengths of its two parts.
_HEAD = "<HIIHH"
_HEAD_BYTES = 18
_GROWTH_BYTES = 12 * 1024
_EARLIER_PATH = "/flash/k210_unsent.bin"
_EARLIER_SETTINGS_PATH = "/flash/k210_unsent.json"


class Journal:
    """Records are appended to one of two files. When it has grown, all that still matters starts the other anew.

    So a power cut can tear only the record that was being written, and nobody has been told of that yet.
    """

    def __init__(self, storage: "Any") -> None:
        self._storage = storage
        self._file = self._serial = self._saved_to = self._room_bytes = 0
        self._has_earlier_files = False

    def load(self, queue: Queue, labels: list) -> dict:
        """Fill the queue, and return the rest of the state. That is empty where nothing was ever saved."""
        state = b""
        for file, path in enumerate(PATHS):
            data = memoryview(self._storage.read(path, "rb"))
            records = list(_records(data))
            if records and records[-1][0] > self._serial:
                for _, first, rows, _, _ in records:
                    queue.put_rows(first, rows)
                self._file, (self._serial, _, _, text, end) = file, records[-1]
                state = bytes(text)
                # Nothing may follow a torn record.
                self._room_bytes = records[0][4] + _GROWTH_BYTES - end if end == len(data) else 0
        if not state:
            return self._load_earlier(queue, labels)
        fields = json.loads(state.decode())
        queue.run, queue.last, queue.unknown, queue.labels = fields["queue"]
        for reader, place in zip((queue.host, queue.controller), fields["readers"]):
            reader.first, reader.lost, reader.skipped = place
        self._saved_to = queue.last
        return fields

    def save(self, queue: Queue, fields: dict, is_urgent: bool) -> bool:
        """Starting a file anew is slow, so it is done early, by a save that no event waits for."""
        fields["queue"] = (queue.run, queue.last, queue.unknown, queue.labels)
        fields["readers"] = [(one.first, one.lost, one.skipped) for one in (queue.host, queue.controller)]
        appends = self._room_bytes > (0 if is_urgent else _GROWTH_BYTES // 3)
        first = max(queue.oldest(), self._saved_to + 1 if appends else 0)
        rows, state = queue.rows(first), json.dumps(fields).encode()
        self._serial += 1
        record = struct.pack(_HEAD, VERSION, self._serial, first, len(rows) // ROW_BYTES, len(state)) + rows + state
        record = struct.pack("<I", binascii.crc32(record)) + record
        file = self._file if appends else 1 - self._file
        if not self._storage.write(PATHS[file], record, "ab" if appends else "wb"):
            self._room_bytes = 0
            return False
        self._file, self._saved_to = file, queue.last
        self._room_bytes = self._room_bytes - len(record) if appends else _GROWTH_BYTES
        if self._has_earlier_files:
            self._has_earlier_files = False
            self._storage.remove(_EARLIER_PATH, _EARLIER_SETTINGS_PATH)
        return True

    def _load_earlier(self, queue: Queue, labels: list) -> dict:
        """Release 0.2 saved its ring of 16-byte rows after a head of 40 bytes, and then the classes in view."""
        data, end = self._storage.read(_EARLIER_PATH, "rb"), 40 + 16 * CAPACITY
        if len(data) < end:
            return {}
        self._has_earlier_files = True
        settings_json = self._storage.read(_EARLIER_SETTINGS_PATH)
        names = dict(enumerate(json.loads(settings_json)["labels"] if settings_json else labels))
        host, controller = queue.host, queue.controller
        head = struct.unpack_from("<12siiiiiq", data)
        queue.run = head[0].decode().rstrip()
        queue.last, host.first, host.lost, controller.first, controller.lost, now_ms = head[1:]
        for number in range(queue.oldest(), queue.last + 1):
            ms, class_id, seq, score, out, at_start = struct.unpack_from("<qHHHBB", data, 40 + number % CAPACITY * 16)
            event = Event(ms, class_id, names.get(class_id, "class %d" % class_id), seq, score / 10000, out)
            event.at_start = event.may_repeat = at_start
            queue.put(number, event)
        held = struct.unpack_from("<%dH" % ((len(data) - end) // 2), data, end)
        return {"ms": now_ms, "in_view": [(names.get(class_id, ""), 0, False, ()) for class_id in held]}


def _records(data: memoryview) -> "Any":
    """Each whole one, as (serial number, first event's number, rows, state, where it ends)."""
    at = 0
    while at + _HEAD_BYTES <= len(data):
        version, serial, first, count, state_bytes = struct.unpack_from(_HEAD, data, at + 4)
        rows_at = at + _HEAD_BYTES
        state_at = rows_at + count * ROW_BYTES
        end = state_at + state_bytes
        if end > len(data) or binascii.crc32(data[at + 4 : end]) != struct.unpack_from("<I", data, at)[0]:
            return
        if version > VERSION:
            raise ValueError("the stock on this board was saved by a newer firmware")
        yield serial, first, data[rows_at:state_at], data[state_at:end], end
        at = end
