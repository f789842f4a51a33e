"""host tune"""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from k210_host.base.errors import InputError
from k210_host.bundle.manifest import Thresholds
from k210_host.bundle.settings import board_settings
from k210_host.bundle.store import bundle_at_hand, update_manifest
from k210_host.commands.options import EXISTING, junit_option
from k210_host.commands.output import finish, json_option
from k210_host.judging.regression import read_baseline
from k210_host.judging.saved_logs import find_logs, scene_hints
from k210_host.judging.tuning import Point, Trial, Tuning, read_logs, tune
from k210_host.judging.verdict import FAILED, NOT_JUDGED, PASSED
from k210_host.views.junit import Case, junit_on_error, write_junit
from k210_host.views.tables import table

_STATUS_WORDS = {PASSED: "CHOSEN", FAILED: "NONE", NOT_JUDGED: "CANNOT ANSWER"}


def _scenes(words: tuple[str, ...]) -> Iterator[tuple[Path, str]]:
    for word in words:
        scene, _, name = ("", "", word) if Path(word).exists() or "=" not in word else word.partition("=")
        path = Path(name)
        if not path.exists():
            raise InputError(f"there is no log or folder {path}")
        baseline = read_baseline(path) if path.is_dir() else None
        for log in find_logs(path) if path.is_dir() else [path]:
            known = baseline.logs.get(log.relative_to(path).as_posix()) if baseline else None
            hints = scene_hints(log)
            its_scene = scene or (known and known.scene) or hints.recorded or hints.named
            if not its_scene:
                raise InputError(f"{log} does not say which scene it shows; give it as LABEL={log} or empty={log}")
            yield log, its_scene


def _curve_text(tuning: Tuning) -> str:
    working = [point for point in tuning.curve if point.works]
    landmarks = [tuning.curve[0], tuning.point, *working[:1], *working[-1:]]

    def row(point: Point) -> tuple[str, ...]:
        accuracy = "-" if point.accuracy is None else f"{point.accuracy:.1%}"
        mark = "<- chosen" if point == tuning.point else "works" if point.works else ""
        figures = f"{point.recall:.1%}", f"{point.worst_recall:.1%}", str(point.false_accepts), accuracy
        return f"{point.threshold:.2f}", f"{point.margin:.2f}", *figures, mark

    shown = [point for point in tuning.curve if point in landmarks or round(100 * point.threshold) % 10 == 0]
    return table([("threshold", "margin", "recall", "worst log", "false accepts", "accuracy", ""), *map(row, shown)])


def _trials_text(tuning: Tuning) -> str:
    def listed(trials: list[Trial]) -> str:
        return " ".join(str(trial.agree) for trial in trials) or "-"

    rows: list[tuple[str, ...]] = [("N", "K stocks a wrong item", "K works", "K misses a target")]
    for window, group in groupby(tuning.trials, key=lambda trial: trial.window):
        trials = list(group)
        kinds = (
            [trial for trial in trials if getattr(trial, name)] for name in ("wrong_stock_ins", "works", "missed_logs")
        )
        rows.append((str(window), *map(listed, kinds)))
    return table(rows) if tuning.trials else ""


def _as_json(tuning: Tuning) -> dict[str, Any]:
    choice = None
    if tuning.point and tuning.confirmation:
        choice = {**tuning.point._asdict(), **tuning.confirmation._asdict(), "room": tuning.room}
    return {
        "passed": tuning.status == PASSED,
        "explanation": tuning.explanation,
        "choice": choice,
        "notes": tuning.notes,
        "curve": [point._asdict() for point in tuning.curve],
        "confirmations": [trial._asdict() for trial in tuning.trials],
    }


@click.command("tune")
@click.argument("words", metavar="[SCENE=]LOG...", nargs=-1, required=True)
@click.option("--recall", type=click.FloatRange(0.01, 1), default=0.8, show_default=True, help="For each target log.")
@click.option("--bundle", "bundle_path", type=EXISTING, help="The logs' bundle. Default: the current folder's.")
@click.option("--write", is_flag=True, help="Write the choice to the bundle.")
@junit_option
@json_option(passed=False, choice=None, written=False)
def command(words: tuple[str, ...], recall: float, bundle_path: Path | None, write: bool, junit: Path | None) -> None:
    """Choose threshold, margin and K of N from logs of target scenes and empty scenes.

    A LOG may be a folder of logs. One from host accept knows its scene; give another as banana=LOG or empty=LOG.
    """
    with junit_on_error(junit, "tune"):
        bundle = bundle_at_hand(bundle_path)
        if write and bundle is None:
            raise InputError("--write needs a bundle; name it with --bundle")
        settings = board_settings(bundle) if bundle else None
        scenes = list(dict.fromkeys(_scenes(words)))
        tuning = tune(read_logs(scenes, settings), recall, settings)
    headline = f"{_STATUS_WORDS[tuning.status]}: {tuning.explanation}"
    remarks, written = [headline, *tuning.notes], False
    if write and bundle and tuning.point and (trial := tuning.confirmation):
        thresholds = Thresholds(tuning.point.threshold, tuning.point.margin, tuned=True)
        confirmation = replace(bundle.manifest.confirmation, agree=trial.agree, window=trial.window)
        update_manifest(bundle, thresholds=thresholds, confirmation=confirmation)
        before = bundle.manifest.thresholds
        remarks.append(
            f"Written to {bundle.folder}, in place of {before.score:g} and {before.margin:g}. Flash it again."
        )
        written = True
    logs_text = table([("scene", "log"), *((scene, str(log)) for log, scene in scenes)])
    text = "\n\n".join(filter(None, [logs_text, _curve_text(tuning), _trials_text(tuning), "\n".join(remarks)]))
    write_junit(junit, "tune", [Case("working point", tuning.status, headline, text)])
    finish({**_as_json(tuning), "written": written}, text, tuning.status)
