"""What the store remembers of a board, for when the board itself does not.

A board keeps its run, its direction and what it has in view over a restart. It starts a new run without them when its
files are new, in a test such as `host accept`, and in the logs of earlier releases.
"""

from msgspec import Struct, field

from k210_host.telemetry.records import StockIn

_RUNS_REMEMBERED = 200


class BoardMemory(Struct):
    run: str = ""
    held: list[str] = field(default_factory=list)
    """The labels of the counted items in view."""
    carried: list[str] = field(default_factory=list)
    """What was in view when the run before ended, and has not shown up again."""
    settled: bool = False
    earlier_runs: list[str] = field(default_factory=list)
    mode: dict[str, bool | str] = field(default_factory=dict)
    """The pause and the direction, where they are not those that a new board starts with."""
    mode_run: str = ""

    def enter(self, run: str, is_live: bool) -> bool:
        """Return False for a run that has been superseded, as when an old log is played."""
        if run != self.run:
            if run in self.earlier_runs and not is_live:
                return False
            # A run that ended in its first moments had no time to see what it was handed.
            self.carried = self.held + ([] if self.settled else self.carried)
            self.earlier_runs = [*self.earlier_runs[1 - _RUNS_REMEMBERED :], self.run]
            self.run, self.held, self.settled = run, [], False
        return True

    def is_repeat(self, event: StockIn, is_live: bool) -> bool:
        """Whether a new event is of an item that was counted before the run began."""
        if not (event.board and self.enter(event.run, is_live)):
            return False
        # The status that follows each event says so too, but may be lost.
        self.held = [*self.held[-99:], event.label]
        if repeat := event.at_start and event.label in self.carried:
            self.carried.remove(event.label)
        return repeat
