"""Comparing two logs, or a folder of logs with its baseline."""

from itertools import count
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec.structs import replace

from k210_host.base.errors import InputError
from k210_host.base.files import write_atomically
from k210_host.base.label_names import folded
from k210_host.base.text import printable
from k210_host.base.versioned import read_versioned, write_json
from k210_host.bundle.settings import board_settings
from k210_host.bundle.store import Bundle
from k210_host.judging.compare import Comparison, compare, why_not_comparable
from k210_host.judging.question import Question
from k210_host.judging.rerun import CannotAnswer, bare_rule, rerun
from k210_host.judging.summary import Summary, summarise
from k210_host.judging.verdict import NOT_JUDGED, Verdict
from k210_host.operations.pictures import is_recording
from k210_host.operations.replay import UnnamedScene, find_logs, question_for
from k210_host.telemetry.parser import read_log
from k210_host.telemetry.records import Request

BASELINE_NAME = "baseline.json"
FORMAT_VERSION = 3


class Baseline(msgspec.Struct):
    format: Annotated[int, msgspec.Meta(ge=1)]
    logs: dict[str, Summary]


class Update(msgspec.Struct):
    changes: list[Comparison]
    refused: list[Comparison]
    """Logs that cannot be judged, which are no standard for anything."""


def _summary(log: Path, question: Question, bundle: Bundle | None) -> tuple[Summary, Verdict]:
    """Of the log as it is or, with a bundle, as a board that held it would have run."""
    if bundle is None:
        return summarise(read_log(log), question)
    settings = board_settings(bundle)
    question = question._replace(bare=bare_rule(settings))
    try:
        return summarise(rerun(read_log(log), settings), question)
    except CannotAnswer as error:
        if not any(type(record) is Request and is_recording(log, record) for record in read_log(log)):
            raise CannotAnswer(f"{error}; host accept --record keeps the pictures, which can be run again") from error
    from k210_host.operations.recorded_scene import run_on_pictures

    summary, verdict = summarise(rerun(run_on_pictures(log, bundle), settings), question)
    return replace(summary, forward_ms=None), verdict


def compare_logs(old: Path, new: Path, scene: str | None, bundle: Bundle | None = None) -> Comparison:
    """`bundle` applies to the new log alone."""
    name = f"{old.name} -> {new.name if new != old or not bundle else bundle.folder}"
    question = Question(scene) if scene else _question_for_both(old, new)
    before, old_verdict = summarise(read_log(old), question)
    try:
        after, new_verdict = _summary(new, question, bundle)
    except CannotAnswer as error:
        return Comparison(name, before.scene, [], f"{new.name} cannot answer: {error}")
    verdicts = ((old, old_verdict), (new, new_verdict))
    unjudged = [f"{log.name}: {verdict.explanation}" for log, verdict in verdicts if verdict.status == NOT_JUDGED]
    obstacle = "; ".join(dict.fromkeys(unjudged)) or why_not_comparable(before, after)
    return Comparison(name, before.scene, compare(before, after), obstacle)


def _question_for_both(old: Path, new: Path) -> Question:
    either = question_for(old, guess=True).scene
    for_new = question_for(new, fallback=either)
    for_old = question_for(old, fallback=for_new.scene)
    if folded(for_old.scene) != folded(for_new.scene):
        raise InputError(f"{old} is of {for_old.scene} and {new} of {for_new.scene}; choose one with --scene")
    return for_old


def read_baseline(folder: Path) -> Baseline | None:
    path = folder / BASELINE_NAME
    return read_versioned(path, Baseline, FORMAT_VERSION) if path.exists() else None


def check_folder(folder: Path, bundle: Bundle | None) -> list[Comparison]:
    baseline = read_baseline(folder)
    if baseline is None:
        raise InputError(f"{folder} has no {BASELINE_NAME}; record one with --update")
    names = sorted(baseline.logs.keys() | _logs_by_name(folder).keys())
    if not names:
        raise CannotAnswer(f"{folder} has no log, and its baseline has none either")
    return [_check_log(folder, name, baseline, bundle) for name in names]


def update_baseline(folder: Path, scene: str | None, bundle: Bundle | None, force: bool) -> Update:
    """Record the folder as it is. An earlier baseline is kept beside it, unless `force`."""
    earlier = read_baseline(folder) or Baseline(FORMAT_VERSION, {})
    logs, update = dict[str, Summary](), Update([], [])
    for name, log in _logs_by_name(folder, required=True).items():
        old, guessed = earlier.logs.get(name), ""
        try:
            question = question_for(log, fallback=old.scene if old else scene)
        except UnnamedScene as unnamed:
            question, guessed = Question(unnamed.clues.guessed), "; the scene is a guess from its frames"
        try:
            new, verdict = _summary(log, question, bundle)
        except CannotAnswer as error:
            raise CannotAnswer(f"{log} cannot answer: {error}") from error
        if new.status == NOT_JUDGED:
            update.refused.append(Comparison(name, new.scene, [], f"not recorded: {verdict.explanation}"))
            logs |= {name: old} if old else {}
            continue
        logs[name] = new = replace(new, guessed_scene=new.scene if guessed else old.guessed_scene if old else "")
        if old is None:
            update.changes.append(Comparison(name, new.scene, [], f"added, {new.reason}{guessed}"))
        elif new != old:
            changed = [check for check in compare(old, new) if check.old != check.new]
            update.changes.append(Comparison(name, new.scene, changed))
    removed = earlier.logs.keys() - logs.keys()
    update.changes += [Comparison(name, earlier.logs[name].scene, [], "removed") for name in sorted(removed)]
    if update.changes or not (folder / BASELINE_NAME).exists():
        _write_baseline(folder / BASELINE_NAME, Baseline(FORMAT_VERSION, logs), force)
    return update


def _logs_by_name(folder: Path, required: bool = False) -> dict[str, Path]:
    logs = {log.relative_to(folder).as_posix(): log for log in find_logs(folder, required)}
    if unfit := [log for name, log in logs.items() if printable(name) != name]:
        raise InputError(f"the name of {unfit[0]} is not plain UTF-8 text, which a baseline needs; rename it")
    return logs


def _check_log(folder: Path, name: str, baseline: Baseline, bundle: Bundle | None) -> Comparison:
    if (old := baseline.logs.get(name)) is None:
        return Comparison(name, "?", [], "it is not in the baseline; add it with --update")
    if not (folder / name).is_file():
        return Comparison(name, old.scene, [], "the log is missing")
    try:
        new, verdict = _summary(folder / name, Question(old.scene, default_frames=max(1, old.judged_frames)), bundle)
    except (CannotAnswer, InputError) as error:
        return Comparison(name, old.scene, [], f"it cannot answer: {error}")
    obstacle = verdict.explanation if new.status == NOT_JUDGED else why_not_comparable(old, new)
    return Comparison(name, old.scene, compare(old, new), obstacle)


def _write_baseline(path: Path, baseline: Baseline, force: bool) -> None:
    if path.exists() and not force:
        copies = (path.with_suffix(f".{number}.json") for number in count(1))
        write_atomically(next(copy for copy in copies if not copy.exists()), path.read_bytes())
    write_json(path, baseline)
