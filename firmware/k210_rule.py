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

TOP = 5
# No network gives such values; boards that read the wrong memory as floats do.
IMPLAUSIBLE = 1e9
# exp() of anything smaller, summed over every class, fits a 32-bit float.
_SAFE_EXPONENT = 60


def plausible(values: tuple) -> bool:
    return -IMPLAUSIBLE < sum(values) < IMPLAUSIBLE


def top_classes(values: tuple) -> list:
    """The ids of the five highest values, best first; the lower id wins a tie."""
    if not plausible(values):
        return list(range(min(TOP, len(values))))
    # Sorting without a key function stays inside the interpreter's C code.
    ranked = sorted(values)
    ids = []
    previous = None
    for _ in range(min(TOP, len(ranked))):
        value = ranked.pop()
        ids.append(values.index(value, ids[-1] + 1 if value == previous else 0))
        previous = value
    return ids


def log_sum_exp(logits: tuple, highest: float) -> float:
    if -_SAFE_EXPONENT < highest < _SAFE_EXPONENT:
        return log(sum(map(exp, logits)))
    return highest + log(sum([exp(logit - highest) for logit in logits]))


class Rule:
    def __init__(self, threshold: float, margin: float = 0.0, background: int = -1) -> None:
        self.threshold = threshold
        self.margin = margin
        self.background = background

    def decide(self, class_id: int, score: float, runner_up: float) -> str:
        """`score` and `runner_up` are the probabilities of the best class and the next."""
        if not 0 <= score <= 1.001:
            return NOT_FINITE
        if class_id == self.background:
            return BACKGROUND
        if score < self.threshold:
            return LOW_SCORE
        if score - runner_up < self.margin:
            return LOW_MARGIN
        return ACCEPTED

    def classify(self, values: tuple, logits: bool = True) -> tuple:
        """Return (decision, ids of the top classes, the best one's probability, log-sum-exp or None)."""
        ids = top_classes(values)
        if not plausible(values):
            return NOT_FINITE, ids, 0.0, float("nan") if logits else None
        score = values[ids[0]]
        runner_up = values[ids[1]] if len(ids) > 1 else None
        lse = None
        if logits:
            lse = log_sum_exp(values, score)
            score = exp(score - lse)
            runner_up = None if runner_up is None else exp(runner_up - lse)
        return self.decide(ids[0], score, runner_up or 0.0), ids, score, lse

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
