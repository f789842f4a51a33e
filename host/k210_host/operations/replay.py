"""Judging a saved log, and finding out what it should be judged by."""

from collections.abc import Callable, Iterable
from os import PathLike
from pathlib import Path

from k210_host.base.errors import InputError
from k210_host.bundle.settings import board_settings
from k210_host.bundle.store import Bundle, as_bundle
from k210_host.judging.judge import Judge
from k210_host.judging.question import Question, scene_clues
from k210_host.judging.rerun import CannotAnswer, bare_rule, with_threshold
from k210_host.judging.scene import BareRule, checked_frames
from k210_host.judging.verdict import Verdict
from k210_host.operations.pictures import pictures_of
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
    question = question_for(log, scene)._replace(frames=frames if frames is None else checked_frames(frames), bare=bare)
    judge = Judge(question, bundle)
    try:
        judge.feed(observer(records, question))
    except CannotAnswer as error:
        raise CannotAnswer(f"{log} cannot answer: {error}") from error
    verdict = judge.verdict()
    if threshold is not None and verdict.model_sha256:
        verdict.caveats.append(f"The frames were decided again at a threshold of {threshold:g}, not by the board.")
    verdict.log, verdict.pictures = str(log), list(map(str, pictures_of(log, judge.request).values()))
    return verdict


def question_for(log: Path, scene: str | None = None, fallback: str | None = None, guess: bool = False) -> Question:
    """The scene that is given, else the recorded one, else `fallback`, else the one in the log's name."""
    if scene is not None:
        return Question(scene)
    clues = scene_clues(read_log(log), (log.stem, log.parent.name))
    if found := clues.recorded or fallback or clues.named or (guess and clues.guessed):
        return Question(found, scene_is_given=False)
    raise UnnamedScene(log, clues.guessed)


class UnnamedScene(InputError):
    def __init__(self, log: Path, guessed: str) -> None:
        self.guessed = guessed
        super().__init__(f"{log} does not say which scene it shows; give it, as in --scene {guessed}")


def find_logs(folder: Path, required: bool = True) -> list[Path]:
    logs = sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in _SUFFIXES and not path.name.startswith(".") and path.is_file()
    )
    if required and not logs:
        raise InputError(f"there are no .log or .txt files in {folder}")
    return logs
