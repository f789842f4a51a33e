"""Numbered events, which wait in memory until each reader has acknowledged them."""

import struct

CAPACITY = 1024
# Time, class id, frame number, score in ten-thousandths, whether it went out, whether it was in view at the start.
_ROW = "<qHHHBB"
_ROW_BYTES = 16
_HEAD = "<12siiiiiq"
_HEAD_BYTES = 40

clerk = None  # type: object
"""The latest k210_clerk.Clerk. It outlives Ctrl-C here, where the host calls its `hand_over`."""


class Reader:
    """How far the host, or the controller, has got."""

    def __init__(self) -> None:
        self.first = 1
        """The number of the oldest event that waits for it."""
        self.lost = 0
        """How many it has missed because the queue was full."""


class Queue:
    """A ring, allocated once. When it is full the oldest event makes way, so an absent reader stalls no other."""

    def __init__(self, run: str, saved: bytes = b"") -> None:
        self.run = run
        self.last = 0
        self.epoch_ms = 0
        """How long the run had lasted before the latest restart."""
        self.carried = None  # type: list | None
        """After a restart that kept the run, the class of each counted item that was in view before it."""
        self.host, self.controller = host, controller = Reader(), Reader()
        self._ring = bytearray(CAPACITY * _ROW_BYTES)
        end = _HEAD_BYTES + len(self._ring)
        if len(saved) >= end:
            head = struct.unpack_from(_HEAD, saved)
            self.run = head[0].decode().rstrip()
            self.last, host.first, host.lost, controller.first, controller.lost, self.epoch_ms = head[1:]
            self._ring = bytearray(memoryview(saved)[_HEAD_BYTES:end])
            self.carried = [saved[at] | saved[at + 1] << 8 for at in range(end, len(saved) - 1, 2)]

    def add(self, now_ms: int, class_id: int, seq: int, score: float, out: bool, at_start: bool) -> None:
        self.last += 1
        at = self.last % CAPACITY * _ROW_BYTES
        struct.pack_into(_ROW, self._ring, at, now_ms, class_id, seq, int(min(score, 1) * 10000 + 0.5), out, at_start)
        for reader in (self.host, self.controller):
            if self.last - reader.first >= CAPACITY:
                reader.first += 1
                reader.lost += 1

    def row(self, number: int) -> tuple:
        return struct.unpack_from(_ROW, self._ring, number % CAPACITY * _ROW_BYTES)

    def acknowledge(self, reader: Reader, run: str, number: int) -> bool:
        """The reader has every event up to this one. Return whether that is news."""
        if run != self.run or not reader.first <= number <= self.last:
            return False
        reader.first, reader.lost = number + 1, 0
        return True

    def saved(self, now_ms: int, held: list) -> bytes:
        name, host, controller = ("%-12s" % self.run).encode(), self.host, self.controller
        head = struct.pack(_HEAD, name, self.last, host.first, host.lost, controller.first, controller.lost, now_ms)
        return head + bytes(self._ring) + struct.pack("<%dH" % len(held), *held)
