"""Knows an item that a board counts again after a restart. The board cannot: it keeps nothing in flash."""

from msgspec import Struct, field

from k210_host.telemetry.records import StockIn

FORMAT_VERSION = 1


class BoardView(Struct):
    """What one board has in view in its latest run, by label."""

    run: str = ""
    held: list[str] = field(default_factory=list)
    carried: list[str] = field(default_factory=list)
    """What was in view when the run before ended, and has not shown up again."""
    settled: bool = False
    earlier_runs: list[str] = field(default_factory=list)

    def enter(self, run: str) -> bool:
        """Return False for a run that has been superseded, as when an old log is replayed."""
        if run != self.run:
            if run in self.earlier_runs:
                return False
            # A run that ended in its first moments had no time to see what it was handed.
            self.carried = self.held + ([] if self.settled else self.carried)
            self.earlier_runs += [self.run] if self.run else []
            self.run, self.held, self.settled = run, [], False
        return True


class InView(Struct):
    format: int = FORMAT_VERSION
    boards: dict[str, BoardView] = field(default_factory=dict)
    repeated: dict[str, bool] = field(default_factory=dict)
    """The verdict on each event from the start of a run, by id, so that a replay comes to the same one."""

    def see(self, board: str, run: str, held: list[str], settled: bool) -> None:
        view = self.boards.setdefault(board, BoardView())
        if view.enter(run):
            view.held, view.settled = held, settled

    def is_repeat(self, event: StockIn) -> bool:
        if not event.board or event.id in self.repeated:
            return self.repeated.get(event.id, False)
        view = self.boards.setdefault(event.board, BoardView())
        if not view.enter(event.run):
            return False
        # The status that follows each event says so too, but may be lost.
        view.held = [*view.held, event.label]
        if not event.at_start:
            return False
        self.repeated[event.id] = repeat = event.label in view.carried
        if repeat:
            view.carried.remove(event.label)
        return repeat
