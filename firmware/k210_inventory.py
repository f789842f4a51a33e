"""The board's stock: it counts each frame, saves each event, and only then tells the host and the controller."""

import k210_rule
import k210_stock
import k210_telemetry
from k210_events import Event, Queue
from k210_peers import Controller, Host
from k210_tracks import IN, OUT, UNKNOWN, Count, Sampler

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from k210_journal import Journal

FINISH_MS = 2000
_RETRY_SAVE_MS = 10000
_SAVE_VIEW_MS = 200
# A live picture may take one part in this many of the time, with the frame that it makes late.
_LIVE_VIEW_SHARE = 6
_FRAME_MS = 33
# A sensor opens its exposure in the dark, and is then dazzled for about as long, up to this many samples.
_DAZZLED_SAMPLES = 20


class Booking:
    """How an item in view was counted. The label is empty for an unknown item, and the number 0 in a pause."""

    def __init__(self, label: str, number: int, out: bool, box: tuple = (), trace: float = 0.0) -> None:
        self.label, self.number, self.out, self.box, self.trace = label, number, out, box, trace


class Inventory:
    """For each frame, call `count` before its line is printed and `report` after. Only a journal outlives a restart."""

    def __init__(
        self,
        settings: dict,
        board_id: str,
        run_id: str,
        host: "Any" = None,
        controller: "Any" = None,
        on_event: "Callable[[dict], None] | None" = None,
        journal: "Journal | None" = None,
    ) -> None:
        self.board_id, self.on_event = board_id, on_event
        self.say = print  # type: Callable[[str], None]
        """Takes each line for the host."""
        self.wants_picture = False
        """Whether the host is to get this frame's picture. Call `picture_sent` after it."""
        self.wants_detail = False
        """Whether that picture shows a new unknown item, which will be taught from it."""
        self._settings, self._labels, self._journal = settings, settings["labels"], journal
        self._model, self._usual_direction = settings["model_digest"][:12], settings.get("direction", IN)
        self._uarts = host, controller
        self._sampler = Sampler()
        self._picture_at_ms = self._dazzled_samples = 0
        self._can_go_back = bool(journal)
        self._load(run_id)

    def _load(self, run_id: str) -> None:
        """Go on from what was saved last."""
        host, controller = self._uarts
        self.counter = k210_stock.counter(self._settings)
        self.queue = queue = Queue(run_id)
        saved = self._journal.load(queue, self._labels) if self._journal else {}
        self.paused = saved.get("paused", False)
        # A bundle that names another direction than the last one did has its way.
        self.direction = saved.get("direction", {}).get(self._usual_direction, self._usual_direction)
        self.counts = {label: count for label, count in zip(queue.labels, saved.get("counts", ())) if count is not None}
        """Items in less items out, by label."""
        self.recent = saved.get("recent", [])
        """The labels that were counted last, the latest first."""
        self.now_ms = saved.get("ms", 0)
        """The board's running time, which stands still while it is off."""
        self._epoch_ms = None if saved else 0
        self._is_resumed = bool(saved)
        self._carried = []  # type: list
        """What was in view before the restart, and has not been seen since."""
        for booking in [Booking(*fields) for fields in saved.get("in_view", ())]:
            if not (booking.label in self._labels and self.counter.resume(self._labels.index(booking.label), booking)):
                self._carried.append(booking)
        self._carried_model = saved.get("model", self._model)
        if not controller:
            queue.ignore_controller()
        self._host = Host(self, host)
        self._controller = Controller(self, controller) if controller else None
        self._peers = [self._host, self._controller] if self._controller else [self._host]  # type: list
        self._told_to = self._called_to = queue.last
        self._told_changes, self._told_paused, self._told_direction = 0, self.paused, self.direction
        self._saved_view = sorted([booking.label for booking in self._in_view()])
        self._save_at_ms = None  # type: int | None
        self._counted, self._booked_changes = [], 0  # type: list, int

    def _mend(self) -> None:
        """A host's Ctrl-C comes at any moment. One that has left an item half booked is taken like a power cut."""
        if self._can_go_back and (self._counted or self.counter.changes != self._booked_changes):
            kept = self.paused, self.direction, self.now_ms, self._epoch_ms
            self._booked_changes = -1
            self._load(self.queue.run)
            self.paused, self.direction, self.now_ms, self._epoch_ms = kept

    def count(self, decision: str, sightings: list, ticks_ms: int) -> str:
        """Return the frame's status."""
        counter = self.counter
        self._set_clock(ticks_ms)
        is_sample = self._sampler.is_due(ticks_ms)
        if is_sample and decision == k210_rule.DARK:
            self._dazzled_samples = min(self._dazzled_samples + 1, _DAZZLED_SAMPLES)
        elif is_sample and self._dazzled_samples:
            self._dazzled_samples -= 1
            is_sample = decision == k210_rule.ACCEPTED
        if decision == k210_rule.ACCEPTED or decision in k210_rule.REJECTIONS:
            self._counted.extend(counter.step(sightings, decision == k210_rule.ACCEPTED, is_sample))
        return k210_telemetry.status(decision, counter.state, counter.votes, is_sample)

    def report(self, seq: int) -> None:
        queue, host = self.queue, self._host
        before, unknown = queue.last, queue.unknown
        while self._counted:
            self._book(self._counted[0], seq % k210_telemetry.SEQUENCE_MODULUS)
            del self._counted[0]
        self._booked_changes = self.counter.changes
        self._serve()
        self.wants_detail = queue.unknown > unknown
        self.wants_picture = (queue.last > before and self.now_ms < host.event_pictures_until_ms) or (
            self._picture_at_ms <= self.now_ms < host.live_view_until_ms
        )
        while self._called_to < queue.last:
            number = self._called_to + 1
            event = self.described(number, queue.event(number))
            self._called_to = number
            if event["label"] and self.on_event:
                self.on_event(event)

    def is_counting(self) -> bool:
        """A lesson's pause runs out by itself, since its host may be killed or unplugged."""
        return not self.paused and self.now_ms >= self._host.teaching_until_ms

    def picture_sent(self, took_ms: int) -> None:
        self.wants_picture = False
        self._picture_at_ms = self.now_ms + _LIVE_VIEW_SHARE * (took_ms + _FRAME_MS)

    def greet(self) -> None:
        """A run begins."""
        self._mend()
        self._host.forget()
        self._send_status()

    def _send_status(self) -> None:
        for peer in self._peers:
            peer.send_status()

    def finish(self, ticks_ms: "Callable[[], int]") -> None:
        """The frames have ended. Go on while a peer that is there is still taking events."""
        queue, place, until_ms = self.queue, 0, 0
        while any(peer.is_owed() for peer in self._peers):
            self._set_clock(ticks_ms())
            if place != queue.host.first + queue.controller.first:
                place, until_ms = queue.host.first + queue.controller.first, self.now_ms + FINISH_MS
            elif self.now_ms > until_ms:
                break
            self._serve()
        self.save()

    def set_count(self, class_id: int, count: int) -> None:
        """As a person has corrected it."""
        if class_id < len(self._labels) and self.counts.get(self._labels[class_id], 0) != count:
            label = self._labels[class_id]
            if label not in self.queue.labels:
                self.queue.labels.append(label)
            self.counts[label] = count
            self.save_within(FINISH_MS)

    def described(self, number: int, event: Event) -> dict:
        """As app.py and the host get it."""
        return {
            "id": "%s-%d" % (self.queue.run, number),
            "board": self.board_id,
            "seq": event.seq,
            "class": event.class_id,
            "label": event.label,
            "score": event.score,
            "ms": event.ms,
            "at_start": event.at_start,
            "direction": OUT if event.out else IN,
        }

    def save_within(self, delay_ms: int) -> None:
        if self._save_at_ms is None or self.now_ms + delay_ms < self._save_at_ms:
            self._save_at_ms = self.now_ms + delay_ms

    def save(self, is_urgent: bool = False) -> None:
        """Write whatever is not in flash yet."""
        self._mend()
        if not self._journal or (self._save_at_ms is None and not self._has_untold()):
            return
        in_view = self._in_view()
        fields = {
            "ms": self.now_ms,
            "paused": self.paused,
            "direction": {self._usual_direction: self.direction},
            "counts": [self.counts.get(label) for label in self.queue.labels],
            "recent": self.recent,
            "in_view": [(one.label, one.number, one.out, one.box, one.trace) for one in in_view],
            "model": self._carried_model if self._carried else self._model,
        }
        self._can_go_back = self._journal.save(self.queue, fields, is_urgent)
        saved_to = self._journal.saved_to
        if saved_to < self.queue.last and any(peer.has_taken(saved_to) for peer in self._peers):
            # A start from that save would give the later numbers again, and the peer would drop them as repeats.
            self._journal.remove_older()
        self._save_at_ms = None if self._can_go_back else self.now_ms + _RETRY_SAVE_MS
        self._saved_view = sorted([booking.label for booking in in_view])

    def _set_clock(self, ticks_ms: int) -> None:
        if self._epoch_ms is None:
            self._epoch_ms = self.now_ms + 1 - ticks_ms
        self.now_ms = ticks_ms + self._epoch_ms

    def _has_untold(self) -> bool:
        """Events, or a change of mode. They are saved before anybody hears of them."""
        return (
            self.queue.last > self._told_to
            or self.paused != self._told_paused
            or self.direction != self._told_direction
        )

    def _serve(self) -> None:
        queue, counter = self.queue, self.counter
        for peer in self._peers:
            peer.listen()
        is_urgent = self._has_untold()
        is_news = is_urgent or counter.changes != self._told_changes
        if is_news:
            if counter.settled:
                self._carried = []
            if is_urgent or self._saved_view != sorted([booking.label for booking in self._in_view()]):
                self.save_within(0 if is_urgent else _SAVE_VIEW_MS)
        if self._save_at_ms is not None and self.now_ms >= self._save_at_ms:
            self.save(is_urgent)
        if is_news:
            self._told_changes, self._told_paused, self._told_direction = counter.changes, self.paused, self.direction
            for number in range(self._told_to + 1, queue.last + 1):
                self._host.send_new(number)
            self._told_to = queue.last
            self._send_status()
        for peer in self._peers:
            peer.serve()

    def _in_view(self) -> list:
        """What a restart must not count again. A line counts only crossings, which no restart repeats."""
        in_view = list(self._carried)
        for track in () if self.counter.line else self.counter.tracks:
            if track.counted:
                booking = track.booking or Booking(self._labels[track.item], 0, False)
                booking.box, booking.trace = track.box[2:], track.trace
                in_view.append(booking)
        return in_view

    def _book(self, count: Count, seq: int) -> None:
        """A pause drops events but goes on tracking, so that what is in view at its end is not counted then."""
        track, queue = count.track, self.queue
        label = "" if count.class_id == UNKNOWN else self._labels[count.class_id]
        earlier = track.booking if count.was_unknown else self._take_carried(label, count) if count.at_start else None
        out = earlier.out if earlier else (count.direction or self.direction) == OUT
        track.booking = earlier or Booking(label, 0, out)
        is_new = label and earlier.number and not earlier.label if earlier else self.is_counting()
        track.booking.label = label or track.booking.label
        if not is_new:
            return
        event = Event(self.now_ms, count.class_id, label, seq, count.score, out)
        event.at_start = count.at_start and not earlier
        event.may_repeat = event.at_start and not self._is_resumed
        event.box, event.replaces = track.box[2:], track.booking.number
        queue.add(event)
        track.booking.number = queue.last
        if not self._controller:
            queue.ignore_controller()
        if label:
            self.counts[label] = self.counts.get(label, 0) + (-1 if out else 1)
            self.recent = [label] + [other for other in self.recent[:7] if other != label]

    def _take_carried(self, label: str, count: Count) -> "Booking | None":
        """The one in its place, unless one model has taken them for two foods. Failing that, one of its name."""
        box, has_any_name = count.track.box[2:], not label or self._carried_model != self._model
        found = [one for one in self._carried if box and one.box and k210_stock.is_same_place(one.box, box)]
        found = [one for one in found if has_any_name or one.label in (label, "")]
        found = found or [one for one in self._carried if one.label == label]
        if not found:
            return None
        self._carried.remove(found[0])
        return found[0]
