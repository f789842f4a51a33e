"""The host's end of a board's queue: which of its numbered events have come."""

from k210_firmware.k210_telemetry import sealed
from k210_host.telemetry.records import QueueStatus, StockIn


def command_line(text: str) -> bytes:
    """The first newline ends whatever damage has left of an earlier line."""
    return f"\n{sealed(text)}\n".encode()


class _Run:
    def __init__(self) -> None:
        self.numbers: set[int] = set()
        self.lowest_due: int | None = None
        self.last = 0
        self.complete_to = 0
        """Every event up to this one has come, or no longer waits on the board."""


class Deliveries:
    def __init__(self) -> None:
        self._runs: dict[str, _Run] = {}

    def see(self, status: QueueStatus) -> None:
        run, due = self._run(status.run), max(1, status.first - status.lost)
        run.lowest_due = min(run.lowest_due or due, due)
        run.last, run.complete_to = max(run.last, status.last), max(run.complete_to, status.first - 1)

    def is_new(self, event: StockIn) -> bool:
        """It counts as come from then on."""
        if not event.number:
            return True
        run = self._run(event.run)
        is_new = event.number not in run.numbers or not event.board
        run.numbers.add(event.number)
        run.last = max(run.last, event.number)
        return is_new

    def expect_all_of(self, run: str) -> None:
        """For a run whose start was seen, and whose firmware gives no status."""
        self._run(run).lowest_due = 1

    def complete_to(self, name: str) -> int:
        run = self._run(name)
        while run.complete_to + 1 in run.numbers:
            run.complete_to += 1
        return run.complete_to

    def missing(self, still_waiting_in: str | None = None) -> int:
        """Events that the numbers show there were, and that have not come. Those that still wait are left out."""
        total = 0
        for name, run in self._runs.items():
            lowest = run.lowest_due or min(run.numbers, default=1)
            last = self.complete_to(name) if name == still_waiting_in else run.last
            total += max(0, last + 1 - lowest) - sum(lowest <= number <= last for number in run.numbers)
        return total

    def _run(self, name: str) -> _Run:
        return self._runs.setdefault(name, _Run())
