"""host demo"""

import tempfile
from pathlib import Path

import click

from k210_host.base.errors import BoardError
from k210_host.bundle.store import Bundle, load_bundle
from k210_host.commands.live_view import live_view, on_terminal
from k210_host.commands.options import junit_option
from k210_host.commands.output import finish, json_option, note
from k210_host.commands.progress import BoardProgress, progress_bars
from k210_host.demo import BUNDLE_FOLDER
from k210_host.demo.scenes import EMPTY, write_scenes
from k210_host.judging.scene import DEFAULT_FRAMES
from k210_host.judging.verdict import Verdict
from k210_host.operations.accept import accept
from k210_host.operations.flash import flash
from k210_host.views.junit import verdict_case, write_junit
from k210_host.views.live_state import LiveState
from k210_host.views.verdict_text import headline

SCENES = ("banana", EMPTY)


def _accept(port: str, scene: str, bundle: Bundle, scratch: Path) -> Verdict:
    camera = write_scenes(scratch / scene, scene, DEFAULT_FRAMES)
    state = LiveState("virtual board", scene, DEFAULT_FRAMES)
    with live_view([state]) as show:
        return accept(
            scene,
            port,
            camera=str(camera),
            bundle=bundle,
            preview=on_terminal(),
            on_records=lambda records: show(state, records),
        )


@click.command("demo")
@junit_option
@json_option(passed=False)
def command(junit: Path | None) -> None:
    """Flash the shipped model to a temporary virtual board, then accept a banana scene and an empty one."""
    bundle = load_bundle(BUNDLE_FOLDER)
    with tempfile.TemporaryDirectory(prefix="k210-demo-", ignore_cleanup_errors=True) as name:
        scratch = Path(name)
        port = f"sim:{scratch / 'board'}"
        with progress_bars() as bars:
            flashed = flash(bundle, port, backups=scratch, progress=BoardProgress(bars, port))
        if flashed.error:
            raise BoardError(flashed.error)
        note(f"Flashed the demo model to a virtual board: {flashed.blocks_written} blocks, read back and verified.")
        verdicts = [_accept(port, scene, bundle, scratch) for scene in SCENES]
    write_junit(junit, "demo", [verdict_case(verdict) for verdict in verdicts])
    lines = [
        *map(headline, verdicts),
        "That was a VIRTUAL board looking at drawn scenes, which proves nothing about hardware.",
        f"See a run again: host watch {verdicts[0].log}",
        "With a real board: host flash --port COM9, then host accept --scene banana --port COM9",
    ]
    result = {
        "passed": all(verdict.passed for verdict in verdicts),
        "source": flashed.source,
        "scenes": [verdict.as_json() for verdict in verdicts],
    }
    finish(result, "\n".join(lines), max(verdict.status for verdict in verdicts))
