"""host doctor"""

from pathlib import Path

import click
import msgspec

from k210_host.base.errors import BoardError
from k210_host.bundle.store import bundle_at_hand
from k210_host.commands.options import camera_option, port_option
from k210_host.commands.output import finish, json_option
from k210_host.commands.scene_options import board_bundle_option
from k210_host.operations.doctor import Finding, doctor


def _lines(finding: Finding) -> str:
    level = finding.level.upper() if finding.level == "problem" else finding.level
    text = f"{level:<8}{finding.topic:<11}{finding.text}"
    return f"{text}\n{'':<8}{'try':<11}{finding.remedy}" if finding.remedy else text


@click.command("doctor")
@port_option
@camera_option
@board_bundle_option
@json_option(healthy=False, findings=[])
def command(port: str | None, camera: str | None, bundle_path: Path | None) -> None:
    """Check the ports, the board, MaixPy, memory, camera, SD card, model and scripts.

    Each problem comes with its remedy. The exit status is 3 if there is one.
    """
    result = doctor(port, camera=camera, bundle=bundle_at_hand(bundle_path))
    problems = sum(finding.level == "problem" for finding in result.findings)
    summary = f"{problems} problem{'s' * (problems > 1)} found." if problems else "No problem found."
    text = "\n".join([*map(_lines, result.findings), summary])
    finish(msgspec.to_builtins(result), text, 0 if result.healthy else BoardError.exit_status)
