"""host selftest"""

from pathlib import Path

import click
import msgspec

from k210_host.base.errors import BoardError
from k210_host.commands.options import PATH, camera_option, force_option, port_option
from k210_host.commands.output import finish, json_option, note
from k210_host.commands.progress import ask_to_replace, progress_bars
from k210_host.link.discovery import choose_port
from k210_host.operations.selftest import Check, selftest


def _show(check: Check) -> None:
    note(f"{'ok' if check.passed else 'FAILED':<8}{check.name:<22}{check.seen}")


@click.command("selftest")
@port_option
@camera_option
@click.option("--output", "-o", type=PATH, help="The report. Default: k210-selftest-DATE.zip.")
@force_option
@json_option(passed=False)
def command(port: str | None, camera: str | None, output: Path | None, force: bool) -> None:
    """Check on a real board all that was built against a virtual one, and write a report to send us.

    Point the camera at anything lit. The board ends up with the demo model; it asks before replacing another.
    """
    chosen = choose_port(port)
    result = selftest(
        chosen,
        camera=camera,
        report=output,
        force=force,
        may_displace=lambda: ask_to_replace(chosen, progress_bars()),
        on_check=_show,
    )
    failed = [check.name for check in result.checks if not check.passed]
    lines = [f"FAILED: {', '.join(failed)}" if failed else f"All {len(result.checks)} checks passed"]
    lines[0] += f" (source {result.source}). The report is {result.report}."
    if backup := next((one["backup"] for one in result.flashes if one["backup"]), None):
        lines.append(f"What the board held is saved; `host restore {backup}` puts it back.")
    finish(msgspec.to_builtins(result, enc_hook=str), "\n".join(lines), BoardError.exit_status if failed else 0)
