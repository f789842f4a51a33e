"""host crosscheck"""

from pathlib import Path

import click
import msgspec

from k210_host.base.files import refuse_overwrite
from k210_host.bundle.store import Bundle, bundle_at_hand
from k210_host.commands.options import EXISTING_FILE, camera_option, force_option, junit_option, port_option
from k210_host.commands.output import finish, json_option, note
from k210_host.commands.scene_options import MAX_FRAMES, board_bundle_option, log_option, named_bundle
from k210_host.judging.crosscheck import TOLERANCES, Crosscheck, Result
from k210_host.judging.scene import DEFAULT_FRAMES
from k210_host.link.discovery import choose_port
from k210_host.operations.recording import dated_log_path, open_log, recorded
from k210_host.operations.run import board_run
from k210_host.telemetry.parser import Parser, read_log
from k210_host.views.junit import Case, junit_on_error, write_junit
from k210_host.views.verdict_text import STATUS_WORDS


def _check_board(
    port: str, camera: str | None, frames: int, log: Path | None, force: bool, bundle: Bundle | None
) -> tuple[Result, Path]:
    check, parser = Crosscheck(frames, bundle), Parser()
    if log:
        refuse_overwrite(log, force)
    with board_run(port, camera, frames, tensors=True) as chunks:
        log = log or dated_log_path("crosscheck")
        note(f"Reading {frames} output tensors from {port} into {log}")
        with open_log(log, force) as file:
            for records in recorded(chunks, file, parser, bundle):
                check.feed(records)
    check.feed(parser.close())
    return check.result(), log


def _check_log(log: Path, frames: int | None, bundle: Bundle | None) -> tuple[Result, Path]:
    check = Crosscheck(frames, bundle)
    check.feed(read_log(log))
    return check.result(), log


def _sigmoid_text(result: Result) -> str:
    count = result.sigmoid_decides_otherwise
    if count is None or not result.frames:
        return ""
    outcome = f"otherwise in {count} of {result.frames} frames" if count else "the same in every frame"
    return f"per-class sigmoid scores, in place of the board's softmax, would have decided {outcome}"


def _text(result: Result, log: Path) -> str:
    counts = f"{result.frames} compared, {result.frames_differing} differ, {result.frames_excused} only by close calls"
    worst = (
        f"{result.worst_pixel_error} px and {result.worst_score_error:.6f} in score, among matched boxes "
        f"(allowed: {TOLERANCES['pixels']} px and {TOLERANCES['score']:g})"
    )
    rows = [
        ("source", result.source),
        ("decoder", result.decoder and f"{result.decoder}, run on the board by {result.decoded_by}"),
        ("frames", counts),
        ("boxes", f"{result.boxes} on the board, {result.host_boxes} on the host"),
        ("worst", worst if result.boxes else ""),
        *(("differs", line) for line in result.differences),
        ("note", _sigmoid_text(result)),
        ("try", result.remedy),
        ("log", str(log)),
    ]
    headline = f"{STATUS_WORDS[result.status]} crosscheck ({result.reason}): {result.explanation}"
    return "\n".join([headline, *(f"  {heading:<11}{text}" for heading, text in rows if text)])


@click.command("crosscheck")
@click.argument("saved_log", metavar="[LOG]", type=EXISTING_FILE, required=False)
@port_option
@camera_option
@click.option(
    "--frames", type=click.IntRange(1, MAX_FRAMES), metavar="N", help=f"Default: {DEFAULT_FRAMES}, or the whole LOG."
)
@log_option
@board_bundle_option
@force_option
@junit_option
@json_option(passed=False, frames=0, boxes=0)
def command(
    saved_log: Path | None,
    port: str | None,
    camera: str | None,
    frames: int | None,
    log: Path | None,
    bundle_path: Path | None,
    force: bool,
    junit: Path | None,
) -> None:
    """Decode a detector's raw output on the host, and compare the boxes with the board's.

    On a mismatch it names the likely cause. With LOG, it checks a run that it recorded earlier.
    """
    if saved_log and (port or camera or log):
        raise click.UsageError("LOG is read in place of a board, so it does not go with --port, --camera or --log")
    with junit_on_error(junit, "crosscheck"):
        if saved_log:
            result, log = _check_log(saved_log, frames, named_bundle(bundle_path))
        else:
            bundle = bundle_at_hand(bundle_path)
            result, log = _check_board(choose_port(port), camera, frames or DEFAULT_FRAMES, log, force, bundle)
    text = _text(result, log)
    case = Case(f"boxes [{result.source}]", result.status, text.partition("\n")[0], text)
    write_junit(junit, "crosscheck", [case], TOLERANCES)
    finish({**msgspec.to_builtins(result), "tolerances": TOLERANCES, "log": log}, text, result.status)
