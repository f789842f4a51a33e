"""host report"""

from pathlib import Path

import click

from k210_host.base.errors import InputError
from k210_host.commands import scene_options
from k210_host.commands.options import EXISTING_FILE, PATH, junit_option
from k210_host.commands.output import finish, json_option
from k210_host.judging.verdict import KEYS_ON_FAULT, PASSED
from k210_host.operations.report import report
from k210_host.stock.sheet import is_ledger
from k210_host.views.junit import Case, verdict_case, write_junit
from k210_host.views.verdict_text import headline


@click.command("report")
@click.argument("log", metavar="LOG|LEDGER", type=EXISTING_FILE)
@scene_options.logged_scene_option
@scene_options.logged_frames_option
@click.option("--output", "-o", type=PATH, metavar="FILE", help="Default: the same name, with .html.")
@scene_options.log_bundle_option
@scene_options.threshold_option
@junit_option
@json_option(**KEYS_ON_FAULT, report=None)
def command(
    log: Path,
    scene: str | None,
    frames: int | None,
    output: Path | None,
    bundle_path: Path | None,
    threshold: float | None,
    junit: Path | None,
) -> None:
    """Write one self-contained HTML page for a run's log, or for a ledger.

    It exits with 0 once the page is written, whatever the verdict.
    """
    output = output or log.with_suffix(".html")
    if is_ledger(log):
        from k210_host.views.ledger_report import write_ledger_report

        if scene or frames or bundle_path or threshold is not None:
            raise InputError(f"{log} is a ledger; --scene, --frames, --bundle and --threshold are for a log")
        result, text = write_ledger_report(log, output)
        write_junit(junit, "report", [Case(log.name, PASSED, text)])
        finish(result, text)
    verdict = report(log, output, scene, frames=frames, bundle=bundle_path, threshold=threshold)
    write_junit(junit, "report", [verdict_case(verdict, log.name)], {"source": verdict.source})
    finish({**verdict.as_json(), "report": str(output)}, f"{headline(verdict)}\nWrote {output}")
