"""Notices from a model's mistakes that its labels are in the wrong order."""

from collections import Counter
from collections.abc import Iterable, Sequence

Order = dict[int, int]
"""For an output of the model, the class that it really stands for."""

_LEAST_GAIN = 0.25
"""Of all pictures, for an order that the mistakes themselves do not spell out."""


def likeliest_order(pairs: Sequence[tuple[int, int]], names: Sequence[str]) -> list[str] | None:
    """The labels as the outputs really come, from the answer and the right class of each picture.

    None where the mistakes look like ordinary ones.
    """

    def right_with(order: Sequence[str]) -> int:
        return sum(order[answer] == names[right] for answer, right in pairs if answer >= 0)

    ids = list(range(len(names)))
    usual = [
        sorted(ids, key=names.__getitem__),
        ids[::-1],
        sorted(ids, key=str),
        ids[1:] + ids[:1],
        ids[-1:] + ids[:-1],
    ]
    needed = right_with(names) + max(3, _LEAST_GAIN * len(pairs))
    # One class that is taken for its neighbour would fit a shift, so at least two must come right.
    orders = [
        [names[one] for one in order]
        for order in usual
        if len({right for answer, right in pairs if answer >= 0 and order[answer] == right != answer}) > 1
    ]
    orders = [order for order in orders if right_with(order) >= max(needed, len(pairs) / 2)]
    return max(filter(None, [*orders, _seen_order(pairs, names)]), key=right_with, default=None)


def _observed_order(pairs: Iterable[tuple[int, int]]) -> Order:
    """From the answer and the right class of each photo."""
    counts, order = Counter(pairs), Order()
    sizes = Counter(right for _, right in counts.elements())
    for (answer, right), count in counts.most_common():
        # One photo would fit any order. So would a minority of a class, or an output that also finds its own class.
        if count > max(1, sizes[right] / 2, 3 * counts[answer, answer]) and min(answer, right) >= 0:
            order.setdefault(answer, right)
    return order


def _cycles(order: Order) -> Order:
    """The moves that only exchange labels."""
    closed = {answer: right for answer, right in order.items() if right in order}
    while len(closed) < len(order):
        order, closed = closed, {answer: right for answer, right in closed.items() if right in closed}
    return closed


def _seen_order(pairs: Sequence[tuple[int, int]], names: Sequence[str]) -> list[str] | None:
    order = _observed_order(pairs)
    # A class with no photos, or one that the model is poor at, leaves a chain open. Its ends must meet.
    starts = [answer for answer in order if answer not in order.values()]
    for start in starts:
        chain = [start]
        while chain[-1] in order and order[chain[-1]] not in chain:
            chain.append(order[chain[-1]])
        if len(chain) > 2:
            order.setdefault(chain[-1], start)
    order = _cycles(order)
    if not order or len(set(order.values())) < len(order):
        return None
    return [names[order.get(output, output)] for output in range(len(names))]
