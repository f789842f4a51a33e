"""Comparing two logs, or a folder of logs with its baseline."""

from itertools import count
from pathlib import Path
from typing import Annotated

import msgspec

from k210_host.base.errors import InputError
from k210_host.base.files import read_text, write_atomically
from k210_host.base.label_names import folded
from k210_host.base.limits import MAX_ANNOTATION_BYTES
from k210_host.base.text import printable
from k210_host.bundle.settings import BoardSettings
from k210_host.judging.compare import Comparison, compare
from k210_host.judging.rerun import CannotAnswer, background_of, rerun
from k210_host.judging.saved_logs import find_logs, scene_hints
from k210_host.judging.scene import Scene
from k210_host.judging.summary import Summary, summarise
from k210_host.judging.verdict import NOT_JUDGED, Verdict
from k210_host.telemetry.parser import read_log

BASELINE_NAME = "baseline.json"
FORMAT_VERSION = 1


class Baseline(msgspec.Struct):
    format: Annotated[int, msgspec.Meta(ge=1)]
    logs: dict[str, Summary]


class _Versioned(msgspec.Struct):
    format: int


def summarise_log(log: Path, scene: str, frames: int, settings: BoardSettings | None) -> tuple[Summary, Verdict]:
    """With `settings`, as a board that had them would have run."""
    if settings is None:
        return summarise(read_log(log), Scene(scene), frames)
    bare_scene = Scene(scene, settings.threshold, background_of(settings))
    return summarise(rerun(read_log(log), settings), bare_scene, frames)


def compare_logs(old: Path, new: Path, scene: str | None, settings: BoardSettings | None = None) -> Comparison:
    """`settings` apply to the new log alone."""
    name, hints, new_hints = f"{old.name} -> {new.name}", scene_hints(old), scene_hints(new)
    if not scene and len({folded(recorded) for recorded in (hints.recorded, new_hints.recorded) if recorded}) > 1:
        raise InputError(f"{old} is of {hints.recorded} and {new} of {new_hints.recorded}; choose one with --scene")
    scene = scene or hints.recorded or new_hints.recorded or hints.named or hints.guessed
    before, old_verdict = summarise_log(old, scene, hints.frames, None)
    try:
        after, new_verdict = summarise_log(new, scene, new_hints.frames, settings)
    except CannotAnswer as error:
        return Comparison(name, before.scene, [], f"{new.name} cannot answer: {error}")
    verdicts = ((old, old_verdict), (new, new_verdict))
    obstacles = [f"{log.name}: {verdict.explanation}" for log, verdict in verdicts if verdict.status == NOT_JUDGED]
    return Comparison(name, before.scene, compare(before, after), "; ".join(obstacles))


def read_baseline(folder: Path) -> Baseline | None:
    path = folder / BASELINE_NAME
    if not path.exists():
        return None
    text = read_text(path, MAX_ANNOTATION_BYTES)
    try:
        if (version := msgspec.json.decode(text, type=_Versioned).format) > FORMAT_VERSION:
            raise InputError(f"{path} is format {version}, and this k210-host reads {FORMAT_VERSION}; upgrade it")
        return msgspec.json.decode(text, type=Baseline)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path} is not a baseline: {error}") from error


def check_folder(folder: Path, settings: BoardSettings | None) -> list[Comparison]:
    baseline = read_baseline(folder)
    if baseline is None:
        raise InputError(f"{folder} has no {BASELINE_NAME}; record one with --update")
    names = baseline.logs.keys() | _logs_by_name(folder).keys()
    return [_check_log(folder, name, baseline.logs.get(name), settings) for name in sorted(names)]


def update_baseline(folder: Path, scene: str | None, settings: BoardSettings | None, force: bool) -> list[Comparison]:
    """Record the folder as it is, and return what changed. An earlier baseline is kept beside it, unless `force`."""
    earlier = read_baseline(folder) or Baseline(FORMAT_VERSION, {})
    baseline, changes = Baseline(FORMAT_VERSION, {}), []
    for name, log in _logs_by_name(folder).items():
        old, hints = earlier.logs.get(name), scene_hints(log)
        its_scene = old.scene if old else hints.recorded or scene or hints.named or hints.guessed
        try:
            new = baseline.logs[name] = summarise_log(log, its_scene, hints.frames, settings)[0]
        except CannotAnswer as error:
            raise CannotAnswer(f"{log} cannot answer: {error}") from error
        if old is None:
            guessed = "" if hints.recorded or scene or hints.named else "; the scene is a guess from its frames"
            changes.append(Comparison(name, new.scene, [], f"added, {new.reason}{guessed}"))
        elif new != old:
            changes.append(
                Comparison(name, new.scene, [check for check in compare(old, new) if check.old != check.new])
            )
    changes += [
        Comparison(name, old.scene, [], "removed") for name, old in earlier.logs.items() if name not in baseline.logs
    ]
    if changes:
        _write_baseline(folder / BASELINE_NAME, baseline, force)
    return changes


def _logs_by_name(folder: Path) -> dict[str, Path]:
    logs = {log.relative_to(folder).as_posix(): log for log in find_logs(folder)}
    if unfit := [log for name, log in logs.items() if printable(name) != name]:
        raise InputError(f"the name of {unfit[0]} is not plain UTF-8 text, which a baseline needs; rename it")
    return logs


def _check_log(folder: Path, name: str, old: Summary | None, settings: BoardSettings | None) -> Comparison:
    if old is None:
        return Comparison(name, "?", [], "it is not in the baseline; add it with --update")
    if not (folder / name).is_file():
        return Comparison(name, old.scene, [], "the log is missing")
    try:
        new, verdict = summarise_log(folder / name, old.scene, max(1, old.judged_frames), settings)
    except (CannotAnswer, InputError) as error:
        return Comparison(name, old.scene, [], f"it cannot answer: {error}")
    newly_broken = new.status == NOT_JUDGED and new.reason != old.reason
    return Comparison(name, old.scene, compare(old, new), verdict.explanation if newly_broken else "")


def _write_baseline(path: Path, baseline: Baseline, force: bool) -> None:
    if path.exists() and not force:
        copies = (path.with_suffix(f".{number}.json") for number in count(1))
        write_atomically(next(copy for copy in copies if not copy.exists()), path.read_bytes())
    write_atomically(path, msgspec.json.format(msgspec.json.encode(baseline)) + b"\n")
