"""Turns frames into one count for each item that goes in or out. The host replays logs through this same file."""

# On the PC these files are a package.
if "." in __name__:
    from k210_firmware.k210_box_counter import BoxCounter
    from k210_firmware.k210_tracks import MAX_TRACKS, NOTHING, UNKNOWN, Count, Counter, Track
else:
    from k210_box_counter import BoxCounter  # type: ignore[no-redef]
    from k210_tracks import MAX_TRACKS, NOTHING, UNKNOWN, Count, Counter, Track  # type: ignore[no-redef]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# A class is still in view while it is this share of the way from a guess to the threshold. Where the empty view
# itself scores about as much, it takes more, up to the second share.
_TRACE_SHARES = (0.38, 0.75)
_ABOVE_EMPTY = 0.1

# How far a found item may be from its track, in hundredths of its size: while it is followed, and once it is lost.
_REACH = 120
_REACH_WHEN_LOST = 50
_LOST_SAMPLES = 3
# An item rests while it stays within this much of one place.
_RESTING = 15
# Two boxes that share this many hundredths of the smaller one are on one item, or one hides the other.
_COVERED = 60


class ClassCounter(Counter):
    """For a classifier. A frame's sightings are its best classes, as (class id, probability), best first."""

    def __init__(self, settings: dict) -> None:
        Counter.__init__(self, settings)
        guess = min(self._threshold, 1 / len(settings["labels"]))
        self._traces = [guess + share * (self._threshold - guess) for share in _TRACE_SHARES]
        self._idle_samples = 0
        self._empty = self._lately = []  # type: list
        """Sightings of the empty view. The later ones may show an item on its way in."""

    def step(self, sightings: list, accepted: bool, is_sample: bool = True) -> "tuple | list":
        tracks = self.tracks
        best = sightings[0][0] if accepted else NOTHING
        known = contested = False
        for track in tracks:
            track.absent += is_sample
            for sighting in sightings:
                if sighting[0] == track.item and sighting[1] >= track.trace:
                    track.absent = 0
                    # While a counted item still shows, another class is more likely a second opinion on it.
                    contested = contested or track.counted
            if track.item == best:
                known, track.score = True, sightings[0][1]
        if not is_sample:
            return ()
        if accepted and not known:
            tracks.append(self._new_track(best, sightings[0][1]))
        self._idle_samples = 0 if tracks else self._idle_samples + 1
        if self._idle_samples >= self._window:
            self._idle_samples, self._empty, self._lately = 0, self._lately, sightings
        events, gone = (), []  # type: tuple, list
        newest = NOTHING
        for track in tracks:
            if not track.counted:
                self._vote(track, track.item == best and not contested)
                if track.votes >= self.agree:
                    self.changes += 1
                    track.counted = True
                    self._opening = 0
                    events = (Count(track),)
            if track.counted and not track.absent:
                newest = track.item
        # An item that another has replaced need not be waited for as long.
        release = self._release if newest == NOTHING else min(self._release, self._window)
        for track in tracks:
            if track.absent >= release and (track.counted or not track.votes):
                gone.append(track)
        self._end_sample(gone)
        return events

    def resume(self, item: int, booking: "Any") -> bool:
        track = self._new_track(item, 0.0, booking.trace)
        track.counted, track.booking = True, booking
        self.tracks.append(track)
        return True

    def _new_track(self, item: int, score: float, trace: float = 0.0) -> Track:
        track, (least, most) = Track(item, self._opening > 0), self._traces
        when_empty = [sighting[1] + _ABOVE_EMPTY for sighting in self._empty if sighting[0] == item]
        track.score, track.trace = score, min(most, max([least, trace] + when_empty))
        return track


def _distance(one: tuple, other: tuple) -> int:
    """Between two boxes' centres, in hundredths of their size, and more if their sizes differ."""
    width, height = one[4] + other[4] + 1, one[5] + other[5] + 1
    across = abs(2 * (one[2] - other[2]) + one[4] - other[4]) * 100 // width
    down = abs(2 * (one[3] - other[3]) + one[5] - other[5]) * 100 // height
    return max(across, down) + abs(one[4] + one[5] - other[4] - other[5]) * 50 // (width + height)


def is_same_place(one: tuple, other: tuple) -> bool:
    """Of two boxes, as (x, y, w, h)."""
    return _distance((0, 0) + tuple(one), (0, 0) + other) < _RESTING


def _overlap(one: tuple, other: tuple) -> bool:
    """Whether most of the smaller box lies in the larger."""
    (x, y, w, h), (left, top, width, height) = one[2:], other[2:]
    across, down = min(x + w, left + width) - max(x, left), min(y + h, top + height) - max(y, top)
    return across > 0 and 100 * across * down > _COVERED * min(w * h, width * height)


class ItemTrack(Track):
    def __init__(self, item: tuple, at_start: bool) -> None:
        Track.__init__(self, item[0], at_start)
        self.box = self.resting_place = item
        self.is_seen = True
        self.names = []  # type: list
        """Its name in each sample of the window, which is NOTHING where it was not found."""
        self.rested = 0
        self.was_away = False
        """Whether it has been out of sight since it last had the name that it was counted under."""

    def centre(self) -> tuple:
        _, _, x, y, w, h = self.box
        return x + x + w, y + y + h


class ItemCounter(Counter):
    """For a finder and a namer. Sightings are items, as (class id or UNKNOWN, score, x, y, w, h).

    An item is followed by its place alone, so its name may flicker. A food counts as soon as its name is confirmed. An
    unknown item counts once it has come to rest, and once more, as the same track, if it turns out to be a food.
    """

    def step(self, sightings: list, accepted: bool, is_sample: bool = True) -> "tuple | list":
        self._match(sightings)
        if not is_sample:
            return ()
        counts, gone = [], []  # type: list, list
        for track in self.tracks:
            self._sample(track)
            if track.is_seen:
                self._judge(track, counts)
            elif track.absent >= self._patience(track):
                gone.append(track)
        self._end_sample(gone)
        return counts

    def _match(self, items: list) -> None:
        """The nearest pairs first. An item left over is new, unless it is a second box on one that is followed."""
        tracks, pairs = self.tracks, []
        for index, track in enumerate(tracks):
            track.is_seen = False
            reach = _REACH if self.line or track.absent < _LOST_SAMPLES else _REACH_WHEN_LOST
            for at, item in enumerate(items):
                distance = _distance(track.box, item)
                if distance < reach:
                    pairs.append(distance << 16 | at << 8 | index)
        pairs.sort()
        left = list(items)  # type: list
        for pair in pairs:
            at, track = pair >> 8 & 0xFF, tracks[pair & 0xFF]
            if left[at] and not track.is_seen:
                track.box, track.is_seen, left[at] = left[at], True, None
        for item in left:
            if item and len(tracks) < MAX_TRACKS and not self._is_covered(item):
                track = ItemTrack(item, self._opening > 0)
                track.side = self.line.side_of(*track.centre()) if self.line else 0
                tracks.append(track)

    def _is_covered(self, box: tuple) -> bool:
        return any(track.is_seen and _overlap(track.box, box) for track in self.tracks)

    def _sample(self, track: ItemTrack) -> None:
        name = track.box[0] if track.is_seen else NOTHING
        track.names = (track.names + [name])[-self._window :]
        if not track.is_seen:
            # Two items that touch are sometimes found as one.
            track.absent += not (track.counted and self._is_covered(track.box) and self._has_neighbour(track))
            track.was_away = track.was_away or track.absent > 1
            return
        track.absent = 0
        track.was_away = track.was_away and name != track.item
        if _distance(track.box, track.resting_place) < _RESTING:
            track.rested += 1
        else:
            track.resting_place, track.rested = track.box, 0

    def _has_neighbour(self, track: ItemTrack) -> bool:
        """Whether a box over this track is large enough to hold a second item, and so has not just taken its place."""
        area = track.box[4] * track.box[5]
        return any(one.is_seen and 2 * one.box[4] * one.box[5] > 3 * area for one in self.tracks)

    def _judge(self, track: ItemTrack, counts: list) -> None:
        name = track.box[0]
        votes = track.names.count(name)
        if track.counted and track.was_away and votes == self._window and track.item != UNKNOWN != name:
            # Another food has taken its place.
            track.counted = track.at_start = False
        if not track.counted:
            track.item, track.votes = name, min(votes, self.agree - 1)
        if name != UNKNOWN and votes >= self.agree and (not track.counted or track.item == UNKNOWN):
            self._confirm(track, name, counts)
        elif not track.counted and self._is_due_as_unknown(track):
            self._confirm(track, UNKNOWN, counts)
        direction = self.line.crossing(track, *track.centre()) if self.line and track.counted else ""
        if direction:
            counts.append(Count(track, direction))

    def _is_due_as_unknown(self, track: ItemTrack) -> bool:
        if track.box[0] != UNKNOWN:
            return False
        if self.line:
            return track.names.count(UNKNOWN) >= self.agree
        return track.rested >= self._window + self.agree - 2

    def _confirm(self, track: ItemTrack, name: int, counts: list) -> None:
        self.changes += 1
        track.item, track.score = name, track.box[1]
        if not self.line:
            counts.append(Count(track, was_unknown=track.counted))
        track.counted, track.was_away = True, False


def counter(settings: dict) -> Counter:
    if settings.get("finder"):
        return ItemCounter(settings)
    return BoxCounter(settings) if settings["task"] == "detector" else ClassCounter(settings)
