"""host report"""

from pathlib import Path

import click

from k210_host.base.errors import InputError
from k210_host.base.files import refuse_other_kind, write_atomically
from k210_host.commands import scene_options
from k210_host.commands.options import EXISTING_FILE, PATH, junit_option
from k210_host.commands.output import finish, json_option
from k210_host.judging.judge import Judge
from k210_host.judging.saved_logs import scene_hints
from k210_host.judging.verdict import KEYS_ON_FAULT
from k210_host.telemetry.parser import read_log
from k210_host.views.junit import junit_on_error, verdict_case, write_junit
from k210_host.views.report import GENERATOR, report_html
from k210_host.views.series import Series
from k210_host.views.verdict_text import headline


@click.command("report")
@click.argument("log", type=EXISTING_FILE)
@click.option("--scene", metavar="LABEL", help="The log's scene. Default: as host accept recorded it.")
@click.option(
    "--frames", type=scene_options.FRAMES, metavar="N", help="How many to judge. Default: as recorded, else 30."
)
@click.option("--output", "-o", type=PATH, metavar="FILE", help="Default: the log's name, with .html.")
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
    """Write one self-contained HTML page for a run. It exits with 0 once the page is written, whatever the verdict."""
    with junit_on_error(junit, "report"):
        output = output or log.with_suffix(".html")
        refuse_other_kind(output, GENERATOR.encode(), "a k210-host report")
        bundle, hints = scene_options.named_bundle(bundle_path), scene_hints(log)
        scene, frames = scene or hints.recorded or hints.named, frames or hints.frames
        if not scene:
            # A scene taken from the frames themselves would pass whatever the model said.
            raise InputError(f"{log} does not say which scene it shows; give it, as in --scene {hints.guessed}")
        judged_scene = scene_options.logged_scene(scene, threshold, bundle)
        judge, series = Judge(judged_scene, frames, bundle), Series(judged_scene)
        judge.feed(series.gathered(read_log(log, bundle.manifest.names if bundle else ())))
        verdict = judge.verdict()
        verdict.log = log.name
        write_atomically(output, report_html(verdict, series, frames).encode())
    write_junit(junit, "report", [verdict_case(verdict, log.name)], {"source": verdict.source})
    finish({**verdict.as_json(), "report": str(output)}, f"{headline(verdict)}\nWrote {output}")
