"""One scene on one board, as `accept`, `demo` and `gate` run it."""

from collections.abc import Callable
from itertools import chain
from pathlib import Path

from k210_host.base.files import refuse_overwrite
from k210_host.bundle.store import Bundle
from k210_host.judging.judge import Judge
from k210_host.judging.scene import DEFAULT_FRAMES, Scene
from k210_host.judging.verdict import Verdict
from k210_host.operations.recording import dated_log_path, open_log, recorded, request_line
from k210_host.operations.run import board_run
from k210_host.telemetry.parser import Parser
from k210_host.telemetry.records import Record


def run_scene(
    port: str,
    scene: str,
    *,
    camera: str | None = None,
    frames: int = DEFAULT_FRAMES,
    log: Path | None = None,
    force: bool = False,
    bundle: Bundle | None = None,
    preview: bool = False,
    on_records: Callable[[list[Record]], None] = lambda records: None,
) -> Verdict:
    """Raises BoardError if the run cannot begin. Any later fault is in the verdict, and in the log."""
    judge, parser = Judge(Scene(scene), frames, bundle), Parser()
    if log:
        refuse_overwrite(log, force)
    with board_run(port, camera=camera, frames=frames, preview=preview) as chunks:
        log = log or dated_log_path(scene)
        with open_log(log, force) as file:
            for records in recorded(chain([request_line(scene, frames)], chunks), file, parser, bundle):
                judge.feed(records)
                on_records(records)
    records = parser.close()
    judge.feed(records)
    on_records(records)
    verdict = judge.verdict()
    verdict.log = str(log)
    return verdict
