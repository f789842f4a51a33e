"""host restore"""

from pathlib import Path

import click

from k210_host.base.flash_map import check_layout
from k210_host.commands.options import EXISTING, port_option
from k210_host.commands.output import finish, json_option
from k210_host.commands.progress import FLASH_KEYS_ON_FAULT, changes, installer_on, progress_bars
from k210_host.link import repl
from k210_host.link.discovery import choose_port
from k210_host.operations.backup import latest_backup, read_backup


@click.command("restore")
@click.argument("backup", type=EXISTING, required=False)
@port_option
@json_option(**FLASH_KEYS_ON_FAULT)
def command(backup: Path | None, port: str | None) -> None:
    """Put back the model and files that a flash replaced.

    BACKUP is a dated folder under k210-backups; it defaults to the latest one made on this port.
    """
    port = choose_port(port)
    folder = backup.parent if backup and backup.is_file() else backup or latest_backup(port)
    regions, files = read_backup(folder)
    check_layout(regions)
    with progress_bars() as bars, installer_on(port, bars) as installer:
        installer.retrying(lambda: installer.install(regions, files, ours=False))
        repl.release(installer.port)
        outcome = changes(installer, f"Restored {folder}")
    finish(*outcome)
