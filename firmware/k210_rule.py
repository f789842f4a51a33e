"""The rejection rule: is a frame's best result an item, or UNKNOWN? The host replays logs through this same file."""

from math import exp, log

ACCEPTED = "A"
LOW_SCORE = "S"
LOW_MARGIN = "M"
BACKGROUND = "G"
NO_BOX = "N"
NOT_FINITE = "F"
DARK = "D"
TOO_MANY_BOXES = "O"

REJECTIONS = (LOW_SCORE, LOW_MARGIN, BACKGROUND, NO_BOX)
"""The model looked and saw no item. The other letters, ACCEPTED apart, mean that it could not look."""

REASONS = {
    LOW_SCORE: "score too low",
    LOW_MARGIN: "margin too small",
    BACKGROUND: "background",
    NO_BOX: "no box",
    NOT_FINITE: "output not finite",
    DARK: "picture is dark",
    TOO_MANY_BOXES: "more than 10 boxes",
}

NO_ITEM_REASON, UNKNOWN_ITEM_REASON = "nothing there", "unknown item"
UNKNOWN = -1
# Among items that are like no food, size alone decides which is the main one.
_SCORE_FLOOR = 0.05
_SURELY_BACKGROUND, _SURELY_FOOD = 0.5, 0.9

TOP = 5
# No network gives such values; boards that read the wrong memory as floats do.
IMPLAUSIBLE = 1e9
# Between these, a 32-bit sum has neither overflowed nor lost its terms.
_SMALLEST_SUM = 1e-20
_LARGEST_SUM = 1e30
_NO_VALUE = -2 * IMPLAUSIBLE
_NAN = float("nan")


def plausible(values: tuple) -> bool:
    return sum(map(abs, values)) < IMPLAUSIBLE


def _survey(values: tuple) -> tuple:
    """The ids of the five highest values, best first, and the sum of exp(value). The lower id wins a tie.

    It is one pass over local variables, which few values get far into: any use of sort() takes twice as long.
    """
    power = exp
    total = 0.0
    first = second = third = fourth = fifth = _NO_VALUE
    id1 = id2 = id3 = id4 = id5 = at = -1
    for value in values:
        at += 1  # enumerate() would allocate a tuple for each value.
        total += power(value)
        if value > fifth:
            if value > third:
                fifth, id5 = fourth, id4
                fourth, id4 = third, id3
                if value > second:
                    third, id3 = second, id2
                    if value > first:
                        second, id2 = first, id1
                        first, id1 = value, at
                    else:
                        second, id2 = value, at
                else:
                    third, id3 = value, at
            elif value > fourth:
                fifth, id5 = fourth, id4
                fourth, id4 = value, at
            else:
                fifth, id5 = value, at
    ids = [id1, id2, id3, id4, id5]
    return ids if id5 >= 0 else ids[: ids.index(-1)], total


def rank(values: tuple) -> tuple:
    """The ids of the five highest values, and the log-sum-exp of all. Values that are not finite give NaN."""
    try:
        ids, total = _survey(values)
        if _SMALLEST_SUM < total < _LARGEST_SUM and (len(ids) == TOP or len(ids) == len(values)):
            return ids, log(total)
    except (OverflowError, ValueError):
        pass
    if not plausible(values):
        return list(range(min(TOP, len(values)))), _NAN
    ids = sorted(range(len(values)), key=lambda at: (-values[at], at))[:TOP]
    highest = values[ids[0]]
    return ids, highest + log(sum([exp(value - highest) for value in values]))


class Item:
    """A thing that the finder boxed as (x, y, w, h), with the namer's score for each class."""

    def __init__(self, box: tuple, values: tuple, rule: "Rule") -> None:
        self.box, self.values = box, values
        self.decision, self.ids, self.score, _ = rule.classify(values, False)

    def is_known(self) -> bool:
        return self.decision == ACCEPTED

    def sighting(self) -> tuple:
        """As the counter, the LCD and the records take it: (class id or UNKNOWN, score, x, y, w, h)."""
        return (self.ids[0] if self.is_known() else UNKNOWN, self.score) + self.box


def _prominence(item: Item) -> float:
    return -(item.score + _SCORE_FLOOR) * (item.box[2] + item.box[3])


class Rule:
    def __init__(self, threshold: float, margin: float = 0.0, background: "int | list | tuple" = -1) -> None:
        """`background` is the id of the class that means "nothing known", or several ids."""
        self.threshold = threshold
        self.margin = margin
        self._backgrounds = (background,) if isinstance(background, int) else background

    def decide(self, class_id: int, score: float, runner_up: float) -> str:
        """`score` and `runner_up` are the probabilities of the best class and the next."""
        if not 0 <= score <= 1.001:
            return NOT_FINITE
        if class_id in self._backgrounds:
            return BACKGROUND
        if score < self.threshold:
            return LOW_SCORE
        if score - runner_up < self.margin:
            return LOW_MARGIN
        return ACCEPTED

    def classify(self, values: tuple, logits: bool = True) -> tuple:
        """Return (decision, ids of the top classes, the best one's probability, log-sum-exp or None)."""
        ids, lse = rank(values)
        score = values[ids[0]]
        runner_up = values[ids[1]] if len(ids) > 1 else _NO_VALUE
        if logits:
            if len(ids) == 1:
                # A lone logit is set against 0, which makes it a sigmoid. Against itself it would always score 1.
                lse = rank((score, 0.0))[1]
            # A NaN comes through to the score, which decide() refuses.
            score = exp(score - lse)
            return self.decide(ids[0], score, exp(runner_up - lse)), ids, score, lse
        decision = self.decide(ids[0], score, max(runner_up, 0.0)) if lse < IMPLAUSIBLE else NOT_FINITE
        return decision, ids, score, None

    def items(self, boxes: list, scores: list, is_sure: bool = True) -> list:
        """The main item, whose score times its size is greatest, comes first.

        A thing taught as background is none. A box that the finder is not sure of counts only if it is surely a food.
        """
        items = [Item(box, values, self) for box, values in zip(boxes, scores)]
        if not is_sure:
            return [item for item in items if item.is_known() and item.score >= _SURELY_FOOD]
        items = [item for item in items if item.decision != BACKGROUND or item.score < _SURELY_BACKGROUND]
        return sorted(items, key=_prominence)

    def detect(self, boxes: list) -> tuple:
        """Return (decision, class id, score) for boxes that start (class id, score, ...).

        The highest-scoring box speaks for the frame. Its margin is over the best box of another class.
        """
        if not boxes:
            return NO_BOX, -1, 0.0
        if not plausible(tuple([box[1] for box in boxes])):
            return NOT_FINITE, -1, 0.0
        best = max(boxes, key=lambda box: box[1])
        runner_up = max([0.0] + [box[1] for box in boxes if box[0] != best[0]])
        return self.decide(best[0], best[1], runner_up), best[0], best[1]
