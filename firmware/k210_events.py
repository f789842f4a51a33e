"""Numbered events, which wait until each reader has acknowledged them."""

import struct

CAPACITY = 1024
_ROW = "<qhHHHB4BB"
ROW_BYTES = 22
_OUT, _AT_START, _MAY_REPEAT = 1, 2, 4
_BYTE = 255


class Event:
    def __init__(self, ms: int, class_id: int, label: str, seq: int, score: float, out: bool) -> None:
        self.ms = ms
        self.class_id = class_id
        self.label = label
        """Empty for an unknown item. It is kept, since a later bundle may give its class id to another food."""
        self.seq = seq
        self.score = score
        self.out = out
        self.at_start = False
        self.may_repeat = False
        """It was in view at a start before which the board remembers nothing."""
        self.box = ()  # type: tuple
        self.replaces = 0
        """The number of the event in which this same item was unknown."""


class Reader:
    """How far the host, or the controller, has got."""

    def __init__(self) -> None:
        self.first = 1
        """The number of the oldest event that waits for it."""
        self.lost = 0
        """How many it has missed because the queue was full."""
        self.skipped = 0
        """How many unknown items came before `first`. A controller is not told of them, so its numbers are less."""


class Queue:
    """A ring, allocated once. When it is full the oldest event makes way, so an absent reader stalls no other."""

    def __init__(self, run: str) -> None:
        self.run = run
        self.last = self.unknown = 0
        self.labels = [""]
        """Every label that an event has had."""
        self.host, self.controller = Reader(), Reader()
        self._ring = bytearray(CAPACITY * ROW_BYTES)

    def add(self, event: Event) -> None:
        self.last += 1
        self.unknown += not event.label
        for reader in (self.host, self.controller):
            if self.last - reader.first >= CAPACITY:
                reader.first += 1
                reader.lost += 1
        self.put(self.last, event)
        self._skip_unknown()

    def put(self, number: int, event: Event) -> None:
        if event.label not in self.labels:
            self.labels.append(event.label)
        flags = _OUT * event.out + _AT_START * event.at_start + _MAY_REPEAT * event.may_repeat
        x, y, w, h = [min(max(side >> 1, 0), _BYTE) for side in event.box or (0, 0, 0, 0)]
        back = number - event.replaces if event.replaces and number - event.replaces <= _BYTE else 0
        label, score = self.labels.index(event.label), int(min(event.score, 1) * 10000 + 0.5)
        fields = (event.ms, event.class_id, label, event.seq, score, flags, x, y, w, h, back)
        struct.pack_into(_ROW, self._ring, number % CAPACITY * ROW_BYTES, *fields)

    def event(self, number: int) -> Event:
        row = struct.unpack_from(_ROW, self._ring, number % CAPACITY * ROW_BYTES)
        ms, class_id, label, seq, score, flags, x, y, w, h, back = row
        event = Event(ms, class_id, self.labels[label], seq, score / 10000, bool(flags & _OUT))
        event.at_start, event.may_repeat = bool(flags & _AT_START), bool(flags & _MAY_REPEAT)
        event.box = (2 * x, 2 * y, 2 * w, 2 * h) if w else ()
        event.replaces = back and number - back
        return event

    def acknowledge(self, reader: Reader, number: int) -> bool:
        """The reader has every event up to this one. Return whether that is news."""
        if not reader.first <= number <= self.last:
            return False
        reader.first, reader.lost = number + 1, 0
        self._skip_unknown()
        return True

    def ignore_controller(self) -> None:
        """Where none is wired, nothing waits for it."""
        self.controller.first, self.controller.lost, self.controller.skipped = self.last + 1, 0, self.unknown

    def _skip_unknown(self) -> None:
        reader = self.controller
        while reader.first <= self.last and not self.event(reader.first).label:
            reader.first += 1
            reader.skipped += 1

    def oldest(self) -> int:
        """The number of the oldest event that waits for anybody."""
        return min(self.host.first, self.controller.first)

    def rows(self, first: int) -> bytes:
        """The events from this number on, packed."""
        start, length = first % CAPACITY * ROW_BYTES, (self.last + 1 - first) * ROW_BYTES
        ring = memoryview(self._ring)
        return bytes(ring[start : start + length]) + bytes(ring[: max(0, start + length - len(ring))])

    def put_rows(self, first: int, rows: memoryview) -> None:
        start = first % CAPACITY * ROW_BYTES
        room = min(len(rows), len(self._ring) - start)
        self._ring[start : start + room] = rows[:room]
        self._ring[: len(rows) - room] = rows[room:]
