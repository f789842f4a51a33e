"""The state machine that turns frames into one stock-in for each presentation of an item."""

IDLE = "I"
CONFIRMING = "C"
HOLDING = "H"

NOTHING = -1


class StockMachine:
    """Confirms an item when `agree` of the last `window` frames accept it; re-arms after `release` frames without it.

    Leave out frames in which the model could not look (a dark picture), since they do not show that the item has gone.
    """

    def __init__(self, agree: int = 4, window: int = 6, release: int = 10) -> None:
        self.agree = agree
        self.release = release
        self.state = IDLE
        self.item = NOTHING
        self.votes = 0
        self.at_start = False
        """Whether the item last confirmed was in view from the start, and so may have been counted before a reboot."""
        self._recent = [NOTHING] * window
        self._first_frames = []  # type: list[int]
        self._frames = 0
        self._absent = 0

    def step(self, class_id: int) -> bool:
        """Take a frame's accepted class, or NOTHING. Return True on the one frame that confirms `self.item`."""
        self._recent.pop(0)
        self._recent.append(class_id)
        if self._frames < self.release:
            self._frames += 1
            self._first_frames.append(class_id)
        if self.state == HOLDING and self._still_held(class_id):
            return False
        self._elect(class_id)
        if self.votes < self.agree:
            self.state = CONFIRMING if self.votes else IDLE
            return False
        self.state = HOLDING
        self._absent = 0
        self.at_start = self.item in self._first_frames
        self._first_frames, self._frames = [], self.release
        return True

    def _still_held(self, class_id: int) -> bool:
        self._absent = 0 if class_id == self.item else self._absent + 1
        if self._absent < self.release:
            return True
        # With a window longer than the release, the item's old votes would confirm it again.
        self._recent = [NOTHING if vote == self.item else vote for vote in self._recent]
        return False

    def _elect(self, class_id: int) -> None:
        """The newest frame's class wins a tie."""
        recent = self._recent
        item = class_id
        votes = 0 if item == NOTHING else recent.count(item)
        # Mostly no other class can have more votes.
        if 2 * votes + recent.count(NOTHING) < len(recent):
            for rival in recent:
                if rival != NOTHING and recent.count(rival) > votes:
                    item, votes = rival, recent.count(rival)
        self.item, self.votes = item, votes
