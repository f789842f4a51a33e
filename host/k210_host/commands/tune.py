"""host tune"""

from itertools import groupby
from pathlib import Path
from typing import Any

import click

from k210_host.base.errors import InputError
from k210_host.base.intervals import share_text, wilson
from k210_host.base.tables import table
from k210_host.bundle.store import bundle_at_hand
from k210_host.commands.options import EXISTING, FRACTION, Between, junit_option
from k210_host.commands.output import finish, json_option
from k210_host.judging.tuning import Aims, Point, Trial, Tuning
from k210_host.judging.verdict import FAILED, NOT_JUDGED, PASSED
from k210_host.operations.tune import logs_and_scenes, tune_from_logs, write_choice
from k210_host.views.junit import Case, write_junit

_STATUS_WORDS = {PASSED: "CHOSEN", FAILED: "NONE", NOT_JUDGED: "CANNOT ANSWER"}


def _source(word: str) -> tuple[Path, str | None]:
    scene, _, name = ("", "", word) if Path(word).exists() or "=" not in word else word.partition("=")
    return Path(name), scene or None


def _curve_text(tuning: Tuning) -> str:
    working = [point for point in tuning.curve if point.works]
    landmarks = [tuning.curve[0], tuning.point, *working[:1], *working[-1:]]

    def row(point: Point) -> tuple[str, ...]:
        accuracy = "-" if point.accuracy is None else f"{point.accuracy:.1%}"
        mark = "<- chosen" if point == tuning.point else "works" if point.works else ""
        accepts = str(point.false_accepts), str(point.unknown_accepts) if tuning.frames.unknown else "-"
        recalls = f"{point.recall:.0%}", f"{point.worst_recall:.0%}"
        return f"{point.threshold:.2f}", f"{point.margin:.2f}", *recalls, *accepts, accuracy, mark

    shown = [point for point in tuning.curve if point in landmarks or round(100 * point.threshold) % 10 == 0]
    header = "threshold", "margin", "recall", "worst log", "false accepts", "other food", "accuracy", ""
    return table([header, *map(row, shown)])


def _counts(tuning: Tuning, point: Point) -> dict[str, tuple[int, int]]:
    target, empty, unknown = tuning.frames
    return {
        "recall": (point.hits, target),
        "false_accepts": (point.false_accepts, empty),
        "unknown_accepts": (point.unknown_accepts, unknown),
    }


def _evidence_lines(tuning: Tuning) -> list[str]:
    if not (tuning.point and tuning.confirmation):
        return []
    names = "targets recognised", "empty scenes accepted", "other food accepted"
    counts = zip(names, _counts(tuning, tuning.point).values(), strict=True)
    return [
        *(f"  {name}: {share_text(count, total)}" for name, (count, total) in counts if total),
        "  The ranges are 95% intervals over frames. Frames of one still item say little about other items.",
    ]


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
        choice["intervals"] = {name: wilson(*counts) for name, counts in _counts(tuning, tuning.point).items()}
    return {
        "passed": tuning.status == PASSED,
        "explanation": tuning.explanation,
        "choice": choice,
        "frames": tuning.frames._asdict(),
        "notes": tuning.notes,
        "curve": [point._asdict() for point in tuning.curve],
        "confirmations": [trial._asdict() for trial in tuning.trials],
    }


@click.command("tune")
@click.argument("words", metavar="[SCENE=]LOG...", nargs=-1, required=True)
@click.option("--recall", type=Between(0.01, 1), default=0.8, show_default=True, help="For each target log.")
@click.option(
    "--allow-unknown",
    type=FRACTION,
    default=0.0,
    metavar="SHARE",
    help="The share of the frames of other food that may be accepted. Default: none.",
)
@click.option("--bundle", "bundle_path", type=EXISTING, help="The logs' bundle. Default: the current folder's.")
@click.option("--write", is_flag=True, help="Write the choice to the bundle.")
@junit_option
@json_option(passed=False, choice=None, written=False)
def command(
    words: tuple[str, ...],
    recall: float,
    allow_unknown: float,
    bundle_path: Path | None,
    write: bool,
    junit: Path | None,
) -> None:
    """Choose threshold, margin and K of N from logs of targets, of empty scenes and of other food.

    A LOG may be a folder of logs. One from host accept knows its scene; give another as banana=LOG, empty=LOG or
    unknown=LOG. The threshold is lowered only where a log of other food shows what that lets in.
    """
    bundle = bundle_at_hand(bundle_path)
    if write and bundle is None:
        raise InputError("--write needs a bundle; name it with --bundle")
    questions = logs_and_scenes(map(_source, words))
    tuning = tune_from_logs(questions, Aims(recall, allow_unknown), bundle)
    headline = f"{_STATUS_WORDS[tuning.status]}: {tuning.explanation}"
    remarks, written = [headline, *_evidence_lines(tuning), *tuning.notes], False
    if write and bundle and tuning.point and tuning.confirmation:
        write_choice(bundle, tuning.point, tuning.confirmation)
        before, written = bundle.manifest.thresholds, True
        remarks.append(
            f"Written to {bundle.folder}, in place of {before.score:g} and {before.margin:g}. Flash it again."
        )
    logs_text = table([("scene", "log"), *((question.scene, str(log)) for log, question in questions.items())])
    text = "\n\n".join(filter(None, [logs_text, _curve_text(tuning), _trials_text(tuning), "\n".join(remarks)]))
    write_junit(junit, "tune", [Case("working point", tuning.status, headline, text)])
    finish({**_as_json(tuning), "written": written}, text, tuning.status)
