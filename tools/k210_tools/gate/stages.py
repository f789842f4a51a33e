"""The comparisons: FP32 with the labels, the simulator with FP32, and the board with the simulator."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from k210_host.base.intervals import share_text, wilson
from k210_tools.data.dataset import some_of
from k210_tools.gate.board_slips import board_slips
from k210_tools.gate.slips import Search, Slip, best_slips
from k210_tools.gate.trial import Trial

# A kmodel with a slip was also calibrated with it, so undoing the slip need not bring back full agreement.
_NEAR_ENOUGH = 0.8


@dataclass(frozen=True)
class Floors:
    accuracy: float = 0.6
    """Top-1, or a detector's mAP, of FP32 and of the simulator."""
    agreement: float = 0.85
    """The share of photos with the same top class, from one layer to the next."""
    accuracy_loss: float = 0.1
    """The most that the simulator may lose against FP32."""
    tolerance: float = 0.1
    """The board's distance from the simulator on any photo, as a share of the spread of the simulator's output."""
    other_food: float = 0.25
    """The most of the photos of other food that may be accepted."""

    def loosened(self) -> list[str]:
        usual = Floors()
        lower = [name for name in ("accuracy", "agreement") if getattr(self, name) < getattr(usual, name)]
        return lower + [name for name in ("tolerance", "other_food") if getattr(self, name) > getattr(usual, name)]


@dataclass(frozen=True)
class Stage:
    name: str
    status: int
    """0 passed, 1 failed, 3 could not be judged."""
    text: str
    figures: dict[str, Any]
    slips: Sequence[Slip] = field(default_factory=list)


def labels_stage(name: str, trial: Trial, floors: Floors) -> Stage:
    """FP32 against the labels, or the simulator where a bundle has no ONNX model."""
    accuracy, is_float = trial.accuracy, name == "fp32"
    failing = round(accuracy - floors.accuracy, 9) < 0
    lead = f"the {'ONNX model' if is_float else 'kmodel'} does better with"
    slips = best_slips(Search(trial, trial.labels, floors.accuracy, lead, failing, bytes_only=not is_float))
    text = f"{_measure(trial)} {accuracy:.1%} (floor {floors.accuracy:.0%}) on {len(trial.photos)} photos"
    if not is_float:
        text += ", with no ONNX model to compare"
    if failing and not slips and trial.model.manifest.detection and trial.matches(trial.labels) >= floors.agreement:
        text += "; the classes are right and the boxes are not, so check the anchors and the decoder"
    return Stage(name, int(failing or bool(slips)), text, {"accuracy": accuracy}, slips)


def simulator_stage(fp32: Trial, simulated: Trial, floors: Floors) -> Stage:
    accuracy, agreement = simulated.accuracy, fp32.matches(simulated.as_wanted)
    floor = max(floors.accuracy, fp32.accuracy - floors.accuracy_loss)
    failing = round(accuracy - floor, 9) < 0 or agreement < floors.agreement
    # A change that loses detail, such as a crop, can be tried in one direction only.
    near = _NEAR_ENOUGH * floors.agreement
    searches = (
        Search(fp32, simulated.as_wanted, near, "the kmodel answers as the ONNX model does with"),
        Search(simulated, fp32.as_wanted, near, "the kmodel needs", bytes_only=True),
    )
    slips = best_slips(*searches) if failing else []
    text = (
        f"{_measure(fp32)} {accuracy:.1%} (floor {floor:.0%}), "
        f"agreement with FP32 {agreement:.1%} (floor {floors.agreement:.0%})"
    )
    if failing and not slips:
        text += "; no usual slip explains it, so see the per-layer errors of `host eval`"
    return Stage("simulator", int(failing), text, {"accuracy": accuracy, "agreement": agreement}, slips)


def other_food_stage(simulated: Trial, floors: Floors) -> Stage:
    accepted, photos = simulated.accepted, len(simulated.photos)
    taken_for = Counter(simulated.model.manifest.names[class_id] for class_id in accepted).most_common()
    text = f"{share_text(len(accepted), photos)} accepted (at most {floors.other_food:.0%})"
    if accepted:
        text += f", as {some_of([f'{name} {count}' for name, count in taken_for])}"
    if failing := len(accepted) / photos > floors.other_food:
        text += "; raise the threshold with `host tune`, or train with photos of such food as negatives"
    figures = {"images": photos, "accepted": len(accepted), "interval": wilson(len(accepted), photos)}
    return Stage("other food", int(failing), text, figures)


def board_stage(board: Trial, simulations: dict[str, Trial], floors: Floors) -> Stage:
    """Nobody has verified how the chip rounds, so the board is held to the nearest of the simulator's roundings."""
    distances = {rounding: _distance(board, trial) for rounding, trial in simulations.items()}
    rounding = min(distances, key=distances.__getitem__)
    nearest, distance = simulations[rounding], distances[rounding]
    agreement = nearest.matches(board.as_wanted)
    failing = distance > floors.tolerance or agreement < floors.agreement
    finite = bool(np.isfinite(distance))
    slips = board_slips(board, nearest) if failing and finite else []
    closeness = "bit for bit" if distance == 0 else f"distance {distance:.1%} (at most {floors.tolerance:.0%})"
    text = (
        f"agreement with the simulator {agreement:.1%} (floor {floors.agreement:.0%}) on {len(board.photos)} photos, "
        + (f"{closeness} with rounding {rounding}" if finite else "and outputs that are not finite")
    )
    figures = {"agreement": agreement, "distance": distance if finite else None, "rounding": rounding}
    return Stage("board", int(failing), text, figures | {"images": len(board.photos)}, slips)


def _distance(board: Trial, simulated: Trial) -> float:
    theirs, ours = np.array(board.outputs, np.float64), np.array(simulated.outputs, np.float64)
    if not np.isfinite(theirs).all():
        return np.inf
    return float(np.sqrt(np.square(theirs - ours).mean(axis=1)).max() / max(ours.std(), 1e-9))


def _measure(trial: Trial) -> str:
    return "mAP" if trial.model.manifest.detection else "top-1"
