"""Marks where frames were lost, and where the board started again."""

from k210_firmware.k210_telemetry import SEQUENCE_MODULUS
from k210_host.telemetry.records import Boot, Damage, Fault, Frame, Lost, Record, Reset, Start, StockIn

_EVENTS_REMEMBERED = 2048


class Timeline:
    def __init__(self) -> None:
        self._any_frame = False
        self._restarted = False
        self._boots = 0
        self._expected: int | None = None
        """The next sequence number; None among bare lines, and before a capture's first frame."""
        self._damaged = 0
        self._events: dict[tuple[str, str, int], None] = {}

    def mark(self, records: list[Record]) -> list[Record]:
        """The same records, with Lost and Reset put in, and without the events that the board sent again."""
        marked: list[Record] = []
        for record in records:
            if type(record) is Frame:
                sequence = record.sequence
                if sequence != self._expected or self._restarted or not self._any_frame:
                    marked += self._before(record)
                self._expected = None if sequence is None else (sequence + 1) % SEQUENCE_MODULUS
                self._damaged = 0
            elif type(record) is Damage:
                self._damaged += record.part == "frame"
            elif type(record) is Start or type(record) is Boot:
                self._restarted = True
                self._boots += type(record) is Boot and record.complete
                self._expected = 0 if type(record) is Start else None
                self._damaged = 0
            elif type(record) is StockIn and self._is_resent(record):
                continue
            elif type(record) is Fault:
                marked += self.close()
                if record.kind == "reset" and self._any_frame:
                    marked.append(Reset(max(1, self._boots)))
                    self._any_frame, self._restarted = False, True
            marked.append(record)
        return marked

    def close(self) -> list[Record]:
        """Damaged frames at the very end have no later number to show that they were lost."""
        if self._expected is None or self._restarted or not self._damaged:
            return []
        lost, self._damaged = self._damaged, 0
        self._expected = (self._expected + lost) % SEQUENCE_MODULUS
        return [Lost(lost)]

    def _is_resent(self, event: StockIn) -> bool:
        key = event.board, event.id, event.uptime_ms
        known, self._events[key] = key in self._events, None
        if len(self._events) > _EVENTS_REMEMBERED:
            del self._events[next(iter(self._events))]
        return known

    def _before(self, frame: Frame) -> list[Record]:
        broken = self._restarted
        if frame.sequence is None:
            lost = 0
        elif self._restarted:
            lost = frame.sequence
        elif self._expected is None:
            lost, broken = self._damaged, True
        else:
            lost = (frame.sequence - self._expected) % SEQUENCE_MODULUS
            if lost >= SEQUENCE_MODULUS // 2:
                # The numbers went backwards: a start-up whose text was lost, or lines pasted twice.
                lost, broken = 0, True
        marks: list[Record] = [Reset(max(1, self._boots))] if broken and self._any_frame else []
        self._any_frame, self._restarted, self._boots = True, False, 0
        return [*marks, Lost(lost)] if lost else marks
