"""host sim"""

import sys

import click

from k210_host.base.errors import BoardError, InputError
from k210_host.base.text import is_virtual
from k210_host.commands.options import camera_option
from k210_host.commands.output import note
from k210_host.link.port import open_failure
from k210_host.virtual.address import url_for
from k210_host.virtual.protocol_sim import Serial


@click.command("sim")
@click.option(
    "--port", "-p", default="sim", show_default=True, help="Which virtual board: sim or sim:DIR, with options."
)
@camera_option
def command(port: str, camera: str | None) -> None:
    """Serve a virtual board on a pty, for mpremote and terminals, until Ctrl-C.

    The pty's path is the only line on standard output. A pty has no reset lines, so flash with --port sim instead.
    """
    if not is_virtual(port):
        raise InputError(f"host sim serves a virtual board, and {port} is not one; give sim or sim:DIR")
    if sys.platform == "win32":
        raise InputError("Windows has no pty. Every other command reaches the virtual board with --port sim")
    from k210_host.virtual.terminal import pseudo_terminal, relay

    board = Serial(baudrate=115_200, timeout=0)
    board.port, board.dtr, board.rts = url_for(port, camera), False, False
    try:
        with board, pseudo_terminal() as (terminal, path):
            click.echo(path)
            note(f"The virtual board is on {path}. Try: mpremote connect {path}. Ctrl-C switches it off.")
            relay(board, terminal)
    except KeyboardInterrupt:
        note("Switched off.")
    except OSError as error:
        raise BoardError(f"cannot serve {port}: {open_failure(error)}") from error
