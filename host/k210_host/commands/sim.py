"""host sim"""

import sys
from pathlib import Path

import click

from k210_host.base.errors import BoardError, InputError
from k210_host.base.files import refuse_other_kind
from k210_host.base.text import printable
from k210_host.commands.options import EXISTING, EXISTING_FILE, PATH, Between, camera_option, force_option
from k210_host.commands.output import note
from k210_host.operations.sim import Project, model_hint, powered_board, save_lcd
from k210_host.virtual.protocol_sim import Serial
from k210_host.virtual.screen import LCD_FILE, LCD_MARK
from k210_host.virtual.unattended import run_unattended

_USUAL_SECONDS = 10
_LONGEST_S = 86_400


@click.command("sim")
@click.argument("script", type=EXISTING_FILE, required=False)
@click.option("--firmware", type=EXISTING_FILE, help="A real firmware to run on the emulated chip: .bin or .kfpkg.")
@click.option(
    "--model", "models", metavar="FILE[@ADDRESS]", multiple=True, help="A kmodel (at 0x300000) or kfpkg. Repeatable."
)
@click.option("--file", "files", type=EXISTING, multiple=True, help="A file or folder to put in /flash. Repeatable.")
@click.option("--sd", "card_files", type=EXISTING, multiple=True, help="The same, on an SD card. Repeatable.")
@camera_option
@click.option(
    "--seconds",
    type=Between(0, _LONGEST_S, min_open=True),
    help=f"Run this long on the board's clock, and print its output. Default with SCRIPT: {_USUAL_SECONDS}.",
)
@click.option(
    "--lcd", type=PATH, metavar="PNG", help="Where to save the LCD's last picture. Default for a timed run: lcd.png."
)
@click.option(
    "--port", "-p", default="sim", show_default=True, help="Which virtual board: sim or sim:DIR, with options."
)
@force_option
def command(
    script: Path | None,
    firmware: Path | None,
    models: tuple[str, ...],
    files: tuple[Path, ...],
    card_files: tuple[Path, ...],
    camera: str | None,
    seconds: float | None,
    lcd: Path | None,
    port: str,
    force: bool,
) -> None:
    """Run your own firmware, script and kmodel on a virtual board, or serve one to a terminal.

    SCRIPT runs as main.py. What you give goes on a temporary board, unless --port names a folder to keep it in.
    Exits with 1 if it prints an exception, exits with an error or keeps restarting, and with 3 if the chip crashes.

    With neither SCRIPT nor --seconds, the board is served on a pty until Ctrl-C, for mpremote and terminals. The pty's
    path is then the only line on standard output. A pty has no reset lines, so flash with --port sim instead.
    """
    seconds = seconds or (_USUAL_SECONDS if script else None)
    if not seconds and sys.platform == "win32":
        raise InputError("Windows has no pty. Give a SCRIPT or --seconds, or use any other command with --port sim")
    lcd = lcd or (Path(LCD_FILE) if seconds else None)
    if lcd and not force:
        refuse_other_kind(lcd, LCD_MARK.encode(), "a picture of the emulated LCD")
    project = Project(script, firmware, models, files, card_files)
    with powered_board(project, port, camera, force) as board:
        try:
            _run(board, seconds, project) if seconds else _serve(board)
        finally:
            if lcd and save_lcd(board, lcd):
                note(f"The LCD's last picture is in {lcd}.")
            elif lcd:
                note(f"No {lcd} was written, because the program sent no picture to an LCD on SPI0.")


def _run(board: Serial, seconds: float, project: Project) -> None:
    ending = run_unattended(board, seconds, lambda text: click.echo(printable(text), nl=False))
    click.echo()
    if board.crash:
        raise BoardError(board.crash)
    how = "ended" if ending.is_at_prompt else "was stopped"
    if ending.exception:
        how = f"ended with {printable(ending.exception)}"
    if ending.looping_restarts:
        how += f" in a loop of {ending.looping_restarts} restarts"
    note(f"The run {how} after {ending.board_s:.1f} s on the board's clock. This was a virtual board.")
    if hint := model_hint(project, ending):
        note(hint)
    if ending.exception or ending.looping_restarts:
        click.get_current_context().exit(1)


def _serve(board: Serial) -> None:
    from k210_host.virtual.terminal import pseudo_terminal, relay

    try:
        with pseudo_terminal() as (terminal, path):
            click.echo(path)
            note(f"The virtual board is on {path}. Try: mpremote connect {path}. Ctrl-C switches it off.")
            relay(board, terminal)
    except KeyboardInterrupt:
        note("Switched off.")
