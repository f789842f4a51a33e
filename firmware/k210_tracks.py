"""What the counters share: an item's track, its votes, and the ten samples a second in which time is measured.

A sample is a frame, but there are at most ten a second, so that a setting means the same time at 10 frames a second
and at 30.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

IDLE = "I"
CONFIRMING = "C"
HOLDING = "H"

IN = "in"
OUT = "out"
NOTHING = -2
UNKNOWN = -1
"""The class id of an item that is no known food."""

SAMPLE_MS = 100
_SAMPLE_SLACK_MS = 16
MAX_TRACKS = 40
# A box must be clear of the line by this share of the picture to be on one side of it.
_LINE_BAND = 0.04


class Sampler:
    def __init__(self) -> None:
        self._due_ms = -1

    def is_due(self, now_ms: int) -> bool:
        """Whether the frame at this time is a sample."""
        due_ms = self._due_ms
        if now_ms < due_ms - _SAMPLE_SLACK_MS:
            return False
        self._due_ms = (due_ms if due_ms >= 0 and now_ms - due_ms < SAMPLE_MS else now_ms) + SAMPLE_MS
        return True


class Track:
    """One item. `recent` has a bit for each sample of the window, and `votes` is how many are set."""

    def __init__(self, item: int, at_start: bool) -> None:
        self.item = item
        self.at_start = at_start
        self.counted = False
        self.score = self.trace = 0.0
        self.recent = self.votes = self.absent = 0
        self.box = ()  # type: tuple
        """As (class id, score, x, y, w, h)."""
        self.side = 0
        self.booking = None  # type: object
        """For whoever books its counts."""


class Count:
    """One item that went in or out.

    Only a line gives a `direction`. `at_start` marks an item that was in view from the start, and so may have been
    counted before it. `was_unknown` marks one that has been counted as an unknown item, and is now known.
    """

    def __init__(self, track: Track, direction: str = "", was_unknown: bool = False) -> None:
        self.class_id = track.item
        self.score = track.score
        self.direction = direction
        self.at_start = track.at_start and not direction
        self.was_unknown = was_unknown
        self.track = track


class Line:
    """The counting line. Places are doubled centres, which stay integers: on the board every float is an allocation."""

    def __init__(self, settings: dict) -> None:
        inward = settings["inward"]
        self._upright = inward in ("left", "right")
        self._inner_side = 1 if inward in ("right", "down") else -1
        length = 2 * settings["camera_window" if settings.get("finder") else "input"][0 if self._upright else 1]
        self._at, self._band = int(settings["line"] * length), int(_LINE_BAND * length)

    def side_of(self, x: int, y: int) -> int:
        return 1 if (x if self._upright else y) >= self._at else -1

    def crossing(self, track: Track, x: int, y: int) -> str:
        """IN or OUT, once for each time that the track gets to the other side."""
        if ((x if self._upright else y) - self._at) * track.side >= -self._band:
            return ""
        track.side = -track.side
        return IN if track.side == self._inner_side else OUT


class Counter:
    """An item is confirmed by `agree` of the last `window` samples, and gone after `release` without a trace of it.

    `step` takes a frame and returns a Count for each item that it completes. Leave out frames in which the model could
    not look: they do not show that anything has gone.
    """

    def __init__(self, settings: dict) -> None:
        self.agree = settings["agree"]
        self.state = IDLE
        self.item = NOTHING
        self.votes = 0
        self.tracks = []  # type: list
        self.settled = False
        """Whether every item that was in view at the start has been counted, or has gone."""
        self.changes = 0
        """Goes up whenever `held()` or `settled` is about to change."""
        self._window = settings["window"]
        self._oldest_bit = 1 << (self._window - 1)
        self._release = settings["release"]
        self._threshold = settings["threshold"]
        self._opening = max(self._release, self._window)
        self.line = None if settings.get("line") is None else Line(settings)

    def step(self, sightings: list, accepted: bool, is_sample: bool = True) -> "tuple | list":
        raise NotImplementedError

    def resume(self, item: int, booking: "Any") -> bool:
        """Hold an item from before a restart. One with a box may have been moved, so it must be found again."""
        return False

    def held(self) -> list:
        """The class of each known food in view that has been counted."""
        return [track.item for track in self.tracks if track.counted and track.item != UNKNOWN]

    def _vote(self, track: Track, vote: bool) -> None:
        oldest = track.recent // self._oldest_bit
        track.recent, track.votes = 2 * (track.recent % self._oldest_bit) + vote, track.votes - oldest + vote

    def _patience(self, track: Track) -> int:
        """For how many samples it may be out of sight. One from the start may have been counted before."""
        return self._release if track.counted else max(self._window, self._release * track.at_start)

    def _end_sample(self, gone: "list | None") -> None:
        tracks = self.tracks
        for track in gone or ():
            self.changes += track.counted
            tracks.remove(track)
        if self._opening:
            self._opening -= 1
        if not (self.settled or self._opening or [one for one in tracks if one.at_start and not one.counted]):
            self.changes += 1
            self.settled = True
        # An item on its way to being counted says more than one that has been.
        state, item, votes = IDLE, NOTHING, 0
        for track in tracks:
            if track.counted:
                if state != CONFIRMING:
                    state, item, votes = HOLDING, track.item, self.agree
            elif track.votes > (votes if state == CONFIRMING else 0 if state == IDLE else 1):
                state, item, votes = CONFIRMING, track.item, track.votes
        self.state, self.item, self.votes = state, item, votes
