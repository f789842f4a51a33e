"""What the dashboard shows. Updating it is cheap, and another thread may draw it meanwhile without a lock."""

import time
from collections import Counter, deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from k210_host.base.errors import HostError
from k210_host.judging.scene import Outcome, Scene
from k210_host.judging.tally import Tally
from k210_host.stock.records import Total
from k210_host.telemetry.records import Frame, Lost, Preview, QueueStatus, Record, Reset, Start, StockIn
from k210_host.views.plain_lines import board_message

if TYPE_CHECKING:
    from k210_host.stock.store import Store

_KEPT_FRAMES = 300
_KEPT_LINES = 8
_FPS_FRAMES = 30
_STALE_S = 2.0

Mark = Outcome | None
"""A place in the strip of recent frames. None is a reset."""


class LiveState:
    def __init__(
        self,
        title: str,
        scene: str | None = None,
        wanted: int | None = None,
        takes_commands: bool = False,
        store: "Store | None" = None,
    ) -> None:
        self.title, self.wanted, self.takes_commands = title, wanted, takes_commands
        self.store = store
        self.tally = Tally(Scene(scene) if scene else None)
        self.frame: Frame | None = None
        self.preview: Preview | None = None
        self.status: QueueStatus | None = None
        self.counts: Counter[tuple[str, str]] = Counter()
        """Events, by label and direction."""
        self.strip: deque[Mark] = deque(maxlen=_KEPT_FRAMES)
        self.events: deque[StockIn] = deque(maxlen=_KEPT_LINES)
        self.messages: deque[str] = deque(maxlen=_KEPT_LINES)
        self.unknown_items = 0
        self.link = ""
        """Of the page, where one is served."""
        self.frozen = False
        """The user has paused the display. A log waits; a board goes on counting."""
        self.orders: dict[str, bool | str] = {}
        """Fields of the status that the user has asked the board to change."""
        self._arrivals_s: deque[float] = deque(maxlen=_FPS_FRAMES)

    def feed(self, records: list[Record]) -> None:
        add, now_s = self.tally.add, time.monotonic()
        for record in records:
            outcome = add(record)
            if type(record) is Frame:
                self.frame = record
                self.strip.append(outcome)
                self._arrivals_s.append(now_s)
            else:
                self._take_other(record)

    @property
    def fps(self) -> float:
        """The rate at which frames reach this PC."""
        arrivals_s = list(self._arrivals_s)
        if len(arrivals_s) < 2 or time.monotonic() - arrivals_s[-1] > _STALE_S:
            return 0.0
        return (len(arrivals_s) - 1) / max(arrivals_s[-1] - arrivals_s[0], 1e-3)

    def totals(self) -> list[Total]:
        """Of the events that it has been fed."""
        settings, counts = self.tally.start and self.tally.start.settings, Counter(dict(self.counts))
        chinese = dict(zip(settings.labels, settings.zh, strict=False)) if settings else {}
        ways = [(label, counts[label, "in"], counts[label, "out"]) for label in sorted({label for label, _ in counts})]
        return [Total(label, chinese.get(label) or "", put, taken, put - taken) for label, put, taken in ways]

    def undo(self) -> None:
        """The store's last event."""
        try:
            event = self.store and self.store.undo_last()
        except HostError as error:
            self.messages.append(str(error))
        else:
            self.messages.append(f"undid {event.label} {event.direction}" if event else "there is no event to undo")

    def commands_due(self) -> list[str]:
        """An order is sent again and again, until the board's status shows that it has been obeyed."""
        orders = list(self.orders.values())
        return [order.upper() if isinstance(order, str) else "PAUSE" if order else "RESUME" for order in orders]

    def _take_other(self, record: Record) -> None:
        match record:
            case Start():
                self.frame = None
            case Lost(count):
                self.strip.extend([Outcome.LOST] * min(count, _KEPT_FRAMES))
            case Reset():
                self.strip.append(None)
            case StockIn():
                if record.label:
                    self.counts[record.label, record.direction] += 1
                self.unknown_items += (not record.label) - bool(record.replaces and self.unknown_items)
                self.events.append(record)
            case QueueStatus():
                self.status = record
                for name, order in list(self.orders.items()):
                    if getattr(record, name) == order:
                        del self.orders[name]
            case Preview():
                self.preview = record
        if message := board_message(record):
            self.messages.append(message)


Show = Callable[[LiveState, list[Record]], None]
