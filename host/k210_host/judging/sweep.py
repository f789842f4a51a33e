"""What each threshold and margin would have made of saved frames."""

from bisect import bisect_left
from collections.abc import Iterable, Set
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from k210_firmware import k210_rule
from k210_host.bundle.settings import BoardSettings
from k210_host.judging.question import Question
from k210_host.judging.rerun import DECIDABLE, CannotAnswer, Reading, check_same_model, read_frame
from k210_host.judging.scene import UNKNOWN, Scene
from k210_host.telemetry.health import start_fault
from k210_host.telemetry.records import Frame, Lost, Record, Request, Reset, Source, Start

STEPS = 100
"""Thresholds and margins go in hundredths. Arrays are indexed [threshold, margin] by that number."""
MARGIN_STEPS = 61


@dataclass
class SceneLog:
    """The frames of one scene."""

    scene: Scene
    frames: list[Frame] = field(default_factory=list)
    readings: list[Reading] = field(default_factory=list)
    resets_at: set[int] = field(default_factory=set)
    left_out: int = 0
    """Frames that were lost, or dark or not finite."""
    settings: BoardSettings | None = None
    source: Source = "unknown"
    request: Request | None = None
    shows_an_item: bool | None = None
    """Of a log of other food, as far as its pictures say."""
    floor: float = 0.0
    """A detector's log holds no box under the threshold that it was recorded at."""


class Sweep(NamedTuple):
    hits: NDArray[np.int64]
    wrong: NDArray[np.int64]
    """Frames of a target scene that were accepted under another label."""
    false_accepts: NDArray[np.int64]
    """Frames of an empty scene that were accepted."""
    unknown_accepts: NDArray[np.int64]
    """Frames of other food that were accepted."""
    worst_recall: NDArray[np.float64]
    """Of any one target log."""


def scene_logs(records: Iterable[Record], question: Question) -> list[SceneLog]:
    """One for each run of `accept` among the records."""
    logs = [log := SceneLog(question.for_run(None)[0])]
    for record in records:
        if type(record) is Frame and record.decision in DECIDABLE:
            if record.boxes is not None and log.settings is None:
                raise CannotAnswer("it has no start-up record to say which threshold its boxes were recorded at")
            log.frames.append(record)
            log.readings.append(read_frame(record))
        elif type(record) is Frame or type(record) is Lost:
            log.left_out += record.count if type(record) is Lost else 1
        elif type(record) is Reset:
            log.resets_at.add(len(log.readings))
        elif type(record) is Start:
            _take_start(log, record)
        elif type(record) is Request:
            logs.append(log := SceneLog(question.for_run(record)[0], request=record))
    if not (logs := [log for log in logs if log.readings]):
        raise CannotAnswer("it has no frame that was intact, lit and finite")
    return logs


def _take_start(log: SceneLog, start: Start) -> None:
    if fault := start_fault(start, None):
        raise CannotAnswer(fault.text)
    check_same_model(start.settings, log.settings or start.settings)
    log.scene.look_up(start.settings)
    log.settings, log.source = start.settings, start.source
    if start.settings.task == "detector":
        log.floor = max(log.floor, start.settings.threshold)


def sweep(logs: list[SceneLog], backgrounds: Set[str]) -> Sweep:
    hits, wrong, false_accepts, unknown_accepts = np.zeros((4, STEPS, MARGIN_STEPS), np.int64)
    worst_recall = np.ones((STEPS, MARGIN_STEPS))
    for log in logs:
        if log.scene.is_empty:
            accepts = unknown_accepts if log.scene.name == UNKNOWN else false_accepts
            accepts += count_accepted(log.readings, backgrounds)
            continue
        right = count_accepted([one for one in log.readings if log.scene.is_target(one.label)], backgrounds)
        hits += right
        wrong += count_accepted([one for one in log.readings if not log.scene.is_target(one.label)], backgrounds)
        worst_recall = np.minimum(worst_recall, right / len(log.readings))
    return Sweep(hits, wrong, false_accepts, unknown_accepts, worst_recall)


_BY_THRESHOLD = [k210_rule.Rule(step / STEPS, 0.0, 0) for step in range(STEPS)]
_BY_MARGIN = [k210_rule.Rule(0.0, step / STEPS, 0) for step in range(MARGIN_STEPS)]


def count_accepted(readings: list[Reading], backgrounds: Set[str]) -> NDArray[np.int64]:
    """The rule accepts a frame up to some threshold and up to some margin, so a few questions to it find both."""
    corners = np.zeros((STEPS + 1, MARGIN_STEPS + 1), np.int64)

    def accepting(reading: Reading, rules: list[k210_rule.Rule]) -> int:
        return bisect_left(rules, True, key=lambda rule: reading.decision(rule, backgrounds) != k210_rule.ACCEPTED)

    for reading in readings:
        thresholds, margins = accepting(reading, _BY_THRESHOLD), accepting(reading, _BY_MARGIN)
        if not reading.is_box:
            corners[thresholds, margins] += 1
            continue
        # From the threshold at which the second box goes, the margin is over nothing.
        with_second = min(
            thresholds, accepting(reading._replace(score=reading.runner_up, runner_up=0.0), _BY_THRESHOLD)
        )
        alone = accepting(reading._replace(runner_up=0.0), _BY_MARGIN)
        corners[thresholds, alone] += 1
        corners[with_second, alone] -= 1
        corners[with_second, margins] += 1
    return corners[::-1, ::-1].cumsum(axis=0).cumsum(axis=1)[::-1, ::-1][1:, 1:]
