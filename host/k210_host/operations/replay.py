"""Judging a saved log, and finding out what it should be judged by."""

from collections.abc import Callable, Iterable, Sequence
from os import PathLike
from pathlib import Path

from k210_host.base.errors import InputError
from k210_host.bundle.settings import board_settings
from k210_host.bundle.store import Bundle, as_bundle
from k210_host.judging.judge import Judge
from k210_host.judging.question import Clues, Question, scene_clues
from k210_host.judging.rerun import CannotAnswer, bare_rule, with_threshold
from k210_host.judging.scene import ANY_SCENE, BareRule, checked_frames
from k210_host.judging.verdict import Verdict
from k210_host.operations.diagnosis import explained_verdict
from k210_host.telemetry.parser import read_log
from k210_host.telemetry.records import Record

_SUFFIXES = (".log", ".txt")

Observer = Callable[[Iterable[Record], Question], Iterable[Record]]
"""Passes a log's records on to the judge, and looks at them on the way."""


def replay(
    log: str | PathLike[str],
    scene: str | None = None,
    *,
    frames: int | None = None,
    bundle: Bundle | str | PathLike[str] | None = None,
    threshold: float | None = None,
    observer: Observer = lambda records, question: records,
) -> Verdict:
    """Judge a saved log, by default with the scene and length that it was recorded with.

    `bundle` is checked against the log, and gives what a bare log lacks. `threshold` decides the frames again.
    """
    log, bundle = Path(log), as_bundle(bundle)
    bare = bare_rule(board_settings(bundle)) if bundle else BareRule()
    records: Iterable[Record] = read_log(log, bundle.manifest.names if bundle else ())
    if threshold is not None:
        if not 0 <= threshold <= 1:
            raise InputError(f"the threshold {threshold} is not a number from 0 to 1")
        bare, records = bare._replace(threshold=threshold), with_threshold(records, threshold)
    try:
        question = question_for(log, scene, labels=bundle.manifest.names if bundle else ())
    except UnnamedScene as unnamed:
        if not unnamed.clues.is_broken:
            raise
        question = Question(ANY_SCENE)
    question = question._replace(frames=frames if frames is None else checked_frames(frames), bare=bare)
    judge = Judge(question, bundle)
    try:
        judge.feed(observer(records, question))
    except CannotAnswer as error:
        raise CannotAnswer(f"{log} cannot answer: {error}") from error
    verdict = explained_verdict(judge, log, bundle, threshold=threshold)
    if threshold is not None and verdict.model_sha256:
        verdict.caveats.append(f"The frames were decided again at a threshold of {threshold:g}, not by the board.")
    return verdict


def question_for(
    log: Path, scene: str | None = None, fallback: str | None = None, guess: bool = False, labels: Sequence[str] = ()
) -> Question:
    """The scene that is given, else the recorded one, else `fallback`, else the one in the log's name."""
    if scene is not None:
        return Question(scene)
    clues = scene_clues(read_log(log), (log.stem, log.parent.name), labels)
    if found := clues.recorded or fallback or clues.named or (guess and clues.guessed):
        return Question(found, scene_is_given=False)
    raise UnnamedScene(log, clues)


class UnnamedScene(InputError):
    """It never suggests the scene that the frames show: by that one, a model that is always wrong would pass."""

    def __init__(self, log: Path, clues: Clues) -> None:
        self.clues = clues
        super().__init__(
            f"{log} does not say which scene it shows; give what was really in view with --scene: a label, empty or "
            "unknown"
        )


def find_logs(folder: Path, required: bool = True) -> list[Path]:
    logs = sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in _SUFFIXES and not path.name.startswith(".") and path.is_file()
    )
    if required and not logs:
        raise InputError(f"there are no .log or .txt files in {folder}")
    return logs
