"""Comparing a detector's boxes on a board with those that the host decodes from the same output."""

from collections.abc import Callable
from os import PathLike, fspath
from pathlib import Path

from k210_host.bundle.store import Bundle, as_bundle
from k210_host.judging.crosscheck import Crosscheck, Result
from k210_host.judging.scene import DEFAULT_FRAMES, checked_frames
from k210_host.link.discovery import choose_port
from k210_host.operations.recording import Recorder
from k210_host.operations.run import board_run
from k210_host.telemetry.parser import read_log


def crosscheck(
    port: str | None = None,
    *,
    camera: str | PathLike[str] | None = None,
    frames: int = DEFAULT_FRAMES,
    log: str | PathLike[str] | None = None,
    force: bool = False,
    bundle: Bundle | str | PathLike[str] | None = None,
    on_start: Callable[[str, Path], None] = lambda port, log: None,
) -> Result:
    """Raises BoardError if the run cannot begin. Any later fault is in the result, and in the log."""
    bundle, port = as_bundle(bundle), choose_port(port)
    check = Crosscheck(checked_frames(frames), bundle)
    with Recorder(Path(log) if log else None, force, bundle, "crosscheck") as recorder:
        with board_run(port, fspath(camera) if camera else None, frames, tensors=True) as chunks:
            on_start(port, recorder.path)
            for records in recorder.record(chunks):
                check.feed(records)
        check.feed(recorder.finish())
    return _result(check, recorder.path)


def crosscheck_log(
    log: str | PathLike[str], *, frames: int | None = None, bundle: Bundle | str | PathLike[str] | None = None
) -> Result:
    """The same for a log that `crosscheck` recorded."""
    check = Crosscheck(frames if frames is None else checked_frames(frames), as_bundle(bundle))
    check.feed(read_log(Path(log)))
    return _result(check, Path(log))


def _result(check: Crosscheck, log: Path) -> Result:
    result = check.result()
    result.log = str(log)
    return result
