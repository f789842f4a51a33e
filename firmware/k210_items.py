"""From the finder's output to boxes, and from a box to what the namer is shown. The host runs this same file."""

from math import log

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MOST_ITEMS = 10
# Of the finder's threshold: what its best guess must score, where no box reaches the threshold itself.
_GUESS_SHARE = 0.4

# The finder answers for places this far apart. Each cell of its map holds 2x2 of them.
_PLACE_PX = 16
_MOST_CANDIDATES = 48
# A thinner box is a sliver of something that lies outside the picture.
_LEAST_SIDE_PX = 6
_LONGEST_LOG_SIDE = 4.0
_E = 2.718282
# In hundredths: of the union of two boxes, and of the smaller one.
_SAME_ITEM, _PART_OF_ITEM = 45, 75
_FILLS_PICTURE, _LONG_ITEM = 85, 70
_CROP_HUNDREDTHS, _LEAST_CROP_PX = 115, 16


def find_boxes(output: "Any", width: int, height: int, least_score: float) -> list:
    """Each box as (x, y, w, h), the surest first."""
    columns, rows = width // (2 * _PLACE_PX), height // (2 * _PLACE_PX)
    cells = columns * rows
    places, least = 4 * cells, log(least_score / (1 - least_score))
    logits = tuple(output[0:places])
    boxes = []  # type: list
    for _, at in sorted([(-logits[at], at) for at in range(places) if logits[at] > least])[:_MOST_CANDIDATES]:
        quarter, cell = at // cells, at % cells
        x, w = _span(2 * (cell % columns) + quarter % 2 + output[at + places], output[at + 3 * places], width)
        y, h = _span(2 * (cell // columns) + quarter // 2 + output[at + 2 * places], output[at + 4 * places], height)
        if min(w, h) >= _LEAST_SIDE_PX and not _is_taken((x, y, w, h), boxes):
            boxes.append((x, y, w, h))
    return boxes[:MOST_ITEMS]


def boxes_or_guess(output: "Any", width: int, height: int, least_score: float) -> tuple:
    """The boxes, and whether the finder is sure of them. Where it is sure of nothing, it gives its best guess."""
    boxes = find_boxes(output, width, height, least_score)
    return boxes or find_boxes(output, width, height, least_score * _GUESS_SHARE)[:1], bool(boxes)


def _span(place: float, log_side: float, limit_px: int) -> tuple:
    centre, half = (place + 0.5) * _PLACE_PX, _E ** min(log_side, _LONGEST_LOG_SIDE) * _PLACE_PX / 2
    start = max(0, int(centre - half + 0.5))
    return start, min(limit_px, int(centre + half + 0.5)) - start


def _shared_area(one: tuple, other: tuple) -> int:
    across = min(one[0] + one[2], other[0] + other[2]) - max(one[0], other[0])
    return across * max(0, min(one[1] + one[3], other[1] + other[3]) - max(one[1], other[1])) if across > 0 else 0


def _is_taken(box: tuple, boxes: list) -> bool:
    for other in boxes:
        shared, area, other_area = _shared_area(box, other), box[2] * box[3], other[2] * other[3]
        if 100 * shared > min(_SAME_ITEM * (area + other_area - shared), _PART_OF_ITEM * min(area, other_area)):
            return True
    return False


def crop_region(box: tuple, width: int, height: int) -> tuple:
    """A square around the box, moved and cut to lie inside the picture."""
    x, y, w, h = box
    side = max(_LEAST_CROP_PX, max(w, h) * _CROP_HUNDREDTHS // 100)
    across, down = min(side, width), min(side, height)
    left, top = x + (w - across) // 2, y + (h - down) // 2
    return max(0, min(left, width - across)), max(0, min(top, height - down)), across, down


def crop(picture: "Any", box: tuple, side_px: int, boxes: "list | tuple" = ()) -> "Any":
    """What the namer is shown of one of `boxes`."""
    width, height = picture.width(), picture.height()
    left, top, across, down = region = crop_region(box, width, height)
    if across < width or down < height:
        picture = picture.cut(left, top, across, down)
    if across < side_px and down <= side_px:
        # MaixPy enlarges ten times faster, by repeating pixels, as long as one side does not grow.
        picture = picture.resize(side_px, down - 1)
    picture = picture.resize(side_px, side_px)
    if _is_long(box) and [other for other in boxes if other != box and _shared_area(other, region)]:
        _cover_sides(memoryview(picture.to_bytes()), box, region, side_px)
    return picture


def _is_long(box: tuple) -> bool:
    return 100 * min(box[2:]) < _LONG_ITEM * max(box[2:])


def _cover_sides(pixels: memoryview, box: tuple, region: tuple, side_px: int) -> None:
    """A long item's square holds its neighbours too, which may be named in its place. The table's colour hides them."""
    axis = 1 if box[2] > box[3] else 0
    start, margin = box[axis] - region[axis], box[axis + 2] // 12
    first = max(0, (start - margin) * side_px // region[axis + 2])
    end = min(side_px, (start + box[axis + 2] + margin) * side_px // region[axis + 2])
    row_bytes = 2 * side_px
    corner = first * (row_bytes if axis else 2)
    blank = memoryview(bytes(pixels[corner : corner + 2]) * side_px)
    if axis:
        spans = [(row * row_bytes, row_bytes) for row in range(side_px) if not first <= row < end]
    else:
        rows = range(0, side_px * row_bytes, row_bytes)
        spans = [(at, 2 * first) for at in rows] + [(at + 2 * end, row_bytes - 2 * end) for at in rows]
    for at, size in spans:
        # Assigning to a slice of the whole would also move all that follows it.
        pixels[at : at + size][:] = blank[:size]


def parts_to_name(box: tuple, width: int, height: int) -> list:
    """The box. The pieces of a heap that fills the picture are too small in that, so its middle is named as well."""
    if 100 * box[2] < _FILLS_PICTURE * width or 100 * box[3] < _FILLS_PICTURE * height:
        return [box]
    return [box, (width // 4, height // 4, width // 2, height // 2)]


def blended(scores: list) -> tuple:
    """From the scores of those parts to the item's."""
    if len(scores) == 1:
        return scores[0]
    return tuple([(whole + middle) / 2 for whole, middle in zip(*scores)])
