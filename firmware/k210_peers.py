"""Sees that every event reaches the host and the controller. docs/internals/stock.md has the protocol."""

import k210_telemetry
from k210_events import Reader
from k210_telemetry import sealed
from k210_tracks import IN, OUT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from k210_inventory import Inventory

HEARTBEAT_MS = 1000
RESEND_MS = 300
# A peer that has said nothing for this long is taken to be away, and gets fewer lines: each costs the frame rate.
AWAY_MS = 5000
LIVE_VIEW_MS = TEACHING_MS = 3000
_SENT_AT_ONCE = 16
_RESENT_AT_ONCE = 4
_LONGEST_COMMAND = 64
_LABEL_CHARS = 24
_LONG_AGO = -(1 << 29)


def _words(line: bytes) -> list:
    """Of a line whose checksum is right, and none otherwise."""
    line = line.strip()
    if len(line) > 7 and line[-7:].lower() == (" %06x" % k210_telemetry.checksum(line[:-7])).encode():
        try:
            return line[:-7].decode().split(" ")
        except UnicodeError:
            pass
    return [""]


class Peer:
    """Its UART, its place in the queue, and when it was last spoken to."""

    def __init__(self, inventory: "Inventory", uart: "Any", reader: Reader) -> None:
        self._inventory, self._queue, self._uart, self._reader = inventory, inventory.queue, uart, reader
        self._text = b""
        self._heard_ms = self._sent_ms = self._status_ms = _LONG_AGO

    def is_owed(self) -> bool:
        """Whether it is there, and lacks an event."""
        return self._reader.first <= self._queue.last and self._inventory.now_ms - self._heard_ms < AWAY_MS

    def has_taken(self, number: int) -> bool:
        """Whether it is there, and has every event up to this one."""
        return self._reader.first > number and self._inventory.now_ms - self._heard_ms < AWAY_MS

    def listen(self) -> None:
        waiting = self._uart and self._uart.any()
        if waiting:
            lines = (self._text + (self._uart.read(waiting) or b"")).split(b"\n")
            self._text = lines.pop()[-_LONGEST_COMMAND:]
            for line in lines:
                if self._obey(_words(line)):
                    self._heard_ms = self._inventory.now_ms

    def _obey(self, words: list) -> bool:
        verb, inventory = words[0], self._inventory
        if verb == "ACK" and len(words) == 3 and words[2].isdigit():
            number = int(words[2]) + self._reader.skipped
            if words[1] == self._queue.run and self._queue.acknowledge(self._reader, number):
                self._acknowledged()
            return True
        if verb in ("PAUSE", "RESUME"):
            inventory.paused = verb == "PAUSE"
        elif verb in ("IN", "OUT"):
            inventory.direction = verb.lower()
        elif verb != "STATUS":
            return False
        self._status_ms = _LONG_AGO
        return True

    def _acknowledged(self) -> None:
        raise NotImplementedError


class Host(Peer):
    def __init__(self, inventory: "Inventory", uart: "Any") -> None:
        Peer.__init__(self, inventory, uart, inventory.queue.host)
        self.event_pictures_until_ms = self.live_view_until_ms = self.teaching_until_ms = _LONG_AGO
        self._sent_to = 0

    def forget(self) -> None:
        """The last run's host may have gone, and left the link at a rate at which a picture takes seconds."""
        self._heard_ms = self.event_pictures_until_ms = self.live_view_until_ms = _LONG_AGO

    def serve(self) -> None:
        now_ms, first = self._inventory.now_ms, self._reader.first
        if self.is_owed() and (self._sent_to < first or now_ms - self._sent_ms >= RESEND_MS):
            count = _SENT_AT_ONCE if self._sent_to < first else _RESENT_AT_ONCE
            self._sent_ms, self._sent_to = now_ms, min(first + count - 1, self._queue.last)
            for number in range(first, self._sent_to + 1):
                self._send_event(number)
        if now_ms - self._heard_ms < AWAY_MS and now_ms - self._status_ms >= HEARTBEAT_MS:
            self.send_status()

    def send_new(self, number: int) -> None:
        """At once, even to a host that is away or behind: a terminal may be logging."""
        if self._reader.first == number or self._sent_to == number - 1:
            self._sent_ms, self._sent_to = self._inventory.now_ms, number
        self._send_event(number)

    def send_status(self) -> None:
        inventory, queue = self._inventory, self._queue
        self._status_ms = inventory.now_ms
        facts = {"board": inventory.board_id, "run": queue.run, "first": queue.host.first, "last": queue.last}
        for key, value in (
            ("ms", inventory.now_ms),
            ("lost", queue.host.lost),
            ("for_controller", queue.last + 1 - queue.controller.first - queue.unknown + queue.controller.skipped),
            ("paused", inventory.paused),
            ("direction", inventory.direction == OUT and OUT),
            ("held", inventory.counter.held()),
            ("settled", inventory.counter.settled),
        ):
            if value:
                facts[key] = value
        inventory.say(k210_telemetry.queue_status(facts))

    def _send_event(self, number: int) -> None:
        event = self._queue.event(number)
        fields = self._inventory.described(number, event)
        for key, value in (("box", event.box), ("replaces", event.replaces)):
            if value:
                fields[key] = value
        self._inventory.say(k210_telemetry.stock_in(fields))

    def _obey(self, words: list) -> bool:
        verb, inventory = words[0], self._inventory
        if verb == "PICTURES":
            self.event_pictures_until_ms = inventory.now_ms + AWAY_MS
        elif verb == "VIEW":
            self.live_view_until_ms = inventory.now_ms + LIVE_VIEW_MS
        elif verb == "TEACHING":
            self.teaching_until_ms = inventory.now_ms + TEACHING_MS
        elif verb == "COUNT" and len(words) == 4 and words[2].isdigit() and words[3].lstrip("-").isdigit():
            # A count from before the latest event would leave that event out.
            if words[1] == "%s-%d" % (self._queue.run, self._queue.last):
                inventory.set_count(int(words[2]), int(words[3]))
        else:
            return Peer._obey(self, words)
        return True

    def _acknowledged(self) -> None:
        # The host knows an event that comes again, so this can wait for the next save that is needed anyway.
        self._sent_ms = self._inventory.now_ms
        self._inventory.save_within(AWAY_MS)


class Controller(Peer):
    def __init__(self, inventory: "Inventory", uart: "Any") -> None:
        Peer.__init__(self, inventory, uart, inventory.queue.controller)

    def send_status(self) -> None:
        """Its events come first, or a busy view would keep them waiting."""
        if self._reader.first > self._queue.last:
            self._status_ms = _LONG_AGO

    def serve(self) -> None:
        """One event at a time and one line a frame, which a receive buffer of 64 bytes can keep up with."""
        inventory, queue, reader = self._inventory, self._queue, self._reader
        now_ms, first = inventory.now_ms, reader.first - reader.skipped
        if now_ms - self._status_ms >= HEARTBEAT_MS:
            self._status_ms, counter = now_ms, inventory.counter
            mode = ("P" if inventory.paused else "R") + ("I" if inventory.direction == IN else "O")
            mode += "S" if counter.settled else "-"
            held = ",".join([str(class_id) for class_id in counter.held()]) or "-"
            last = queue.last - queue.unknown
            line = "H %s %s %d %d %d %s %s" % (inventory.board_id, queue.run, first, last, reader.lost, mode, held)
        elif reader.first <= queue.last and now_ms - self._sent_ms >= (RESEND_MS if self.is_owed() else HEARTBEAT_MS):
            self._sent_ms, event = now_ms, queue.event(reader.first)
            label = "".join([char if " " < char <= "~" else "_" for char in event.label[:_LABEL_CHARS]])
            mode = ("O" if event.out else "I") + ("S" if event.may_repeat else "-")
            line = "E %s %d %s %d %d %s" % (
                queue.run,
                first,
                mode,
                event.class_id,
                int(event.score * 100 + 0.005),
                label,
            )
        else:
            return
        self._uart.write(sealed(line) + "\n")

    def _acknowledged(self) -> None:
        # A controller that loses power together with the board cannot know an event that comes again.
        self._sent_ms = _LONG_AGO
        self._inventory.save_within(0 if self._reader.first > self._queue.last else RESEND_MS)
