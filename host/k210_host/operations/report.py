"""Writing the page of a saved log."""

from functools import partial
from pathlib import Path

from k210_host.base.files import refuse_other_kind, write_atomically
from k210_host.bundle.store import Bundle
from k210_host.judging.verdict import Verdict
from k210_host.operations.pictures import pictures_of
from k210_host.operations.replay import replay
from k210_host.views.pages import GENERATOR
from k210_host.views.report import report_html
from k210_host.views.series import Series


def report(
    log: Path,
    output: Path,
    scene: str | None = None,
    *,
    frames: int | None = None,
    bundle: Bundle | Path | None = None,
    threshold: float | None = None,
) -> Verdict:
    """The verdict is that of `replay`. An earlier report is replaced, and no other kind of file."""
    refuse_other_kind(output, GENERATOR.encode(), "a k210-host report")
    series = Series(partial(pictures_of, log))
    verdict = replay(log, scene, frames=frames, bundle=bundle, threshold=threshold, observer=series.gathered)
    verdict.log = log.name
    write_atomically(output, report_html(verdict, series).encode())
    return verdict
