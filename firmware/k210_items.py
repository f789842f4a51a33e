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
_LONGEST_LOG_SIDE = 4.0
_E = 2.718282
# In hundredths: of the union of two boxes, and of the smaller one.
_SAME_ITEM, _PART_OF_ITEM = 45, 75
_FILLS_PICTURE = 85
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
        if w > 0 and h > 0 and not _is_taken(x, y, w, h, boxes):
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


def _is_taken(x: int, y: int, w: int, h: int, boxes: list) -> bool:
    for left, top, width, height in boxes:
        across, down = min(x + w, left + width) - max(x, left), min(y + h, top + height) - max(y, top)
        if across > 0 and down > 0:
            shared, one, other = across * down, w * h, width * height
            if 100 * shared > min(_SAME_ITEM * (one + other - shared), _PART_OF_ITEM * min(one, other)):
                return True
    return False


def crop_region(box: tuple, width: int, height: int) -> tuple:
    """A square around the box, moved and cut to lie inside the picture."""
    x, y, w, h = box
    side = max(_LEAST_CROP_PX, max(w, h) * _CROP_HUNDREDTHS // 100)
    across, down = min(side, width), min(side, height)
    left, top = x + (w - across) // 2, y + (h - down) // 2
    return max(0, min(left, width - across)), max(0, min(top, height - down)), across, down


def crop(picture: "Any", box: tuple, side_px: int) -> "Any":
    """What the namer is shown. MaixPy enlarges ten times faster, by repeating pixels, if one side does not grow."""
    width, height = picture.width(), picture.height()
    left, top, across, down = crop_region(box, width, height)
    if across < width or down < height:
        picture = picture.cut(left, top, across, down)
    if across < side_px and down <= side_px:
        picture = picture.resize(side_px, down - 1)
    return picture.resize(side_px, side_px)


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
