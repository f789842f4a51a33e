"""The order in which causes are tried. docs/internals/diagnosis.md gives the method and what it was measured at."""

from collections.abc import Mapping, Sequence

from k210_host.inference.model import Model, Precision
from k210_host.judging.diagnosis.answers import (
    LEAST_WRONG,
    MANY_WRONG,
    Answer,
    Scored,
    confused_pair,
    costly_confusion,
    is_torn,
    mended_by_threshold,
    small_items,
    threshold_too_high,
    why_accepted,
    why_missed,
    wrong_label_order,
)
from k210_host.judging.diagnosis.causes import Finding
from k210_host.judging.diagnosis.changes import (
    SLIGHT_LOSSES,
    board_changes,
    compiler_changes,
    input_changes,
    picture_changes,
)
from k210_host.judging.diagnosis.experiments import Bench, Example, Mend, is_sure, spread
from k210_host.judging.diagnosis.lessons import edited_order, with_lessons
from k210_host.judging.diagnosis.quality import item_side, poor_pictures
from k210_host.judging.scene import USUAL_THRESHOLD

MOST_PICTURES = 96
"""That experiments are run on."""
_MEASURED_PICTURES = 16
_MOST_LOSS = 0.1
_NEAR_ENOUGH = 0.75
_CLEAR_GAP = 0.25
"""In a score."""
_SAME_SCORES = 0.06
"""Room for the kmodel's rounding, summed over a picture's best classes."""
_NETWORK_WORDS = {"fp32": "the float model", "int8": "the kmodel"}


def diagnose(
    model: Model,
    examples: Sequence[Example],
    answers: Mapping[Precision, Sequence[Answer]],
    *,
    misses: bool,
    false_accepts: bool = False,
) -> Finding | None:
    """The likeliest cause of too many `misses` of known foods, or of too many `false_accepts` of other things.

    With neither, it names only a fault that is beyond luck.
    """
    main: Precision = "int8" if "int8" in answers else "fp32"
    rows = [row for row, example in enumerate(examples) if example.truth]
    known = {name: [(examples[row], found[row]) for row in rows] for name, found in answers.items()}
    finding = _Misses(Bench(model), known, main, misses).finding() if rows else None
    others = [answer for example, answer in zip(examples, answers[main], strict=True) if not example.truth]
    if finding is None and false_accepts and any(answer.accepted for answer in others):
        return why_accepted(others, _by_truth(known[main]), model.manifest.thresholds.score)
    return finding


def diagnose_frames(model: Model, examples: Sequence[Example], board: Sequence[Answer]) -> Finding | None:
    """For the kept pictures of a scene's wrong frames, with what the board made of each."""
    bench, paths = Bench(model), [example.path for example in examples]
    answers = {precision: bench.answers(precision, paths) for precision in model.networks}
    if fault := _board_fault(bench, examples, board, answers["int8"]):
        return fault
    truth = examples[0].truth
    if not truth:
        return None
    # Where the simulator and the board part on a close call, the board's is the answer to explain.
    is_better_here = all(answer.is_right(truth) for answer in answers["int8"])
    answers["int8"] = [one if not one.is_right(truth) else was for one, was in zip(answers["int8"], board, strict=True)]
    known = {name: list(zip(examples, found, strict=True)) for name, found in answers.items()}
    found = _Misses(bench, known, "int8", failing=True).finding()
    return found._replace(alternatives=(*found.alternatives, "board")) if found and is_better_here else found


def _board_fault(
    bench: Bench, examples: Sequence[Example], board: Sequence[Answer], simulated: Sequence[Answer]
) -> Finding | None:
    manifest, truth = bench.model.manifest, examples[0].truth
    # A detector reports no box under its threshold, so its score there may be just under it.
    hidden = manifest.thresholds.score - _CLEAR_GAP / 2 if manifest.detection else 0.0

    # A kept picture is a lossy copy, so the gap must also dwarf what a little more loss does to the score.
    again = [bench.answers("int8", (one.path for one in examples), change) for change in SLIGHT_LOSSES]

    def differs(theirs: Answer, *ours: Answer) -> bool:
        labels = truth or {theirs.label or ""}
        scores, board_score = [one.score_of(labels) for one in ours], theirs.score_of(labels)
        gap = min(scores) - max(board_score, hidden) if truth else board_score - max(scores)
        is_right = ours[0].label in truth if truth else not ours[0].accepted
        needed = _CLEAR_GAP * (2 if truth and theirs.label in truth else 1)
        return is_right and gap >= max(needed, 2 * (max(scores) - min(scores)))

    if 2 * (count := sum(map(differs, board, simulated, *again))) < len(board):
        return None
    evidence = (
        f"the simulator runs the same kmodel on {len(board)} pictures that the board got wrong, and gets {count} right"
    )
    theirs = list(zip(examples, board, strict=True))
    if not any(answer.ranking for answer in board):
        return Finding("board", evidence)
    change = min(board_changes(manifest.input), key=lambda one: bench.gap("int8", theirs, one))
    if bench.gap("int8", theirs, change) >= bench.gap("int8", theirs) / 2:
        return Finding("board", evidence)
    return Finding(
        "board", f"{evidence}. The board answers as the simulator does with {change.text}", mistake=change.cause
    )


def _by_truth(scored: Sequence[tuple[Example, Answer]]) -> Scored:
    return [(example.truth, answer) for example, answer in scored]


class _Misses:
    """Pictures of known foods. Whatever the pictures can prove comes before what the answers only suggest."""

    def __init__(
        self, bench: Bench, known: Mapping[Precision, Sequence[tuple[Example, Answer]]], main: Precision, failing: bool
    ) -> None:
        self._bench, self._all, self._main, self._failing = bench, known, main, failing
        self._some = {name: spread(scored, MOST_PICTURES) for name, scored in known.items()}
        self._manifest = bench.model.manifest
        # Experiments leave the threshold out of it, so that a high one neither hides a mend nor calls for one.
        self._threshold = min(self._manifest.thresholds.score, USUAL_THRESHOLD)

    def finding(self) -> Finding | None:
        scored, manifest = _by_truth(self._all[self._main]), self._manifest
        bundle, order = self._bench.model.bundle, wrong_label_order(scored, manifest.names)
        if bundle and bundle.lessons_path and (edited := edited_order(bundle._replace(manifest=manifest))):
            return edited
        if weaker := self._weaker_network():
            return self._between_networks(weaker, order)
        if order:
            # Swapped colours exchange some labels too, and then mend as many.
            mended = self._input_mistake(self._main, sure=False)
            if mended and (mended.share or 0) >= (order.share or 0):
                return mended._replace(alternatives=("label_order",) * (mended.share == order.share))
            return order
        if not self._failing:
            return self._beyond_doubt(scored)
        if all(answer.is_right(truth) for truth, answer in scored):
            return None
        if poor := self._poor_pictures():
            return poor
        found = self._unless_luck(self._any_mend(), confused_pair(scored, len(manifest.labels)), scored)
        return found or self._small_items() or self._from_answers(scored)

    def _unless_luck(self, mend: Finding | None, confusion: Finding | None, scored: Scored) -> Finding | None:
        """Almost any change tips a close call between two foods. A real fault's mend leaves few mistakes in either."""
        manifest = self._manifest
        if not (mend and confusion and is_torn(scored, len(manifest.labels), bool(manifest.finder))):
            return mend
        wrong = sum(not answer.names(truth, self._threshold) for truth, answer in scored) / len(scored)
        if len({truth for truth, _ in scored}) > 1 and 1 - (mend.share or 0) <= MANY_WRONG * wrong:
            return mend
        undecided = confusion._replace(alternatives=(mend.cause, *mend.alternatives))
        return with_lessons(undecided, self._bench, self._wrong())

    def _from_answers(self, scored: Scored) -> Finding:
        finding = why_missed(scored, self._manifest.thresholds.score, len(self._manifest.labels))
        return with_lessons(finding, self._bench, self._wrong())

    def _beyond_doubt(self, scored: Scored) -> Finding | None:
        """Every model gets some pictures wrong, so one that does well enough is blamed only for what is proved."""
        confusion = costly_confusion(scored, len(self._manifest.labels))
        if mistake := self._input_mistake("fp32" if "fp32" in self._all else "int8", sure=True):
            return self._unless_luck(mistake, confusion, scored)
        many = max(LEAST_WRONG, MANY_WRONG * len(scored))
        if sum(not answer.is_right(truth) for truth, answer in scored) >= many and (poor := self._poor_pictures()):
            return poor
        if mended_by_threshold(scored) >= many and not self._manifest.thresholds.tuned:
            return threshold_too_high(scored, self._manifest.thresholds.score)
        return confusion

    def _weaker_network(self) -> Precision | None:
        if len(self._all) < 2:
            return None
        floats, integers = (self._rights(name) for name in ("fp32", "int8"))
        gained, lost = (
            sum(a and not b for a, b in zip(*pair, strict=True)) for pair in ((integers, floats), (floats, integers))
        )
        more, fewer = max(gained, lost), min(gained, lost)
        if more - fewer > _MOST_LOSS * len(floats) and (is_sure(more, fewer) or 2 * (more - fewer) >= len(floats)):
            scores = [sum(answer.score_of(one.truth) for one, answer in self._all[name]) for name in self._all]
            if abs(scores[0] - scores[1]) > _MOST_LOSS * len(floats):
                return "fp32" if gained > lost else "int8"
        return None

    def _rights(self, precision: Precision) -> list[bool]:
        return [answer.names(example.truth, self._threshold) for example, answer in self._all[precision]]

    def _between_networks(self, weaker: Precision, order: Finding | None) -> Finding:
        floats, integers, total = sum(self._rights("fp32")), sum(self._rights("int8")), len(self._all["fp32"])
        facts = f"of {total} pictures the float model gets {floats} firmly right, and the kmodel {integers}"
        if weaker == "fp32":
            mistake = self._input_mistake("fp32", sure=False)
            unusual = Finding("range", f"{facts}; no usual range mends it, so the ONNX file may be another network")
            return (mistake or unusual._replace(alternatives=("label_order",)))._replace(network="fp32")
        mistake = self._input_mistake("int8", sure=False)
        # Less contrast also eases a kmodel that was calibrated too narrowly, but does not bring it all the way back.
        mistake = mistake if mistake and (mistake.share or 0) >= _NEAR_ENOUGH * floats / total else None
        if not (mistake and mistake.cause != "range"):
            mistake = self._imitated_mistake() or mistake
        if mistake:
            alternatives = ("label_order",) * bool(order and order.share == mistake.share)
            # The float model is right as the bundle feeds it, so compiling it again mends the kmodel.
            return mistake._replace(options=(), network="int8", alternatives=alternatives)
        unexplained = Finding("quantisation", f"{facts}; no mistake in its input explains that")
        return order or self._wrecked_input(facts) or unexplained

    def _imitated_mistake(self) -> Finding | None:
        """A change that loses detail cannot be undone for the kmodel, but it can be done to the float model."""
        pairs = zip(self._some["fp32"], self._some["int8"], strict=True)
        scored = [
            (one._replace(truth=frozenset({theirs.label})), ours) for (one, ours), (_, theirs) in pairs if theirs.label
        ]
        mends = self._bench.mends("fp32", scored, board_changes(self._manifest.input), 0, must_be_sure=False)
        if not mends or mends[0].after < _NEAR_ENOUGH * mends[0].total:
            return None
        change, _, after, total, _ = mends[0]
        evidence = f"the kmodel answers as the float model does with {change.text}, on {after} of {total} pictures"
        return Finding(change.cause, evidence, share=after / total)

    def _wrecked_input(self, facts: str) -> Finding | None:
        """It gives one class for any picture, as a bad calibration may. Only the scores tell the two apart."""
        bench, theirs = self._bench, self._some["int8"]
        if len({answer.label for _, answer in theirs}) > 1:
            return None
        if not all(answer.ranking for _, answer in theirs):
            return Finding("quantisation", f"{facts}; it finds nothing in any of them", ("range",))
        change = min(compiler_changes(self._manifest.input), key=lambda one: bench.gap("fp32", theirs, one))
        if bench.gap("fp32", theirs, change) > min(_SAME_SCORES, bench.gap("fp32", theirs) / 4):
            return None
        # Scores of all or nothing agree whenever the class does.
        is_telling = any(_SAME_SCORES < answer.ranking[0][1] < 1 - _SAME_SCORES for _, answer in theirs)
        evidence = f"{facts}; its scores are the float model's with {change.text}"
        return Finding(change.cause, evidence, () if is_telling else ("quantisation",), network="int8")

    def _input_mistake(self, precision: Precision, sure: bool) -> Finding | None:
        changes = input_changes(self._manifest.input, range_is_known="fp32" in self._bench.model.networks)
        return _found(self._bench.mends(precision, self._some[precision], changes, self._threshold, sure), precision)

    def _wrong(self) -> list[Example]:
        wrong = [example for example, answer in self._all[self._main] if not answer.is_right(example.truth)]
        return spread(wrong, _MEASURED_PICTURES)

    def _poor_pictures(self) -> Finding | None:
        return poor_pictures([self._bench.picture(example.path) for example in self._wrong()])

    def _small_items(self) -> Finding | None:
        paths = [example.path for example in self._wrong()]
        boxed = [one.side for one in self._bench.answers(self._main, paths)] if self._manifest.finder else []
        return small_items(boxed) or small_items([item_side(self._bench.picture(path)) for path in paths])

    def _any_mend(self) -> Finding | None:
        # The float model is quicker, and takes any range, but it must fail where the kmodel does.
        wrong = {name: self._rights(name).count(False) for name in self._all}
        precision: Precision = "fp32" if wrong.get("fp32", -1) >= _NEAR_ENOUGH * wrong[self._main] else self._main
        scored, contract = self._some[precision], self._manifest.input
        changes = [
            *input_changes(contract, range_is_known="fp32" in self._all),
            *picture_changes(
                contract, self._bench.picture(scored[0][0].path), len({one.truth for one, _ in scored}) == 1
            ),
        ]
        mends = self._bench.mends(precision, scored, changes, self._threshold, must_be_sure=False)
        if mends and mends[0].after - mends[0].before <= mended_by_threshold(_by_truth(scored)):
            return None
        return _found(mends, precision)


def _found(mends: Sequence[Mend], precision: Precision) -> Finding | None:
    if not mends:
        return None
    (change, before, after, total, _), *others = mends
    evidence = (
        f"{_NETWORK_WORDS[precision]} gets {before} of {total} pictures firmly right, and {after} with {change.text}"
    )
    return Finding(
        change.cause, evidence, tuple(one.change.cause for one in others), change.options, share=after / total
    )
