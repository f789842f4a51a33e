"""host crosscheck"""

from pathlib import Path

import click

from k210_host.bundle.store import bundle_at_hand
from k210_host.commands.options import EXISTING_FILE, camera_option, force_option, junit_option, port_option
from k210_host.commands.output import finish, json_option, note
from k210_host.commands.scene_options import FRAMES, board_bundle_option, log_option, named_bundle
from k210_host.judging.crosscheck import TOLERANCES, Result
from k210_host.judging.scene import DEFAULT_FRAMES
from k210_host.operations.crosscheck import crosscheck, crosscheck_log
from k210_host.views.junit import Case, write_junit
from k210_host.views.verdict_text import STATUS_WORDS


def _sigmoid_text(result: Result) -> str:
    count = result.sigmoid_decides_otherwise
    if count is None or not result.frames:
        return ""
    outcome = f"otherwise in {count} of {result.frames} frames" if count else "the same in every frame"
    return f"per-class sigmoid scores, in place of the board's softmax, would have decided {outcome}"


def _heads_text(result: Result) -> str:
    grids = " and ".join(result.heads_without_boxes) if result.passed else ""
    return grids and f"no box came from the {grids} grid; show a smaller or a larger item to check that too"


def _text(result: Result) -> str:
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
        ("note", _heads_text(result)),
        ("try", result.remedy),
        ("log", result.log),
    ]
    headline = f"{STATUS_WORDS[result.status]} crosscheck ({result.reason}): {result.explanation}"
    return "\n".join([headline, *(f"  {heading:<11}{text}" for heading, text in rows if text)])


@click.command("crosscheck")
@click.argument("saved_log", metavar="[LOG]", type=EXISTING_FILE, required=False)
@port_option
@camera_option
@click.option(
    "--frames",
    type=FRAMES,
    metavar="N",
    help=f"Default: {DEFAULT_FRAMES}, or what LOG was run for.",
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

    def announce(chosen: str, path: Path) -> None:
        note(f"Reading {wanted} output tensors from {chosen} into {path}")

    if saved_log:
        result = crosscheck_log(saved_log, frames=frames, bundle=named_bundle(bundle_path))
    else:
        wanted, bundle = frames or DEFAULT_FRAMES, bundle_at_hand(bundle_path)
        result = crosscheck(port, camera=camera, frames=wanted, log=log, force=force, bundle=bundle, on_start=announce)
    text = _text(result)
    case = Case(f"boxes [{result.source}]", result.status, text.partition("\n")[0], text)
    write_junit(junit, "crosscheck", [case], TOLERANCES)
    finish(result.as_json(), text, result.status)
