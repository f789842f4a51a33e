"""Counts each frame, and sees that every event reaches the host and the controller. docs/stock.md has the protocol."""

import k210_events
import k210_rule
import k210_stock
import k210_telemetry
from k210_telemetry import sealed
from k210_tracks import IN, OUT, Sampler

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

HEARTBEAT_MS = 1000
RESEND_MS = 300
# A peer that has said nothing for this long is taken to be away, and gets fewer lines: each costs the frame rate.
AWAY_MS = 5000
FINISH_MS = 2000
_RESENT_AT_ONCE = 4
_LONGEST_COMMAND = 48
_LABEL_CHARS = 24
_LONG_AGO = -AWAY_MS - 1


class Peer:
    """The host or the controller: its UART, its place in the queue, and when it was last spoken to."""

    def __init__(self, uart: "Any", reader: k210_events.Reader) -> None:
        self.uart = uart
        self.reader = reader
        self.text = b""
        self.heard_ms = self.sent_ms = self.status_ms = _LONG_AGO

    def lines(self) -> list:
        waiting = self.uart.any()
        lines = (self.text + (self.uart.read(waiting) or b"")).split(b"\n")
        self.text = lines.pop()[-_LONGEST_COMMAND:]
        return lines


def _words(line: bytes) -> list:
    """Of a line whose checksum is right, and none otherwise."""
    line = line.strip()
    if len(line) > 7 and line[-7:].lower() == (" %06x" % k210_telemetry.checksum(line[:-7])).encode():
        try:
            return line[:-7].decode().split(" ")
        except UnicodeError:
            pass
    return [""]


class Clerk:
    """For each frame, call `count` before its line is printed and `report` after."""

    def __init__(
        self,
        settings: dict,
        board_id: str,
        run_id: str,
        host: "Any" = None,
        controller: "Any" = None,
        on_event: "Callable[[dict], None] | None" = None,
        saved: bytes = b"",
    ) -> None:
        self.stock = k210_stock.counter(settings)
        self.paused = False
        self.direction = settings.get("direction", IN)
        self.totals = {}  # type: dict
        """Items in less items out since the start, by class id."""
        self.on_event = on_event
        self.say = print  # type: Callable[[str], None]
        """Takes each line for the host."""
        self.queue = queue = k210_events.Queue(run_id, saved)
        self._labels, self._board_id = settings["labels"], board_id
        self._host = Peer(host, queue.host)
        self._controller = Peer(controller, queue.controller) if controller else None
        self._beats = Sampler()
        self._now_ms = queue.epoch_ms
        self._counted = ()  # type: tuple | list
        self._told = (0, False, self.direction)
        k210_events.clerk = self

    def count(self, decision: str, sightings: list, now_ms: int) -> str:
        """Return the frame's status."""
        stock = self.stock
        self._now_ms = now_ms + self.queue.epoch_ms
        beat = self._beats.is_due(now_ms)
        if decision == k210_rule.ACCEPTED or decision in k210_rule.REJECTIONS:
            # A pause drops events but goes on tracking, so that what is in view at its end is not counted then.
            counted = stock.step(sightings, decision == k210_rule.ACCEPTED, beat)
            if counted and self.queue.carried is not None:
                counted = self._without_carried(counted, self.queue.carried)
            self._counted = () if self.paused else counted
        return k210_telemetry.status(decision, stock.state, stock.votes, beat)

    def report(self, seq: int) -> int:
        """Return how many items this frame counted."""
        counted, queue = self._counted, self.queue
        if counted:
            self._counted = ()
            self._enter(counted, seq % k210_telemetry.SEQUENCE_MODULUS)
        told = self._told
        if counted or told[0] != self.stock.changes or told[1] != self.paused or told[2] != self.direction:
            self._told = (self.stock.changes, self.paused, self.direction)
            self.greet()
        self._serve()
        if counted and self.on_event:
            for number in range(queue.last - len(counted) + 1, queue.last + 1):
                self.on_event(self._event(number))
        return len(counted)

    def greet(self) -> None:
        """Tell both peers the status. A controller's events come first, or a busy view would keep them waiting."""
        self._print_status()
        if self._controller and self.queue.controller.first > self.queue.last:
            self._controller.status_ms = _LONG_AGO

    def finish(self, clock_ms: "Callable[[], int]") -> None:
        """The frames have ended. Go on for a moment, while a peer that is there lacks an event."""
        epoch_ms = self.queue.epoch_ms
        until_ms = clock_ms() + epoch_ms + FINISH_MS
        while self._now_ms < until_ms and (self._owes(self._host) or self._owes(self._controller)):
            self._now_ms = clock_ms() + epoch_ms
            self._serve()

    def unsent(self) -> bytes:
        """What the next Clerk needs as `saved` if a restart is to lose no event. Empty where none waits."""
        queue = self.queue
        waits = queue.host.first <= queue.last or (self._controller and queue.controller.first <= queue.last)
        unseen = queue.carried if queue.carried and not self.stock.settled else []
        return queue.saved(self._now_ms, self.stock.held() + unseen) if waits else b""

    def hand_over(self, command: bytes, count: int, now_ms: int) -> None:
        """For the host, at the REPL: obey a line, then print the status and the oldest `count` events."""
        self._now_ms = now_ms + self.queue.epoch_ms
        self._obey(self._host, command)
        self._print_status()
        self._print_events(count)

    def _without_carried(self, counted: "tuple | list", carried: list) -> list:
        """The peers see no new run after such a restart, so it is for the board to know what it has counted."""
        new = []
        for class_id, score, direction, at_start in counted:
            if at_start and class_id in carried:
                carried.remove(class_id)
            else:
                new.append((class_id, score, direction, False))
        return new

    def _enter(self, counted: "tuple | list", seq: int) -> None:
        queue = self.queue
        if queue.host.first > queue.last:
            self._host.sent_ms = self._now_ms
        for class_id, score, direction, at_start in counted:
            out = (direction or self.direction) == OUT
            self.totals[class_id] = self.totals.get(class_id, 0) + (-1 if out else 1)
            queue.add(self._now_ms, class_id, seq, score, out, at_start)
            self.say(k210_telemetry.stock_in(self._event(queue.last)))

    def _event(self, number: int) -> dict:
        now_ms, class_id, seq, score, out, at_start = self.queue.row(number)
        return {
            "id": "%s-%d" % (self.queue.run, number),
            "board": self._board_id,
            "seq": seq,
            "class": class_id,
            "label": self._labels[class_id],
            "score": score / 10000,
            "ms": now_ms,
            "at_start": bool(at_start),
            "direction": OUT if out else IN,
        }

    def _owes(self, peer: "Peer | None") -> bool:
        if not peer or peer.reader.first > self.queue.last:
            return False
        return self._now_ms - peer.heard_ms < AWAY_MS

    def _serve(self) -> None:
        now_ms, host, controller = self._now_ms, self._host, self._controller
        if host.uart and host.uart.any():
            for line in host.lines():
                self._obey(host, line)
        if now_ms - host.heard_ms < AWAY_MS:
            if host.reader.first <= self.queue.last and now_ms - host.sent_ms >= RESEND_MS:
                host.sent_ms = now_ms
                self._print_events(_RESENT_AT_ONCE)
            if now_ms - host.status_ms >= HEARTBEAT_MS:
                self._print_status()
        if controller:
            if controller.uart.any():
                for line in controller.lines():
                    self._obey(controller, line)
            self._serve_controller(controller)

    def _obey(self, peer: Peer, line: bytes) -> None:
        words = _words(line)
        verb = words[0]
        if verb == "ACK" and len(words) == 3 and words[2].isdigit():
            if self.queue.acknowledge(peer.reader, words[1], int(words[2])):
                peer.sent_ms = self._now_ms if peer is self._host else _LONG_AGO
        elif verb in ("PAUSE", "RESUME"):
            self.paused = verb == "PAUSE"
        elif verb in ("IN", "OUT"):
            self.direction = verb.lower()
        elif verb != "STATUS":
            return
        peer.heard_ms = self._now_ms
        if verb != "ACK":
            peer.status_ms = _LONG_AGO

    def _print_events(self, count: int) -> None:
        queue = self.queue
        for number in range(queue.host.first, min(queue.host.first + count, queue.last + 1)):
            self.say(k210_telemetry.stock_in(self._event(number)))

    def _print_status(self) -> None:
        queue = self.queue
        self._host.status_ms = self._now_ms
        facts = {"board": self._board_id, "run": queue.run, "first": queue.host.first, "last": queue.last}
        for key, value in (
            ("ms", self._now_ms),
            ("lost", queue.host.lost),
            ("for_controller", self._controller and queue.last + 1 - queue.controller.first),
            ("paused", self.paused),
            ("direction", self.direction == OUT and OUT),
            ("held", self.stock.held()),
            ("settled", self.stock.settled),
        ):
            if value:
                facts[key] = value
        self.say(k210_telemetry.queue_status(facts))

    def _serve_controller(self, peer: Peer) -> None:
        """One event at a time and one line a frame, which a receive buffer of 64 bytes can keep up with."""
        queue, now_ms, reader = self.queue, self._now_ms, peer.reader
        if now_ms - peer.status_ms >= HEARTBEAT_MS:
            peer.status_ms = now_ms
            mode = ("P" if self.paused else "R") + self.direction[0].upper() + ("S" if self.stock.settled else "-")
            held = ",".join([str(class_id) for class_id in self.stock.held()]) or "-"
            line = "H %s %s %d %d %d %s %s" % (
                self._board_id, queue.run, reader.first, queue.last, reader.lost, mode, held
            )  # fmt: skip
        elif reader.first <= queue.last and now_ms - peer.sent_ms >= (RESEND_MS if self._owes(peer) else HEARTBEAT_MS):
            peer.sent_ms = now_ms
            _, class_id, _, score, out, at_start = queue.row(reader.first)
            label = "".join([char if " " < char <= "~" else "_" for char in self._labels[class_id][:_LABEL_CHARS]])
            mode = ("O" if out else "I") + ("S" if at_start else "-")
            line = "E %s %d %s %d %d %s" % (queue.run, reader.first, mode, class_id, score // 100, label)
        else:
            return
        peer.uart.write(sealed(line) + "\n")
