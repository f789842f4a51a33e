"""Choosing a working point that has room on both sides."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from k210_firmware import k210_rule
from k210_firmware.k210_stock import NOTHING, StockMachine
from k210_host.base.errors import InputError
from k210_host.bundle.counting import Confirmation
from k210_host.bundle.settings import BoardSettings
from k210_host.judging.rerun import CannotAnswer, background_of, check_same_model
from k210_host.judging.scene import DEFAULT_FRAMES, hits_needed
from k210_host.judging.sweep import STEPS, SceneLog, Sweep, read_scene_log, sweep
from k210_host.judging.verdict import FAILED, NOT_JUDGED, PASSED

MIN_ROOM_STEPS = 2
MIN_FRAMES = hits_needed(DEFAULT_FRAMES)
WINDOWS = (3, 4, 6, 8, 10)


class Point(NamedTuple):
    threshold: float
    margin: float
    recall: float
    worst_recall: float
    false_accepts: int
    accuracy: float | None
    """Of all accepted frames, the share with the right label."""
    works: bool


class Trial(NamedTuple):
    agree: int
    window: int
    missed_logs: int
    wrong_stock_ins: int

    @property
    def works(self) -> bool:
        return not (self.missed_logs or self.wrong_stock_ins)


class Tuning(NamedTuple):
    status: int
    explanation: str
    curve: list[Point]
    notes: list[str]
    point: Point | None = None
    room: float = 0.0
    trials: Sequence[Trial] = ()
    confirmation: Trial | None = None


def read_logs(scenes: Sequence[tuple[Path, str]], settings: BoardSettings | None) -> list[SceneLog]:
    """All must be of one model, which is that of `settings` if they are given."""
    logs = []
    for path, scene in scenes:
        try:
            logs.append(log := read_scene_log(path, scene))
            settings = settings or log.settings
            if settings and log.settings:
                check_same_model(log.settings, settings)
        except CannotAnswer as error:
            raise CannotAnswer(f"{path} cannot answer: {error}") from error
    for is_empty, kind in ((False, "a target scene"), (True, "an empty scene")):
        frames = sum(len(log.readings) for log in logs if log.scene.is_empty == is_empty)
        if not frames:
            raise InputError(f"tuning needs a log of {kind} too; record one with host accept")
        if frames < MIN_FRAMES:
            raise CannotAnswer(f"the logs have {frames} usable frames of {kind}, and tuning needs {MIN_FRAMES}")
    return logs


def tune(logs: list[SceneLog], recall: float, settings: BoardSettings | None) -> Tuning:
    """A point works if each target log keeps `recall` and no frame of an empty scene is accepted."""
    settings = settings or next((log.settings for log in logs if log.settings), None)
    background = background_of(settings) if settings else None
    grid = sweep(logs, background)
    first = min(STEPS - 1, max(1, math.ceil(max(log.floor for log in logs) * STEPS - 1e-6)))
    works = (grid.worst_recall >= recall - 1e-9) & (grid.false_accepts == 0)
    works[:first] = False
    threshold, margin, room = _roomiest(works)
    target_frames = sum(len(log.readings) for log in logs if not log.scene.is_empty)
    shown_margin = margin if room >= MIN_ROOM_STEPS else 0
    curve = [_point(grid, works, step, shown_margin, target_frames) for step in range(first, STEPS)]
    if room < MIN_ROOM_STEPS:
        return Tuning(*_why_none(curve, recall, any(log.floor for log in logs)), curve, _notes(logs))
    point = curve[threshold - first]
    current = settings or Confirmation()
    trials = _trials(logs, k210_rule.Rule(point.threshold, point.margin, 0), background, current)
    chosen = _roomiest_trial(trials, current)
    if chosen is None:
        why = "no K of N confirms every target, and nothing else, with a frame to spare either way"
        return Tuning(FAILED, why, curve, _notes(logs), point, room / STEPS, trials)
    explanation = (
        f"threshold {point.threshold:g}, margin {point.margin:g}, {chosen.agree} of {chosen.window} frames, "
        f"with {room / STEPS:g} of room on both sides"
    )
    return Tuning(PASSED, explanation, curve, _notes(logs), point, room / STEPS, trials, chosen)


def _point(grid: Sweep, works: NDArray[np.bool_], threshold: int, margin: int, target_frames: int) -> Point:
    at = threshold, margin
    hits, false_accepts = int(grid.hits[at]), int(grid.false_accepts[at])
    accepted = hits + false_accepts + int(grid.wrong[at])
    accuracy = hits / accepted if accepted else None
    recalls = hits / target_frames, float(grid.worst_recall[at])
    return Point(threshold / STEPS, margin / STEPS, *recalls, false_accepts, accuracy, bool(works[at]))


def _roomiest(works: NDArray[np.bool_]) -> tuple[int, int, int]:
    """Threshold, margin and room, in steps. A margin is used only where it gives over twice the room of none."""
    room = np.full(works.shape, -1)
    core = works
    while core.any():
        room += core
        padded = np.pad(core, ((1, 1), (0, 0)))
        along = padded[:-2] & core & padded[2:]
        padded = np.pad(along, ((0, 0), (1, 1)))
        core = padded[:, :-2] & along & padded[:, 2:]
        core[:, 0] = along[:, 0]
    margin = int(room.max(axis=0).argmax())
    if room[:, 0].max() >= max(MIN_ROOM_STEPS, room.max() / 2):
        margin = 0
    best = np.flatnonzero(room[:, margin] == room[:, margin].max())
    return int(best[len(best) // 2]), margin, int(room[:, margin].max())


def _why_none(curve: list[Point], recall: float, has_floor: bool) -> tuple[int, str]:
    recalling = [point.threshold for point in curve if point.worst_recall >= recall - 1e-9]
    quiet = [point.threshold for point in curve if not point.false_accepts]
    upper = (
        f"holds up to a threshold of {max(recalling):g}" if recalling else f"is not reached at {curve[0].threshold:g}"
    )
    lower = f"the empty scenes are quiet from {min(quiet):g}" if quiet else "no threshold quiets the empty scenes"
    facts = f"a recall of {recall:.0%} in every log {upper}, and {lower}"
    if has_floor and not curve[0].false_accepts:
        return NOT_JUDGED, f"{facts}. A point may lie lower, where these logs hold no boxes; record them again at 0.1"
    return FAILED, f"no working point has {MIN_ROOM_STEPS / STEPS:g} of room on both sides: {facts}"


def _trials(
    logs: list[SceneLog], rule: k210_rule.Rule, background: str | None, current: BoardSettings | Confirmation
) -> list[Trial]:
    labels = list({reading.label for log in logs for reading in log.readings})
    ids = {label: class_id for class_id, label in enumerate(labels)}
    votes = [
        [ids[one.label] if one.decision(rule, background) == k210_rule.ACCEPTED else NOTHING for one in log.readings]
        for log in logs
    ]
    trials = []
    for window in sorted({*WINDOWS, current.window}):
        for agree in range(1, window + 1):
            missed = wrong = 0
            for log, its_votes in zip(logs, votes, strict=True):
                stocked = _stocked(its_votes, log.resets_at, agree, window, current.release)
                right = sum(log.scene.is_target(labels[class_id]) for class_id in stocked)
                missed += not (right or log.scene.is_empty)
                wrong += len(stocked) - right
            trials.append(Trial(agree, window, missed, wrong))
    return trials


def _stocked(votes: list[int], resets_at: set[int], agree: int, window: int, release: int) -> list[int]:
    stocked = []
    for index, vote in enumerate(votes):
        if index == 0 or index in resets_at:
            machine = StockMachine(agree, window, release)
        if machine.step(vote):
            stocked.append(machine.item)
    return stocked


def _roomiest_trial(trials: list[Trial], current: BoardSettings | Confirmation) -> Trial | None:
    """The nearest to the present setting that also works with one vote fewer and one more."""
    working = {trial[:2] for trial in trials if trial.works}
    roomy = [trial for trial in trials if {(trial.agree + step, trial.window) for step in (-1, 0, 1)} <= working]
    return min(roomy, key=lambda one: abs(one.agree - current.agree) + abs(one.window - current.window), default=None)


def _notes(logs: list[SceneLog]) -> list[str]:
    floor, left_out = max(log.floor for log in logs), sum(log.left_out for log in logs)
    applying = {
        f"The logs cannot answer for thresholds under {floor:g}: boxes below that were never recorded.": floor,
        f"{left_out} frames were lost, dark or not finite, and are left out.": left_out,
        "Some logs are from a virtual board; tune again on hardware.": any(log.source == "virtual" for log in logs),
        "Some logs have no start-up record, so their model is unverified.": any(not log.settings for log in logs),
    }
    return [note for note, applies in applying.items() if applies]
