"""Judging one scene on one board."""

from collections.abc import Callable
from itertools import chain
from os import PathLike, fspath
from pathlib import Path

from k210_host.base.text import is_virtual
from k210_host.bundle.store import Bundle, as_bundle
from k210_host.judging.judge import Judge
from k210_host.judging.question import Question
from k210_host.judging.scene import DEFAULT_FRAMES, Scene, checked_frames
from k210_host.judging.verdict import Verdict
from k210_host.link.discovery import choose_port
from k210_host.operations.diagnosis import explained_verdict
from k210_host.operations.pictures import Album
from k210_host.operations.recording import Recorder, request_line
from k210_host.operations.run import board_run
from k210_host.telemetry.records import Record


def accept(
    scene: str,
    port: str | None = None,
    *,
    camera: str | PathLike[str] | None = None,
    frames: int = DEFAULT_FRAMES,
    log: str | PathLike[str] | None = None,
    force: bool = False,
    bundle: Bundle | str | PathLike[str] | None = None,
    preview: bool = False,
    record: bool = False,
    on_records: Callable[[list[Record]], None] = lambda records: None,
) -> Verdict:
    """Judge a label, `empty` or `unknown`. The log is kept, with the picture of each wrong frame, or all with `record`.

    Raises BoardError if the run cannot begin. Any later fault is in the verdict, and in the log.
    """
    bundle, seen = as_bundle(bundle), camera and fspath(camera)
    judge = Judge(Question(scene, checked_frames(frames)), bundle)

    def take(records: list[Record]) -> None:
        judge.feed(records)
        on_records(records)

    with Recorder(Path(log) if log else None, force, bundle, scene) as recorder:
        port = choose_port(port)
        album = Album(recorder.path, Scene(scene), record, f"{seen} {frames}" if is_virtual(port) else None)
        with board_run(port, seen or None, frames, preview, pictures=album.wanted) as chunks:
            request = request_line(scene, frames, album.tag)
            for records in recorder.record(chain([request], album.sifted(chunks))):
                take(records)
        take(recorder.finish())
    verdict = explained_verdict(judge, recorder.path, bundle, port)
    if record and len(album.saved) < verdict.frames:
        verdict.caveats.append(f"Only {len(album.saved)} of {verdict.frames} pictures arrived intact.")
    return verdict
