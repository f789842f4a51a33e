"""Options that several commands share."""

from pathlib import Path

import click

PATH = click.Path(path_type=Path)
EXISTING = click.Path(exists=True, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

_PORT_HELP = "COM9, /dev/ttyUSB0, a pyserial URL, sim or sim:DIR. Default: K210_PORT, else the only board attached."

port_option = click.option("--port", "-p", metavar="PORT", help=_PORT_HELP)
ports_option = click.option("--port", "-p", "ports", metavar="PORT", multiple=True, help=f"{_PORT_HELP} Repeatable.")
camera_option = click.option("--camera", metavar="PATH", help="A photo, folder or glob for a virtual board to see.")
force_option = click.option("--force", is_flag=True, help="Replace what is already there.")
junit_option = click.option("--junit", type=PATH, metavar="FILE", help="Also write the result as JUnit XML.")
