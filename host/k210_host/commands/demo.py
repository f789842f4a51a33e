"""host demo"""

from functools import partial
from pathlib import Path
from typing import NoReturn

import click

from k210_host.base.errors import BoardError, InputError
from k210_host.commands.live_view import live_view, on_terminal
from k210_host.commands.options import junit_option
from k210_host.commands.output import finish, json_option, note
from k210_host.commands.progress import BoardProgress, progress_bars
from k210_host.demo.scenes import EMPTY
from k210_host.judging.scene import DEFAULT_FRAMES
from k210_host.judging.verdict import Verdict
from k210_host.operations.demo import SCENES, DemoBoard, demo_board
from k210_host.operations.flash import Flashed
from k210_host.views.junit import verdict_case, write_junit
from k210_host.views.live_state import LiveState
from k210_host.views.verdict_text import headline

_PROVES_NOTHING = "a VIRTUAL board looking at drawn scenes, which proves nothing about hardware."


def _flash(board: DemoBoard) -> Flashed:
    with progress_bars() as bars:
        return board.flash(BoardProgress(bars, board.port))


def _accept(board: DemoBoard, scene: str) -> Verdict:
    if not on_terminal():
        return board.accept(scene, False, lambda _: None)
    state = LiveState("virtual board", scene, DEFAULT_FRAMES)
    with live_view([state]) as show:
        return board.accept(scene, True, partial(show, state))


def _story(board: DemoBoard, flashed: Flashed, verdicts: list[Verdict]) -> str:
    manifest = board.bundle.manifest
    foods = [name for name in manifest.names if name != manifest.background]
    lines = [
        f"1. Flashed the demo model to a virtual board: {flashed.blocks_written} blocks, read back and verified.",
        f"   It knows {', '.join(foods)}.",
    ]
    for step, verdict in enumerate(verdicts, 2):
        shown = "a table with no food on it" if verdict.scene == EMPTY else f"a {verdict.scene}"
        lines += [
            f"{step}. Showed its camera {shown}, in {verdict.frames} different pictures.",
            f"   {headline(verdict)}",
        ]
    lines += [
        f"That was {_PROVES_NOTHING}",
        f"See a run again: host watch {verdicts[0].log}",
        "See the pantry page: host demo --web",
        "With a real board: host flash --port COM9, then host accept --scene banana --port COM9",
    ]
    return "\n".join(lines)


def _kitchen(board: DemoBoard, address: str) -> NoReturn:
    from k210_host.web.server import serving

    with board.in_kitchen() as watcher, serving(watcher, address, keep_demo=True) as page:
        _flash(board)
        with watcher:
            note(page.invitation(qr=on_terminal()))
            note(f"Foods come and go there, and one is unknown until you name it. It is {_PROVES_NOTHING}")
            note("Press Ctrl-C to stop. Nothing is kept.")
            if on_terminal():
                click.launch(page.links[0])
            watcher.wait()
        (result,) = watcher.result().boards
    if result.error:
        raise BoardError(result.error)
    finish({"passed": True, "source": result.source, "scenes": []}, "The kitchen is closed.")


@click.command("demo")
@click.option(
    "--web",
    "address",
    metavar="[[HOST:]PORT]",
    is_flag=False,
    flag_value="0",
    help="Play a small kitchen on the pantry page instead. Default: a free port of this PC.",
)
@junit_option
@json_option(passed=False)
def command(address: str | None, junit: Path | None) -> None:
    """Flash the shipped model to a temporary virtual board, then accept a banana scene and an empty one."""
    if address is not None and junit:
        raise InputError("--web judges nothing, so it writes no --junit report")
    with demo_board() as board:
        if address is not None:
            _kitchen(board, address)
        flashed = _flash(board)
        verdicts = [_accept(board, scene) for scene in SCENES]
    write_junit(junit, "demo", [verdict_case(verdict) for verdict in verdicts])
    result = {
        "passed": all(verdict.passed for verdict in verdicts),
        "source": flashed.source,
        "scenes": [verdict.as_json() for verdict in verdicts],
    }
    finish(result, _story(board, flashed, verdicts), max(verdict.status for verdict in verdicts))
