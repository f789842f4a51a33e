"""Counts a detector's boxes, each of which has its own class and may dip under the threshold."""

# On the PC these files are a package.
if "." in __name__:
    from k210_firmware.k210_tracks import MAX_TRACKS, Count, Counter, Track
else:
    from k210_tracks import MAX_TRACKS, Count, Counter, Track  # type: ignore[no-redef]

# A box whose score is within this many thousandths of the threshold is apt to vanish while its item stays.
_MARGINAL = 80
# A box that scores this much more than such an item did is another item.
_STRONGER = 60
# Such an item is remembered for `release` once more for each time that it has flickered, up to this many times.
_LONG_MEMORY = 30
# An item is still if its doubled centre moves by less than its size over this in a frame.
_STILL = 8
# Distances, in hundredths of a box. At 100 two boxes only just touch.
_SAME_PLACE = 25
_NEAR = 50
_REACH = 60
_FIRST_REACH = 100
# Two boxes that share this many hundredths of their area are on one item: of one class, and of two.
_COVERED = 40
_COVERED_BY_ANOTHER = 70


class BoxTrack(Track):
    def __init__(self, box: tuple, at_start: bool) -> None:
        Track.__init__(self, box[0], at_start)
        self.box, self.score = box, box[1]
        # The centre is doubled, so that it stays an integer: on the board every float is an allocation.
        self.x, self.y = box[2] + box[2] + box[4], box[3] + box[3] + box[5]
        self.dx = self.dy = 0
        """Its motion in a frame, smoothed."""
        self.missed = 0
        """Frames since its box was last seen."""
        self.lead = 0
        """How many more frames have given it its class than another. Once counted, minus the samples of another."""
        self.doubted = False
        self.level = int(box[1] * 1000)
        """Its score in thousandths, smoothed."""
        self.flickers = 0
        """How often its box has vanished for a sample or more, and come back."""

    def distance(self, box: tuple) -> int:
        """From where it was, or from where it was heading, in hundredths of the two boxes' size."""
        mine = self.box
        width, height = mine[4] + box[4] + 1, mine[5] + box[5] + 1
        across, down = box[2] + box[2] + box[4] - self.x, box[3] + box[3] + box[5] - self.y
        frames = self.missed
        still = max(abs(across) * 100 // width, abs(down) * 100 // height)
        moving = max(abs(across - self.dx * frames) * 100 // width, abs(down - self.dy * frames) * 100 // height)
        return min(still, moving) + abs(mine[4] + mine[5] - box[4] - box[5]) * 50 // (width + height)

    def covers(self, box: tuple) -> bool:
        """Whether a box is a second one on this item: a part of it, a frame around it, or another class for it."""
        _, _, x, y, w, h = self.box
        across = min(x + w, box[2] + box[4]) - max(x, box[2])
        if across <= 0:
            return False
        shared = across * (min(y + h, box[3] + box[5]) - max(y, box[3]))
        areas = w * h, box[4] * box[5]
        return 100 * shared > (_COVERED * min(areas) if box[0] == self.item else _COVERED_BY_ANOTHER * max(areas))


class BoxCounter(Counter):
    """For a detector. A frame's sightings are its boxes, as (class id, score, x, y, w, h), each judged by itself."""

    def __init__(self, settings: dict) -> None:
        Counter.__init__(self, settings)
        self._margin = settings["margin"]
        background = settings["background"]
        self._backgrounds = (background,) if isinstance(background, int) else background
        self._marginal = int(self._threshold * 1000) + _MARGINAL
        self._order = []  # type: list

    def step(self, sightings: list, accepted: bool, is_sample: bool = True) -> "tuple | list":
        tracks = self.tracks
        for track in tracks:
            track.missed += 1
        self._match(sightings, is_sample)
        if not is_sample:
            return ()
        events, gone = [], []  # type: list, list
        for track in tracks:
            if track.missed:
                track.absent += 1
            else:
                track.level += (int(track.score * 1000) - track.level) >> 2
            if not track.counted:
                self._vote(track, not (track.missed or track.doubted))
                track.doubted = False
                if track.votes >= self.agree:
                    self.changes += 1
                    track.counted, track.lead = True, 0
                    if not self.line and not self._has_returned(track):
                        events.append(Count(track))
                elif not track.votes and track.absent >= self._patience(track):
                    gone.append(track)
            elif track.absent >= self._release and (self.line or not self._may_be_hidden(track)):
                gone.append(track)
            if self.line and track.counted and not track.missed:
                direction = self.line.crossing(track, track.x, track.y)
                if direction:
                    events.append(Count(track, direction))
        self._end_sample(gone)
        return events

    def _match(self, boxes: list, is_sample: bool) -> None:
        """Decoders list boxes in much the same order each frame, so most find their track without a search."""
        order, threshold, backgrounds = self._order, self._threshold, self._backgrounds
        known = len(order)
        at = -1
        strays = None
        for box in boxes:
            at += 1
            item, score, x, y, w, h = box
            if not score >= threshold or item in backgrounds:
                continue
            track = order[at] if at < known else None
            if track and track.missed == 1 and track.item == item:
                across, down = x + x + w - track.x, y + y + h - track.y
                if -w < 3 * across < w and -h < 3 * down < h:
                    track.x += across
                    track.y += down
                    track.dx = (track.dx + across) >> 1
                    track.dy = (track.dy + down) >> 1
                    track.box, track.score = box, score
                    track.missed = track.absent = 0
                    track.lead = 0 if track.counted else track.lead + 1
                    continue
            if strays is None:
                strays = []
            strays.append(at)
        if strays:
            order += [None] * (len(boxes) - known)
            self._search(boxes, strays, is_sample)

    def _search(self, boxes: list, strays: list, is_sample: bool) -> None:
        """The nearest pairs of box and track first. A box left over is a new item, or a second on an old one."""
        order, pairs = self._order, []
        free = [track for track in self.tracks if track.missed and not self._is_hidden(track)]
        for at in strays:
            order[at] = None
            box = boxes[at]
            item, x, reach = box[0], box[2] + box[2] + box[4], box[4] + box[4]
            index = -1
            for track in free:
                index += 1
                if track.missed == 1 and abs(x - track.x) > reach + track.box[4]:
                    continue
                distance = track.distance(box)
                if track.item != item:
                    if distance < _SAME_PLACE:
                        pairs.append((distance + _NEAR) << 20 | at << 8 | index)
                elif distance < self._reach(track):
                    pairs.append(distance << 20 | at << 8 | index)
        pairs.sort()
        for pair in pairs:
            at, track = pair >> 8 & 0xFFF, free[pair & 0xFF]
            if track.missed and not order[at]:
                order[at] = track
                self._follow(track, boxes[at], is_sample)
        for _, at in sorted([(-boxes[at][1], at) for at in strays if not order[at]]):
            order[at] = self._new_track(boxes[at])

    def _reach(self, track: BoxTrack) -> int:
        """A new item's speed is not known yet. Far from one that has been lost, a box is more likely the next item."""
        if self.line:
            return _FIRST_REACH
        return _NEAR if track.absent > 1 else _REACH if track.counted and track.flickers else _FIRST_REACH

    def _follow(self, track: BoxTrack, box: tuple, is_sample: bool) -> None:
        x, y = box[2] + box[2] + box[4], box[3] + box[3] + box[5]
        track.dx = (track.dx + (x - track.x) // track.missed) >> 1
        track.dy = (track.dy + (y - track.y) // track.missed) >> 1
        track.flickers += track.absent > 0
        track.x, track.y, track.box = x, y, box
        track.missed = track.absent = 0
        if box[0] == track.item:
            track.score = box[1]
            track.lead = 0 if track.counted else track.lead + 1
            return
        track.lead -= is_sample or not track.counted
        if track.counted and track.lead <= -self._window:
            # Another class for this long is another item in the same place.
            track.counted = track.at_start = False
            track.recent, track.votes = (1 << self._window) - 1, self._window
            self.changes += 1
        if not track.counted and track.lead < 0:
            track.item, track.score, track.lead = box[0], box[1], 0

    def _new_track(self, box: tuple) -> "BoxTrack | None":
        for track in self.tracks:
            if not track.missed and track.covers(box):
                track.doubted = track.doubted or (box[0] != track.item and abs(track.score - box[1]) < self._margin)
                return None
        if len(self.tracks) >= MAX_TRACKS:
            return None
        track = BoxTrack(box, self._opening > 0)
        for hidden in self.tracks:
            # A glimpse of a hidden item is too little to confirm it, but shows that it has not gone.
            if self._is_hidden(hidden) and hidden.item == box[0] and track.distance(hidden.box) < _NEAR:
                hidden.absent = self._release
                hidden.flickers += 1
        if self.line:
            track.side = self.line.side_of(track.x, track.y)
        self.tracks.append(track)
        return track

    def _is_hidden(self, track: BoxTrack) -> bool:
        return track.counted and track.absent >= self._release

    def _may_be_hidden(self, track: BoxTrack) -> bool:
        """A box that was barely good enough has probably dipped, if it has done so at rest or if others stay."""
        box = track.box
        if track.level >= self._marginal or track.absent >= _LONG_MEMORY * self._release:
            return False
        is_still = _STILL * abs(track.dx) <= box[4] and _STILL * abs(track.dy) <= box[5]
        if is_still and track.absent < self._release * (1 + track.flickers):
            return True
        return min([other.absent for other in self.tracks]) < self._release // 2

    def _has_returned(self, track: BoxTrack) -> bool:
        """Whether a newly confirmed item is a hidden one, whose place it then takes."""
        for hidden in self.tracks:
            is_like = hidden.item == track.item and track.level < hidden.level + _STRONGER
            if is_like and self._is_hidden(hidden) and track.distance(hidden.box) < _REACH:
                track.flickers += hidden.flickers + 1
                hidden.counted, hidden.recent, hidden.votes = False, 0, 0
                return True
        return False
