"""What each stage compares, and what it must reach."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import mean
from typing import Any, NamedTuple

import numpy as np

from k210_host.base.intervals import share_text, wilson
from k210_host.bundle.gate_pass import LEAST_OTHER_FOOD, Limits
from k210_host.inference.model import Precision
from k210_host.judging.diagnosis.answers import why_accepted
from k210_host.judging.diagnosis.causes import MISTAKES, Finding
from k210_host.judging.diagnosis.diagnose import diagnose
from k210_host.judging.explanation import Diagnosis
from k210_host.judging.verdict import FAILED, NOT_JUDGED, PASSED
from k210_tools.data.dataset import some_of
from k210_tools.evaluate.diagnosis import accepted_by_class, wrong_anchors
from k210_tools.gate.board_mistakes import board_fault
from k210_tools.gate.trial import Trial


class Stage(NamedTuple):
    name: str
    status: int
    """As a command's exit status."""
    text: str
    figures: Mapping[str, Any] = {}
    finding: Finding | None = None
    diagnosis: Diagnosis | None = None
    """A scene brings its own."""


def _is_under(share: float, floor: float) -> bool:
    return round(share - floor, 9) < 0


def _finding(trials: Mapping[Precision, Trial], failing: bool) -> Finding | None:
    """A stage that reaches its floor still fails for a mistake that is proved, such as two labels in a hundred."""
    first = next(iter(trials.values()))
    answers = {name: trial.answers for name, trial in trials.items()}
    if failing and (anchors := wrong_anchors(first.samples, first.predictions, first.model.manifest)):
        return anchors
    found = diagnose(first.model, first.examples, answers, misses=failing)
    return found if found and (failing or found.cause in MISTAKES) else None


def labels_stage(precision: Precision, trial: Trial, limits: Limits, kmodel: Trial | None = None) -> Stage:
    """FP32 against the labels, or the simulator where a bundle has no ONNX model."""
    accuracy = trial.accuracy
    failing = _is_under(accuracy, limits.accuracy)
    finding = _finding({precision: trial}, failing)
    if failing and not finding:
        finding = Finding("anchors", "the best box of each photo has the right class", ("unfamiliar",))
    if finding and kmodel and kmodel.accuracy - accuracy > limits.accuracy_loss:
        finding = finding._replace(network="fp32")
    text = f"{_measure(trial)} {accuracy:.1%} (floor {limits.accuracy:.0%}) on {len(trial.photos)} photos"
    name, remark = ("fp32", "") if precision == "fp32" else ("simulator", ", with no ONNX model to compare")
    return Stage(name, FAILED if finding else PASSED, text + remark, {"accuracy": accuracy}, finding)


def simulator_stage(fp32: Trial, simulated: Trial, limits: Limits) -> Stage:
    accuracy, agreement = simulated.accuracy, fp32.agreement(simulated)
    floor = max(limits.accuracy, fp32.accuracy - limits.accuracy_loss)
    text = (
        f"{_measure(fp32)} {accuracy:.1%} (floor {floor:.0%}), "
        f"agreement with FP32 {agreement:.1%} (floor {limits.agreement:.0%})"
    )
    figures = {"accuracy": accuracy, "agreement": agreement}
    if not (_is_under(accuracy, floor) or _is_under(agreement, limits.agreement)):
        return Stage("simulator", PASSED, text, figures)
    finding = _finding({"fp32": fp32, "int8": simulated}, failing=False)
    loss = Finding(
        "quantisation", f"the kmodel agrees with FP32 on {agreement:.0%}, and no mistake in its input says why"
    )
    return Stage("simulator", FAILED, text, figures, finding or loss)


def accepted_stage(simulated: Trial, limits: Limits) -> Stage:
    """What the board will do: a right answer counts only if the bundle's own rule accepts it."""
    classes = accepted_by_class(simulated.examples, simulated.answers)
    shares = {label: mean(rights) for label, rights in classes.items()}
    weak = sorted((label for label in shares if _is_under(shares[label], limits.per_class)), key=shares.__getitem__)
    overall, threshold = mean(shares.values()), simulated.model.manifest.thresholds.score
    listed = [
        f"{label} {sum(classes[label])} of {len(classes[label])}"
        for label in weak or [min(shares, key=shares.__getitem__)]
    ]
    text = (
        f"{overall:.1%} right and accepted at threshold {threshold:g} (floor {limits.accuracy:.0%}); "
        f"{'too few' if weak else 'fewest'} for {some_of(listed)} (floor {limits.per_class:.0%} for each class)"
    )
    figures = {"right_accepted": overall, "per_class": shares}
    if not (weak or _is_under(overall, limits.accuracy)):
        return Stage("accepted", PASSED, text, figures)
    # The odd mistakes of the sound classes would only blur the cause.
    scored = [
        (example, answer)
        for example, answer in zip(simulated.examples, simulated.answers, strict=True)
        if answer.is_right(example.truth) or not weak or example.truth.intersection(weak)
    ]
    examples, answers = zip(*scored, strict=True)
    return Stage("accepted", FAILED, text, figures, diagnose(simulated.model, examples, {"int8": answers}, misses=True))


def other_food_stage(others: Trial, empty_views: int, known: Trial, limits: Limits) -> Stage:
    accepted, photos = [answer.label for answer in others.answers if answer.accepted], len(others.photos)
    figures = {"images": photos, "accepted": len(accepted), "interval": wilson(len(accepted), photos)}
    text = f"{share_text(len(accepted), photos)} accepted (at most {limits.other_food:.0%})"
    if accepted:
        text += f", as {some_of([f'{name} {count}' for name, count in Counter(accepted).most_common()])}"
    left_out = f" ({empty_views} more show no item, and are left out)" if empty_views else ""
    text += left_out
    if len(accepted) > limits.other_food * max(photos, LEAST_OTHER_FOOD):
        scored = [(example.truth, answer) for example, answer in zip(known.examples, known.answers, strict=True)]
        finding = why_accepted(others.answers, scored, known.model.manifest.thresholds.score)
        return Stage("other food", FAILED, text, figures, finding)
    if photos < LEAST_OTHER_FOOD:
        lack = (
            f"{photos} distinct photos show food that the model was not taught{left_out}, and a pass needs "
            f"{LEAST_OTHER_FOOD}; give a folder of them with --other-food"
        )
        return Stage("other food", NOT_JUDGED, lack, figures)
    return Stage("other food", PASSED, text, figures)


def seen_stage(entries: int, covers_training: bool, said_to_be_none: bool) -> Stage:
    if covers_training:
        text = f"none of the {entries:,} photos on record as training, calibrating or tuning it is among these"
    elif said_to_be_none:
        text = "there is no record of those that trained it, so a pass rests on your word that these are new to it"
    else:
        text = (
            "the bundle has no record of the photos that trained it, so these may be among them. Name the training "
            "photos with --seen, or state with --no-seen-record that there is no record and that these are new"
        )
    return Stage(
        "seen photos", PASSED if covers_training or said_to_be_none else NOT_JUDGED, text, {"recorded": entries}
    )


def board_stage(board: Trial, simulations: Mapping[str, Trial], limits: Limits) -> Stage:
    """Nobody has verified how the chip rounds, so the board is held to the nearest of the simulator's roundings."""
    distances = {rounding: _distance(board.outputs, trial.outputs) for rounding, trial in simulations.items()}
    rounding = min(distances, key=distances.__getitem__)
    nearest, distance = simulations[rounding], distances[rounding]
    agreement, finite = nearest.agreement(board), bool(np.isfinite(distance))
    closeness = "bit for bit" if distance == 0 else f"distance {distance:.1%} (at most {limits.tolerance:.0%})"
    text = (
        f"agreement with the simulator {agreement:.1%} (floor {limits.agreement:.0%}) on {len(board.photos)} photos, "
        + (f"{closeness} with rounding {rounding}" if finite else "and outputs that are not finite")
    )
    figures = {"agreement": agreement, "distance": distance if finite else None, "rounding": rounding}
    figures["images"] = len(board.photos)
    if distance > limits.tolerance or _is_under(agreement, limits.agreement):
        return Stage("board", FAILED, text, figures, board_fault(board, nearest))
    return Stage("board", PASSED, text, figures)


def _distance(board: Sequence[np.ndarray], simulated: Sequence[np.ndarray]) -> float:
    theirs, ours = np.array(board, np.float64), np.array(simulated, np.float64)
    if not np.isfinite(theirs).all():
        return np.inf
    return float(np.sqrt(np.square(theirs - ours).mean(axis=1)).max() / max(ours.std(), 1e-9))


def _measure(trial: Trial) -> str:
    return "mAP" if trial.model.manifest.detection else "top-1"
