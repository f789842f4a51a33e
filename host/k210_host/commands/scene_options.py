"""Options of the commands that judge a scene."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from k210_host.commands.options import EXISTING, FRACTION, PATH
from k210_host.judging.scene import DEFAULT_FRAMES
from k210_host.telemetry.records import MAX_FRAMES

if TYPE_CHECKING:
    from k210_host.bundle.store import Bundle

FRAMES = click.IntRange(1, MAX_FRAMES)

scene_option = click.option(
    "--scene", required=True, metavar="LABEL", help="What is in view: a label, empty, or unknown for other food."
)
frames_option = click.option(
    "--frames",
    type=FRAMES,
    default=DEFAULT_FRAMES,
    show_default=True,
    metavar="N",
    help="How many frames to judge.",
)
log_option = click.option("--log", type=PATH, metavar="FILE", help="The raw log. Default: a dated file in k210-logs.")
preview_option = click.option("--preview", is_flag=True, help="Show a small picture of what the model sees.")
ledger_option = click.option(
    "--ledger", "ledger_path", type=PATH, metavar="CSV", help="Append each stock-in event to this file, once."
)
board_bundle_option = click.option(
    "--bundle", "bundle_path", type=EXISTING, help="Stop unless the board matches it. Default: the current folder's."
)
log_bundle_option = click.option(
    "--bundle", "bundle_path", type=EXISTING, help="Check the log against it; it also gives what a bare log lacks."
)
logged_scene_option = click.option(
    "--scene", metavar="LABEL", help="The log's scene. Default: as host accept recorded it, else as in its name."
)
logged_frames_option = click.option(
    "--frames", type=FRAMES, metavar="N", help=f"How many frames to judge. Default: as recorded, else {DEFAULT_FRAMES}."
)
threshold_option = click.option(
    "--threshold",
    type=FRACTION,
    metavar="T",
    help="Decide the frames at this threshold. Default: as the board did; for a bare log, the bundle's.",
)


def named_bundle(path: Path | None) -> "Bundle | None":
    if path is None:
        return None
    from k210_host.bundle.store import load_bundle

    return load_bundle(path)
