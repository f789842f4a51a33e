"""What a model's answers show by themselves, with no picture and no model at hand."""

from collections import Counter, defaultdict
from collections.abc import Sequence, Set
from statistics import median
from typing import NamedTuple

from k210_host.judging.diagnosis.causes import Finding
from k210_host.judging.diagnosis.label_order import likeliest_order
from k210_host.judging.scene import USUAL_THRESHOLD

_MOST = 0.6
_FEW_CLASSES, _SHARE_AMONG_FEW = 5, 0.06
_FIRM = 0.85
_SOME_DOUBT = 0.02
"""A food that is confused with another still gets at least this score, where an unrelated one gets none."""
_NEARLY_ALL, _REAL_DOUBT = 0.85, 0.05
"""The score that two foods hold together, and that the right one keeps, where a model is torn between them."""
LEAST_WRONG, MANY_WRONG = 5, 0.2
"""A count and a share of pictures, which ordinary mistakes do not both reach."""
_SMALL_SIDE = 0.25


class Answer(NamedTuple):
    """What a model made of one picture."""

    accepted: bool
    ranking: Sequence[tuple[str, float]]
    """The best foods with their scores, best first, whether accepted or not."""
    nothing: bool = False
    """It found no item, or took the picture for background."""
    side: float | None = None
    """The main item's longer side as a share of the picture's, where the model gives a box."""

    @property
    def label(self) -> str | None:
        return None if self.nothing or not self.ranking else self.ranking[0][0]

    @property
    def score(self) -> float:
        return self.ranking[0][1] if self.label else 0.0

    def score_of(self, labels: Set[str]) -> float:
        return next((score for label, score in self.ranking if label in labels), 0.0)

    def is_right(self, truth: Set[str]) -> bool:
        """An empty `truth` is a picture in which nothing may be accepted."""
        return self.accepted and self.label in truth if truth else not self.accepted

    def names(self, truth: Set[str], threshold: float) -> bool:
        return self.label in truth and self.score >= threshold


Scored = Sequence[tuple[frozenset[str], Answer]]
"""For each picture, the labels that are right and the answer."""


def wrong_label_order(known: Scored, names: Sequence[str]) -> Finding | None:
    pairs = id_pairs(known, names)
    if not (order := likeliest_order(pairs, names)):
        return None
    before, after = (sum(one[said] == names[right] for said, right in pairs) for one in (names, order))
    moves = [f"{given} is really {true}" for given, true in zip(names, order, strict=True) if given != true]
    listed = ", ".join(moves[:4]) + (f" and {len(moves) - 4} more" if len(moves) > 4 else "")
    evidence = f"{listed}: in that order {after} of {len(pairs)} pictures are right, and now {before}"
    return Finding("label_order", evidence, share=after / len(pairs))


def id_pairs(known: Scored, names: Sequence[str]) -> list[tuple[int, int]]:
    """The answer and the right class of each picture of one class that got an answer."""
    ids = {name: class_id for class_id, name in enumerate(names)}
    return [(ids[answer.label], ids[min(truth)]) for truth, answer in known if len(truth) == 1 and answer.label]


def mended_by_threshold(known: Scored) -> int:
    """How many rejected pictures would be right at the usual threshold, with no margin."""
    return sum(answer.names(truth, USUAL_THRESHOLD) and not answer.accepted for truth, answer in known)


def threshold_too_high(known: Scored, threshold: float) -> Finding:
    wrong = [(truth, answer) for truth, answer in known if not answer.is_right(truth)]
    scores = sorted(answer.score for truth, answer in wrong if answer.label in truth)
    evidence = (
        f"in {len(scores)} of the {len(wrong)} wrong pictures the best class is the right one, with a median score of "
        f"{median(scores):.2f}, and the threshold of {threshold:g} or the margin rejects it"
    )
    lower = min(USUAL_THRESHOLD, max(0.05, round(scores[len(scores) // 4], 2)))
    return Finding("threshold", evidence, options=("--threshold", f"{lower:g}", "--negatives", "OTHER_FOOD"))


def _mixed_up(known: Scored) -> Scored:
    """The wrong pictures of the two foods that are most often taken for each other, or rejected as a close call."""
    by_pair = defaultdict(list)
    for truth, answer in known:
        other = _other_food(truth, answer)
        if other and not answer.is_right(truth) and 2 * answer.score_of({other}) >= answer.score_of(truth):
            by_pair[frozenset({min(truth), other})].append((truth, answer))
    return max(by_pair.values(), key=len, default=[])


def _other_food(truth: Set[str], answer: Answer) -> str:
    return next((label for label, _ in answer.ranking if label not in truth), "") if answer.label else ""


def _score_of_both(mixed: Scored) -> float:
    return median(answer.score_of(truth) + answer.score_of({_other_food(truth, answer)}) for truth, answer in mixed)


def confused_pair(known: Scored, classes: int, least_share: float = _MOST) -> Finding | None:
    """Two foods that are firmly taken for each other, in that share of the wrong pictures."""
    wrong, mixed = sum(not answer.is_right(truth) for truth, answer in known), _mixed_up(known)
    if not mixed or len(mixed) < least_share * wrong:
        return None
    if median(answer.score for _, answer in mixed) < USUAL_THRESHOLD and _score_of_both(mixed) < _NEARLY_ALL:
        return None
    directions = Counter((min(truth), _other_food(truth, answer)) for truth, answer in mixed)
    (shown, said), count = directions.most_common(1)[0]
    evidence = f"{shown} is mixed up with {said} in {count} of the {wrong} wrong pictures"
    if count < len(mixed):
        evidence += f", and {said} with {shown} in {len(mixed) - count}"
    if 2 * sum(_is_close(truth, answer, classes) for truth, answer in mixed) >= len(mixed):
        return Finding("confusion", f"{evidence}; in most, the two come first and second")
    if len({truth for truth, _ in known}) > 1:
        return Finding("confusion", f"{evidence}, while the other classes keep their labels")
    evidence += f", with hardly any score for {shown}, which is rare between foods that look alike"
    # A food under another's name is recognised as firmly as ever, where a strange picture leaves the model in doubt.
    if median(answer.score / sum(score for _, score in answer.ranking) for _, answer in mixed) < _FIRM:
        return Finding("unfamiliar", evidence, alternatives=("label_order", "confusion"))
    return Finding("label_order", evidence, alternatives=("confusion", "unfamiliar"))


def costly_confusion(known: Scored, classes: int) -> Finding | None:
    """One that stands out from the ordinary mistakes of a model that does well on the whole."""
    mixed, sizes = _mixed_up(known), Counter(min(truth) for truth, _ in known)
    if len(mixed) < LEAST_WRONG:
        return None
    lost, (truth, answer) = Counter(min(truth) for truth, _ in mixed), mixed[0]
    costs_both = len(mixed) >= MANY_WRONG * (sizes[min(truth)] + sizes[_other_food(truth, answer)])
    costs_one = any(count >= _MOST * sizes[food] for food, count in lost.items())
    return confused_pair(known, classes, least_share=1 / 3) if costs_both or costs_one else None


def is_torn(known: Scored, classes: int, can_reject: bool) -> bool:
    """Whether the model is sure of the item, and unsure only of which of two foods it is.

    A few classes share all of the score whatever the picture, unless the model `can_reject` them all.
    """
    if not (can_reject or classes > _FEW_CLASSES) or not (mixed := _mixed_up(known)):
        return False
    right_score = median(answer.score_of(truth) for truth, answer in mixed)
    return _score_of_both(mixed) >= _NEARLY_ALL and right_score >= _REAL_DOUBT


def _is_close(truth: Set[str], answer: Answer, classes: int) -> bool:
    if classes <= _FEW_CLASSES:
        return answer.score_of(truth) >= _SHARE_AMONG_FEW * answer.score
    return answer.score_of(truth) >= _SOME_DOUBT or any(label in truth for label, _ in answer.ranking[:2])


def small_items(sides: Sequence[float | None]) -> Finding | None:
    """From the item's longer side in each wrong picture, as a share of the picture's."""
    small = [side for side in sides if side is not None and side < _SMALL_SIDE]
    if not small or len(small) < _MOST * len(sides):
        return None
    where = f"in {len(small)} of {len(sides)} wrong pictures"
    return Finding("small", f"{where} the item spans only about {median(small):.0%} of the picture's side")


def why_missed(known: Scored, threshold: float, classes: int, untried: tuple[str, ...] = ()) -> Finding:
    """For pictures of known foods, once nothing else explains them. `untried` are causes that could not be tested."""
    wrong = [(truth, answer) for truth, answer in known if not answer.is_right(truth)]
    if 2 * mended_by_threshold(known) >= len(wrong):
        return threshold_too_high(known, threshold)
    if small := small_items([answer.side for _, answer in wrong]):
        return small
    if confusion := confused_pair(known, classes):
        return confusion._replace(alternatives=tuple(dict.fromkeys(confusion.alternatives + untried)))
    just_under = sum(answer.names(truth, _MOST * threshold) for truth, answer in wrong)
    if just_under >= _MOST * len(wrong):
        return threshold_too_high(known, threshold)._replace(alternatives=("unfamiliar",))
    labels = Counter(answer.label for _, answer in wrong if answer.label)
    evidence = f"the model finds no item in {len(wrong) - labels.total()} of the {len(wrong)} wrong pictures"
    if 2 * labels.total() > len(wrong):
        commonest = ", ".join(label for label, _ in labels.most_common(3)) + (" and others" if len(labels) > 3 else "")
        score = median(answer.score for _, answer in wrong)
        evidence = f"the {len(wrong)} wrong pictures are taken for {commonest}, with a median score of {score:.2f}"
        if score < _SOME_DOUBT:
            evidence = (
                f"in most of the {len(wrong)} wrong pictures the model sees an item that is like none of its foods"
            )
    elif threshold > USUAL_THRESHOLD and untried:
        return Finding("threshold", f"{evidence}, at a threshold as high as {threshold:g}", ("unfamiliar", *untried))
    tried = "" if untried else "; no change of colours, range, layout, size or direction mends them"
    return Finding("unfamiliar", evidence + tried, untried)


def why_accepted(others: Sequence[Answer], known: Scored, threshold: float) -> Finding:
    """For pictures in which nothing may be accepted."""
    accepted = [answer for answer in others if answer.accepted]
    score, (said, count) = median(one.score for one in accepted), Counter(a.label for a in accepted).most_common(1)[0]
    evidence = f"{len(accepted)} of {len(others)} pictures with no known food are accepted, at a median of {score:.2f}"
    rights = sorted(answer.score for truth, answer in known if answer.label in truth)
    # With known photos at hand, a higher threshold is one that keeps most of them.
    higher = round(rights[len(rights) // 4] if rights else USUAL_THRESHOLD + 0.1, 2)
    left = sum(answer.score >= higher for answer in accepted)
    if 3 * left <= len(accepted):
        evidence += f"; a threshold of {higher:g} in place of {threshold:g} would leave {left}"
        return Finding("threshold", evidence, options=("--threshold", f"{higher:g}"))
    if threshold < _MOST * USUAL_THRESHOLD and score < USUAL_THRESHOLD:
        return Finding(
            "threshold", f"{evidence}, over a threshold of only {threshold:g}", options=("--threshold", "0.5")
        )
    evidence += f", {count} of them as {said}. The model has not learnt to reject such pictures"
    return Finding("unfamiliar", evidence, () if rights else ("threshold",))
