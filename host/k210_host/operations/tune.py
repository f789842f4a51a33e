"""Choosing a bundle's thresholds from saved logs."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from k210_host.base.errors import InputError
from k210_host.base.files import paths_matching
from k210_host.bundle.settings import BoardSettings, board_settings
from k210_host.bundle.store import Bundle, update_manifest
from k210_host.judging.question import Question
from k210_host.judging.rerun import CannotAnswer, check_same_model
from k210_host.judging.scene import UNKNOWN
from k210_host.judging.sweep import SceneLog, scene_logs
from k210_host.judging.tuning import Aims, Point, Trial, Tuning, tune
from k210_host.operations.pictures import pictures_of, shows_an_item
from k210_host.operations.regress import read_baseline
from k210_host.operations.replay import UnnamedScene, find_logs, question_for
from k210_host.telemetry.parser import read_log


def logs_and_scenes(sources: Iterable[tuple[Path, str | None]]) -> dict[Path, Question]:
    """Each source is a log or a folder of logs, with the scene that the user gave for it."""
    questions: dict[Path, Question] = {}
    # No Windows shell expands a pattern.
    for path, scene in ((found, scene) for given, scene in sources for found in paths_matching(given) or [given]):
        if not path.exists():
            raise InputError(f"there is no log or folder {path}")
        baseline = read_baseline(path) if path.is_dir() else None
        for log in find_logs(path) if path.is_dir() else [path]:
            known = baseline.logs.get(log.relative_to(path).as_posix()) if baseline else None
            if scene or log not in questions:
                try:
                    questions[log] = question_for(
                        log, scene, known.scene if known and known.scene != known.guessed_scene else None
                    )
                except UnnamedScene as error:
                    advice = f"give it as LABEL={log}, empty={log} or unknown={log}"
                    raise InputError(f"{log} does not say which scene it shows; {advice}") from error
    return questions


def tune_from_logs(questions: dict[Path, Question], aims: Aims, bundle: Bundle | None) -> Tuning:
    settings = board_settings(bundle) if bundle else None
    return tune(list(_read_logs(list(questions.items()), settings)), aims, settings)


def write_choice(bundle: Bundle, point: Point, trial: Trial) -> Bundle:
    manifest = bundle.manifest
    return update_manifest(
        bundle,
        thresholds=replace(manifest.thresholds, score=point.threshold, margin=point.margin, tuned=True),
        confirmation=replace(manifest.confirmation, agree=trial.agree, window=trial.window),
    )


def _read_logs(questions: Sequence[tuple[Path, Question]], settings: BoardSettings | None) -> Iterator[SceneLog]:
    """All must be of one model, which is that of `settings` if they are given."""
    for path, question in questions:
        try:
            for log in scene_logs(read_log(path), question):
                settings = settings or log.settings
                if settings and log.settings:
                    check_same_model(log.settings, settings)
                if log.scene.name == UNKNOWN and not (log.settings and log.settings.finder):
                    log.shows_an_item = shows_an_item(pictures_of(path, log.request).values())
                yield log
        except CannotAnswer as error:
            raise CannotAnswer(f"{path} cannot answer: {error}") from error
