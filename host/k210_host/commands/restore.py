"""host restore"""

from pathlib import Path

import click

from k210_host.commands.options import EXISTING, port_option
from k210_host.commands.output import finish, json_option
from k210_host.commands.progress import FLASH_KEYS_ON_FAULT, BoardProgress, changes_text, progress_bars
from k210_host.link.discovery import choose_port
from k210_host.operations.flashing.restore import restore


@click.command("restore")
@click.argument("backup", type=EXISTING, required=False)
@port_option
@json_option(**FLASH_KEYS_ON_FAULT)
def command(backup: Path | None, port: str | None) -> None:
    """Put the board back as it was before our flashes, model and scripts together.

    BACKUP is a dated folder under k210-backups. Without it, the board says which backups are its own.
    """
    port = choose_port(port)
    with progress_bars() as bars:
        result = restore(backup, port, progress=BoardProgress(bars, port))
    if not result.restored:
        finish(result.as_json(), f"Our flashes replaced nothing on {port}, so there is nothing to put back.")
    text = changes_text(result, f"Restored {' and '.join(map(str, result.restored))}")
    if result.earlier:
        text += f"\nAnother `host restore` goes further back, to what is in {' and '.join(result.earlier)}."
    finish(result.as_json(), text)
