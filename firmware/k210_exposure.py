"""Whether an RGB565 picture is black, and whether exposure and white balance have settled. It uses no hardware."""

STILL_MS, LONGEST_STILL_MS = 1000, 2000
"""How long the picture must keep its brightness. A sensor that was slow to get there also has a slow tail."""
SLOWEST_SENSOR_MS = 5000
GIVE_UP_MS = 12000
# Once even the slowest sensor has had its time, a little hunting or flicker is put up with.
_LENIENT_FROM_MS = 7000
_DRIFT, _LENIENT_DRIFT = 0.02, 0.06
_ZONES_A_SIDE, _SAMPLES_A_SIDE = 3, 5
# Outside these levels, of 255, a change of exposure does not show.
_BLACK, _WHITE = 12, 244
# In dim zones noise would pass for drift.
_DIM = 64
_DARK_SAMPLES = 61
_LIT_SAMPLES_NEEDED = 2


def is_dark(pixels: "bytes | memoryview") -> bool:
    """Whether the picture is black but for noise, as with a capped lens. A lit one is told in two samples."""
    count = len(pixels) // 2
    # The golden ratio spreads the samples over rows and columns alike.
    stride = count * 618 // 1000 | 1
    lit = 0
    for sample in range(1, _DARK_SAMPLES + 1):
        at = 2 * (sample * stride % count)
        # Any of the top three bits of red, green or blue: at least an eighth of full scale.
        if pixels[at] & 0xE7 or pixels[at + 1] & 0x1C:
            lit += 1
            if lit == _LIT_SAMPLES_NEEDED:
                return False
    return True


def zone_colours(pixels: "bytes | memoryview", width: int, height: int) -> list:
    """The mean red, green and blue of each of nine zones."""
    side, count = _ZONES_A_SIDE * _SAMPLES_A_SIDE, _SAMPLES_A_SIDE * _SAMPLES_A_SIDE
    columns = [(2 * step + 1) * width // (2 * side) for step in range(side)]
    rows = [(2 * step + 1) * height // (2 * side) for step in range(side)]
    zones = []
    for top in range(0, side, _SAMPLES_A_SIDE):
        for left in range(0, side, _SAMPLES_A_SIDE):
            red = green = blue = 0
            for row in rows[top : top + _SAMPLES_A_SIDE]:
                for column in columns[left : left + _SAMPLES_A_SIDE]:
                    at = 2 * (row * width + column)
                    value = pixels[at] << 8 | pixels[at + 1]
                    red += value >> 8 & 0xF8
                    green += value >> 3 & 0xFC
                    blue += value << 3 & 0xF8
            zones.append((red / count, green / count, blue / count))
    return zones


def _drift(before: list, after: list) -> float:
    """The largest share by which a colour has changed in most zones. Something that moves changes only a few."""
    largest = 0.0
    for colour in range(3):
        pairs = [(one[colour], other[colour]) for one, other in zip(before, after)]
        visible = [pair for pair in pairs if max(pair) > _BLACK and min(pair) < _WHITE]
        changes = [(new - old) / max(old, _DIM) for old, new in visible]
        if changes:
            largest = max(largest, abs(sorted(changes)[len(changes) // 2]))
    return largest


class Settling:
    """Follows the pictures of a sensor that has been reset. Times count from that reset."""

    def __init__(self) -> None:
        self._zones = []  # type: list
        self._first_ms = self._changed_ms = 0

    def is_steady(self, zones: list, now_ms: int) -> bool:
        if not self._zones:
            self._zones, self._first_ms, self._changed_ms = zones, now_ms, now_ms
        elif _drift(self._zones, zones) > (_DRIFT if now_ms < _LENIENT_FROM_MS else _LENIENT_DRIFT):
            self._zones, self._changed_ms = zones, now_ms
        is_blank = all(max(zone) <= _BLACK or min(zone) >= _WHITE for zone in zones)
        if is_blank and now_ms < SLOWEST_SENSOR_MS:
            return False
        return now_ms - self._changed_ms >= min(LONGEST_STILL_MS, STILL_MS + (self._changed_ms - self._first_ms) // 3)
