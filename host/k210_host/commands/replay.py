"""host replay"""

from pathlib import Path

import click

from k210_host.commands import scene_options
from k210_host.commands.options import EXISTING_FILE, junit_option
from k210_host.commands.output import finish, json_option, note
from k210_host.judging.verdict import KEYS_ON_FAULT
from k210_host.operations.replay import replay
from k210_host.views.junit import verdict_case, write_junit
from k210_host.views.verdict_text import verdict_text


@click.command("replay")
@click.argument("log", type=EXISTING_FILE)
@scene_options.logged_scene_option
@scene_options.logged_frames_option
@scene_options.log_bundle_option
@scene_options.threshold_option
@scene_options.ledger_option
@junit_option
@json_option(**KEYS_ON_FAULT, frames_parsed=0, damaged_lines=0, resets_mid_run=0)
def command(
    log: Path,
    scene: str | None,
    frames: int | None,
    bundle_path: Path | None,
    threshold: float | None,
    ledger_path: Path | None,
    junit: Path | None,
) -> None:
    """Judge a saved log as host accept judges a board.

    LOG is one of ours, or any terminal's capture of V3_FORWARD lines.
    """
    bundle = scene_options.named_bundle(bundle_path)
    verdict = replay(log, scene, frames=frames, bundle=bundle, threshold=threshold)
    if ledger_path:
        from k210_host.operations.watch import enter_log

        note(enter_log(log, ledger_path, bundle))
    write_junit(junit, "replay", [verdict_case(verdict, log.name)], {"source": verdict.source})
    finish(verdict.as_json(), verdict_text(verdict), verdict.status)
