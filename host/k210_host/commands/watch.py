"""host watch"""

from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import click

from k210_host.base.errors import BoardError, InputError
from k210_host.base.text import is_virtual
from k210_host.bundle.store import bundle_at_hand
from k210_host.commands import scene_options
from k210_host.commands.live_view import live_view, on_terminal
from k210_host.commands.options import EXISTING_FILE, camera_option, force_option, port_option
from k210_host.commands.output import finish, json_option
from k210_host.judging.remedies import remedy_for
from k210_host.judging.verdict import reason_for
from k210_host.link.discovery import choose_port
from k210_host.operations.recording import dated_log_path
from k210_host.operations.watch import BoardFollower, follow_log, paced
from k210_host.telemetry.records import Record
from k210_host.views.ledger import Ledger
from k210_host.views.live_state import LiveState


def _watch(batches: Iterator[list[Record]], state: LiveState, ledger: Ledger | None, speed: float, saved: bool) -> None:
    """Until the records end, or Ctrl-C, which is the usual way to stop."""
    with suppress(KeyboardInterrupt), live_view([state], source_can_wait=saved) as show:
        for batch in batches:
            if ledger:
                ledger.feed(batch)
                state.warning = ledger.obstacle
            for records in paced(batch, speed) if speed > 0 else [batch]:
                show(state, records)


def _summary(state: LiveState, log: Path, ledger: Ledger | None) -> tuple[dict[str, Any], str]:
    health, source = state.health, state.start.source if state.start else "unknown"
    counts = {
        "frames": state.frames,
        "lost_frames": health.lost_frames,
        "damaged_lines": health.damaged_lines,
        "resets_mid_run": health.resets_mid_run,
        "stock_ins": state.stock_ins,
    }
    lines = [", ".join(f"{name.replace('_', ' ')} {count:,}" for name, count in counts.items())]
    lines += [f"source {source}, log {log}", *([ledger.close()] if ledger else [])]
    return {**counts, "source": source, "log": str(log), "ledger_added": ledger and ledger.added}, "\n".join(lines)


@click.command("watch")
@click.argument("saved", metavar="[LOG]", type=EXISTING_FILE, required=False)
@port_option
@camera_option
@click.option("--frames", type=click.IntRange(1), metavar="N", help="Stop after N frames. Default: at Ctrl-C.")
@click.option(
    "--speed",
    type=click.FloatRange(0, 1e6),
    metavar="X",
    help="Play a log or a virtual board X times as fast; 0 does not wait. Default: 1 on a terminal, else 0.",
)
@scene_options.preview_option
@scene_options.ledger_option
@scene_options.log_option
@scene_options.board_bundle_option
@force_option
@json_option(frames=0, source="unknown")
def command(
    saved: Path | None,
    port: str | None,
    camera: str | None,
    frames: int | None,
    speed: float | None,
    preview: bool,
    ledger_path: Path | None,
    log: Path | None,
    bundle_path: Path | None,
    force: bool,
) -> None:
    """Show a live dashboard of a board, or of a saved LOG. Piped, it prints a line a frame."""
    speed = float(on_terminal()) if speed is None else speed
    if saved:
        if port or camera or log:
            raise InputError("--port, --camera and --log are for a board, and a saved log was named")
        state, ledger = LiveState(saved.name), Ledger(ledger_path, saved) if ledger_path else None
        _watch(follow_log(saved, frames, scene_options.named_bundle(bundle_path)), state, ledger, speed, saved=True)
        finish(*_summary(state, saved, ledger))
    if log and log.exists() and not force:
        raise InputError(f"{log} already exists. To watch it, run `host watch {log}`; to replace it, pass --force")
    port, log = choose_port(port), log or dated_log_path("watch")
    board = BoardFollower(port, log, camera, frames, preview, bundle_at_hand(bundle_path))
    state, ledger = LiveState(port), Ledger(ledger_path) if ledger_path else None
    with closing(board.follow(force)) as batches:
        _watch(batches, state, ledger, speed * is_virtual(port), saved=False)
    last = board.parser.close()
    state.feed(last)
    if ledger:
        ledger.feed(last)
    result, text = _summary(state, log, ledger)
    if board.fault is None:
        finish(result, text)
    error = f"{board.fault.text}. {remedy_for(reason_for(board.fault), [board.fault.text, *state.health.errors[-2:]])}"
    finish({**result, "error": error}, f"{text}\nError: {error}", BoardError.exit_status)
