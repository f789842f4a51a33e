"""An empty view is rejected at almost any threshold, so it is no evidence of how much other food one lets in."""

from collections.abc import Sequence, Set
from dataclasses import replace
from functools import partial
from statistics import median

from k210_firmware.k210_stock import is_same_place
from k210_host.judging.rerun import Reading
from k210_host.judging.scene import EMPTY, UNKNOWN, Scene, finds_nothing
from k210_host.judging.sweep import SceneLog
from k210_host.telemetry.records import Box


def only_other_food_as_unknown(logs: list[SceneLog], backgrounds: Set[str]) -> tuple[list[SceneLog], int]:
    """The logs, with each frame of `unknown` that shows no item moved to an empty scene; and how many were moved."""

    def food_score(reading: Reading) -> float:
        return reading.runner_up if reading.label in backgrounds else reading.score

    empty = [food_score(reading) for log in logs if log.scene.name == EMPTY for reading in log.readings]
    # What the finder also boxes in an empty scene belongs to the room.
    clutter = {_place(item) for log in logs if log.scene.name == EMPTY for frame in log.frames for item in frame.items}
    parted, moved = [], 0
    for log in logs:
        if log.scene.name != UNKNOWN:
            parted.append(log)
            continue
        if log.request and Scene(log.request.scene).name == EMPTY:
            has_item = [False] * len(log.frames)
        elif any(frame.items or finds_nothing(frame) for frame in log.frames):
            has_item = [any(not _is_among(item, clutter) for item in frame.items) for frame in log.frames]
        elif log.shows_an_item is not None:
            has_item = [log.shows_an_item] * len(log.frames)
        else:
            # With no finder and no picture, only scores above those of every empty frame show that something was there.
            has_item = [median(map(food_score, log.readings)) > max(empty, default=1.0)] * len(log.frames)
        parted += [_part(log, UNKNOWN, has_item), _part(log, EMPTY, [not flag for flag in has_item])]
        moved += has_item.count(False)
    return [log for log in parted if log.frames], moved


def _place(item: Box) -> tuple[int, ...]:
    return item.x, item.y, item.w, item.h


def _is_among(item: Box, places: Set[tuple[int, ...]]) -> bool:
    return any(map(partial(is_same_place, _place(item)), places))


def _part(log: SceneLog, scene: str, chosen: Sequence[bool]) -> SceneLog:
    rows = [row for row, flag in enumerate(chosen) if flag]
    return replace(
        log,
        scene=Scene(scene),
        frames=[log.frames[row] for row in rows],
        readings=[log.readings[row] for row in rows],
        resets_at={sum(chosen[:row]) for row in log.resets_at},
        left_out=log.left_out if chosen[0] else 0,
    )
