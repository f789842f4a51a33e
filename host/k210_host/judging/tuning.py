"""Choosing a working point that has room on both sides."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from k210_firmware import k210_rule, k210_stock
from k210_host.base.errors import InputError
from k210_host.bundle.counting import Confirmation
from k210_host.bundle.settings import BoardSettings
from k210_host.judging.other_food import only_other_food_as_unknown
from k210_host.judging.rerun import CannotAnswer, Reading, backgrounds_of, sightings_of
from k210_host.judging.scene import DEFAULT_FRAMES, EMPTY, UNKNOWN, hits_needed
from k210_host.judging.sweep import STEPS, SceneLog, Sweep, sweep
from k210_host.judging.verdict import FAILED, NOT_JUDGED, PASSED
from k210_host.telemetry.records import Frame

MIN_ROOM_STEPS = 2
ROOM_STEPS_WHEN_LOWERING = 5
MIN_FRAMES = hits_needed(DEFAULT_FRAMES)
WINDOWS = (3, 4, 6, 8, 10)
_ROUNDING = 1e-9


class Aims(NamedTuple):
    recall: float = 0.8
    """The share of frames that each target log must keep."""
    unknown_share: float = 0.0
    """The share of the frames of other food that may be accepted."""


class Frames(NamedTuple):
    """How many usable frames the logs hold of each kind of scene."""

    target: int
    empty: int
    unknown: int


class Point(NamedTuple):
    threshold: float
    margin: float
    hits: int
    recall: float
    worst_recall: float
    false_accepts: int
    unknown_accepts: int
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
    frames: Frames
    curve: list[Point]
    notes: list[str]
    point: Point | None = None
    room: float = 0.0
    trials: Sequence[Trial] = ()
    confirmation: Trial | None = None


class _Choice(NamedTuple):
    """In steps."""

    threshold: int
    margin: int
    room: int


def tune(logs: list[SceneLog], aims: Aims, settings: BoardSettings | None) -> Tuning:
    """`settings` are the present ones. Without them, the strictest that a log was recorded with stand in."""
    recorded = (log.settings for log in logs if log.settings)
    settings = settings or max(recorded, key=lambda one: one.threshold, default=None)
    backgrounds = backgrounds_of(settings) if settings else frozenset()
    logs, empty_views = only_other_food_as_unknown(logs, backgrounds)
    frames, grid = _counted_frames(logs), sweep(logs, backgrounds)
    first = min(STEPS - 1, max(1, _step_from(max(log.floor for log in logs))))
    works = (grid.worst_recall >= aims.recall - _ROUNDING) & (grid.false_accepts == 0)
    works &= grid.unknown_accepts <= aims.unknown_share * frames.unknown + _ROUNDING
    works[:first] = False
    choice, lowers = _choose(_room(works), settings)
    found = choice.room >= MIN_ROOM_STEPS
    curve = [_point(grid, works, step, choice.margin * found, frames) for step in range(first, STEPS)]
    result = Tuning(PASSED, "", frames, curve, _notes(logs, frames, empty_views))
    if not found:
        status, why = _why_none(curve, aims, frames, any(log.floor for log in logs))
        return result._replace(status=status, explanation=why)
    point = curve[choice.threshold - first]
    if settings and lowers and frames.unknown < MIN_FRAMES:
        why = (
            f"the targets need a threshold of {point.threshold:g} and a margin of {point.margin:g}, which is looser "
            f"than the present {settings.threshold:g} and {settings.margin:g}, and no log shows how much other food "
            "that lets in. Record foods that the model does not know with host accept --scene unknown"
        )
        return result._replace(status=NOT_JUDGED, explanation=why)
    current = settings or Confirmation()
    trials = _trials(logs, point, settings, current.window)
    result = result._replace(point=point, room=choice.room / STEPS, trials=trials)
    if (chosen := _roomiest_trial(trials, current)) is None:
        why = "no K of N confirms every target, and nothing else, with a frame to spare either way"
        return result._replace(status=FAILED, explanation=why)
    explanation = (
        f"threshold {point.threshold:g}, margin {point.margin:g}, {chosen.agree} of {chosen.window} frames, "
        f"with {result.room:g} of room on both sides"
    )
    return result._replace(explanation=explanation, confirmation=chosen)


def _counted_frames(logs: list[SceneLog]) -> Frames:
    empty, unknown = (sum(len(log.frames) for log in logs if log.scene.name == name) for name in (EMPTY, UNKNOWN))
    frames = Frames(sum(len(log.frames) for log in logs) - empty - unknown, empty, unknown)
    for count, kind in ((frames.target, "a target scene"), (empty + unknown, "an empty scene")):
        if not count:
            raise InputError(f"tuning needs a log of {kind} too; record one with host accept")
        if count < MIN_FRAMES:
            raise CannotAnswer(f"the logs have {count} usable frames of {kind}, and tuning needs {MIN_FRAMES}")
    return frames


def _step_from(value: float) -> int:
    return math.ceil(value * STEPS - 1e-6)


def _point(grid: Sweep, works: NDArray[np.bool_], threshold: int, margin: int, frames: Frames) -> Point:
    hits, wrong, false_accepts, unknown_accepts = (int(counts[threshold, margin]) for counts in grid[:4])
    accepted = hits + wrong + false_accepts + unknown_accepts
    return Point(
        threshold / STEPS,
        margin / STEPS,
        hits,
        hits / frames.target,
        float(grid.worst_recall[threshold, margin]),
        false_accepts,
        unknown_accepts,
        hits / accepted if accepted else None,
        bool(works[threshold, margin]),
    )


def _room(works: NDArray[np.bool_]) -> NDArray[np.int64]:
    """How many steps each point may move in any direction and still work; -1 where it does not work."""
    room = np.full(works.shape, -1)
    core = works
    while core.any():
        room += core
        padded = np.pad(core, ((1, 1), (0, 0)))
        along = padded[:-2] & core & padded[2:]
        padded = np.pad(along, ((0, 0), (1, 1)))
        core = padded[:, :-2] & along & padded[:, 2:]
        core[:, 0] = along[:, 0]
    return room


def _choose(room: NDArray[np.int64], present: BoardSettings | None) -> tuple[_Choice, bool]:
    """The roomiest point that is no looser than the present one, else one that is as little looser as will do."""
    threshold, margin = (_step_from(present.threshold), _step_from(present.margin)) if present else (0, 0)
    if (strict := room[threshold:, margin:]).size and strict.max() >= MIN_ROOM_STEPS:
        column = _best_margin(strict)
        best = np.flatnonzero(strict[:, column] == strict[:, column].max())
        return _Choice(threshold + int(best[len(best) // 2]), margin + column, int(strict[:, column].max())), False
    column = _best_margin(room)
    highest = int(np.flatnonzero(room[:, column] >= min(room[:, column].max(), ROOM_STEPS_WHEN_LOWERING))[-1])
    return _Choice(highest, column, int(room[highest, column])), True


def _best_margin(room: NDArray[np.int64]) -> int:
    """The least margin stays, unless another gives over twice its room."""
    return 0 if room[:, 0].max() >= max(MIN_ROOM_STEPS, room.max() / 2) else int(room.max(axis=0).argmax())


def _why_none(curve: list[Point], aims: Aims, frames: Frames, has_floor: bool) -> tuple[int, str]:
    recalling = [point for point in curve if point.worst_recall >= aims.recall - _ROUNDING]
    allowed = aims.unknown_share * frames.unknown + _ROUNDING
    quiet = [point for point in curve if not point.false_accepts and point.unknown_accepts <= allowed]
    others = "the empty scenes and other food" if frames.unknown else "the empty scenes"
    upper = f"is not reached at {curve[0].threshold:g}"
    if recalling:
        upper = f"holds up to a threshold of {recalling[-1].threshold:g}"
    lower = f"{others} are quiet from {quiet[0].threshold:g}" if quiet else f"no threshold quiets {others}"
    facts = f"a recall of {aims.recall:.0%} in every log {upper}, and {lower}"
    if has_floor and curve[0] in quiet:
        return NOT_JUDGED, f"{facts}. A point may lie lower, where these logs hold no boxes; record them again at 0.1"
    way_on = ". Train with such food, or allow some with --allow-unknown" if curve[0].unknown_accepts > allowed else ""
    return FAILED, f"no working point has {MIN_ROOM_STEPS / STEPS:g} of room on both sides: {facts}{way_on}"


def _trials(logs: list[SceneLog], point: Point, settings: BoardSettings | None, present_window: int) -> list[Trial]:
    """Other food is left to the threshold: an item that is accepted at all is accepted frame after frame."""
    logs = [log for log in logs if log.scene.name != UNKNOWN or not point.unknown_accepts]
    if settings:
        labels, backgrounds, counting = settings.labels, backgrounds_of(settings), msgspec.to_builtins(settings)
    else:
        labels = tuple({label for log in logs for frame in log.frames for label, _ in frame.scores})
        backgrounds, counting = (
            frozenset(),
            {"task": "classifier", "labels": labels, **msgspec.to_builtins(Confirmation())},
        )
    # A still scene crosses no line.
    counting |= {"threshold": point.threshold, "margin": point.margin, "line": None}
    rule, ids = k210_rule.Rule(point.threshold, point.margin, 0), {label: at for at, label in enumerate(labels)}

    def step(frame: Frame, reading: Reading) -> tuple[Any, bool, bool]:
        accepted = reading.decision(rule, backgrounds) == k210_rule.ACCEPTED
        return sightings_of(frame, ids, accepted, point.threshold), accepted, frame.is_sample

    steps = [list(map(step, log.frames, log.readings)) for log in logs]
    trials = []
    for window in sorted({*WINDOWS, present_window}):
        for agree in range(1, window + 1):
            missed = wrong = 0
            for log, its_steps in zip(logs, steps, strict=True):
                stocked = _stocked(its_steps, log.resets_at, counting | {"agree": agree, "window": window})
                right = sum(log.scene.is_target(labels[class_id]) for class_id in stocked)
                missed += not (right or log.scene.is_empty)
                wrong += len(stocked) - right
            trials.append(Trial(agree, window, missed, wrong))
    return trials


def _stocked(steps: Sequence[tuple[Any, bool, bool]], resets_at: set[int], counting: dict[str, Any]) -> list[int]:
    stocked: list[int] = []
    for index, step in enumerate(steps):
        if index == 0 or index in resets_at:
            counter = k210_stock.counter(counting)
        stocked += (count.class_id for count in counter.step(*step) if count.class_id >= 0)
    return stocked


def _roomiest_trial(trials: list[Trial], current: BoardSettings | Confirmation) -> Trial | None:
    """The nearest to the present setting that also works with one vote fewer and one more."""
    working = {trial[:2] for trial in trials if trial.works}
    roomy = [trial for trial in trials if {(trial.agree + step, trial.window) for step in (-1, 0, 1)} <= working]
    return min(roomy, key=lambda one: abs(one.agree - current.agree) + abs(one.window - current.window), default=None)


def _notes(logs: list[SceneLog], frames: Frames, empty_views: int) -> list[str]:
    floor, left_out = max(log.floor for log in logs), sum(log.left_out for log in logs)
    applying = {
        f"The logs cannot answer for thresholds under {floor:g}: boxes below that were never recorded.": floor,
        f"{empty_views} frames of the scene unknown show no item, so they count as an empty scene.": empty_views,
        "No log shows other food, so nothing is known about it; see host accept --scene unknown.": not frames.unknown,
        f"{left_out} frames were lost, dark or not finite, and are left out.": left_out,
        "Some logs are from a virtual board; tune again on hardware.": any(log.source == "virtual" for log in logs),
        "Some logs have no start-up record, so their model is unverified.": any(not log.settings for log in logs),
    }
    return [note for note, applies in applying.items() if applies]
