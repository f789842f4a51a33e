"""host sim"""

import shutil
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from k210_host.base.errors import BoardError, InputError
from k210_host.base.files import refuse_other_kind, replacing
from k210_host.base.text import is_virtual, printable, split_options
from k210_host.commands.options import EXISTING, EXISTING_FILE, PATH, camera_option, force_option
from k210_host.commands.output import note
from k210_host.link.port import open_failure
from k210_host.virtual.address import parse_url, url_for
from k210_host.virtual.fitting import files_under, firmware_regions, fit, model_regions
from k210_host.virtual.folder import LCD_FILE, LCD_MARK, MARKER_FILE
from k210_host.virtual.protocol_sim import Serial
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
    type=click.FloatRange(0, _LONGEST_S, min_open=True),
    help=f"Run this long on the board's clock, and print its output. Default with SCRIPT: {_USUAL_SECONDS}.",
)
@click.option("--lcd", type=PATH, metavar="PNG", help="Where to save the LCD's last picture. With SCRIPT: lcd.png.")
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

    With neither SCRIPT nor --seconds, the board is served on a pty until Ctrl-C, for mpremote and terminals. The pty's
    path is then the only line on standard output. A pty has no reset lines, so flash with --port sim instead.
    """
    if not is_virtual(port):
        raise InputError(f"host sim serves a virtual board, and {port} is not one; give sim or sim:DIR")
    name, query = split_options(port)
    query += "&fault=sd-card" * bool(card_files)
    folder, options = parse_url(f"{name}?{query}")
    is_temporary = name in ("sim", "sim:") and bool(script or firmware or models or files or card_files)
    if is_temporary and not firmware:
        raise InputError(
            "name a firmware to run with --firmware, or a virtual board that holds one with --port sim:DIR"
        )
    seconds = seconds or (_USUAL_SECONDS if script else None)
    if not seconds and sys.platform == "win32":
        raise InputError("Windows has no pty. Give a SCRIPT or --seconds, or use any other command with --port sim")
    lcd = lcd or (Path(LCD_FILE) if script else None)
    if lcd and not force:
        refuse_other_kind(lcd, LCD_MARK.encode(), "a picture of the emulated LCD")

    regions = [
        *(firmware_regions(firmware) if firmware else []),
        *(one for word in models for one in model_regions(word)),
    ]
    given = files_under("flash", files) | files_under("sd", card_files)
    if script:
        given["sd/main.py" if "sd-card" in options.faults else "flash/main.py"] = script
    with ExitStack() as stack:
        if is_temporary:
            folder = Path(stack.enter_context(TemporaryDirectory(prefix="k210-board-")))
        if regions or given:
            if (folder / MARKER_FILE).exists() and not force:
                raise InputError(f"{folder} already holds a board; pass --force to replace those parts of it")
            fit(folder, options.flash_mib << 20, regions, given)
        if lcd:
            stack.callback(_save_lcd, folder / LCD_FILE, lcd)
        board = Serial(baudrate=115_200, timeout=0)
        board.port, board.dtr, board.rts = url_for(f"sim:{folder}?{query}", camera), False, False
        try:
            with board:
                _run(board, seconds) if seconds else _serve(board)
        except OSError as error:
            raise BoardError(f"cannot serve {port}: {open_failure(error)}") from error


def _run(board: Serial, seconds: float) -> None:
    assert board.board
    board.board.wire.host_follows_board = True
    ending = run_unattended(board, seconds, lambda text: click.echo(printable(text), nl=False))
    click.echo()
    if board.crash:
        raise BoardError(board.crash)
    how = f"ended with {ending.exception}" if ending.exception else "ended" if ending.is_at_prompt else "was stopped"
    note(f"The run {how} after {ending.board_s:.1f} s on the board's clock. This was a virtual board.")
    if ending.exception:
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


def _save_lcd(picture: Path, target: Path) -> None:
    if picture.exists():
        with replacing(target) as scratch:
            shutil.copyfile(picture, scratch)
        note(f"The LCD's last picture is in {target}.")
