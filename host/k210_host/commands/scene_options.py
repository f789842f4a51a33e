"""Options of the commands that judge a scene."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from k210_host.base.errors import InputError
from k210_host.commands.options import EXISTING, PATH
from k210_host.judging.scene import ASSUMED_THRESHOLD, DEFAULT_FRAMES, Scene
from k210_host.telemetry.records import MAX_FRAMES

if TYPE_CHECKING:
    from k210_host.bundle.store import Bundle

FRAMES = click.IntRange(1, MAX_FRAMES)

scene_option = click.option(
    "--scene", required=True, metavar="LABEL", help="What is in view: a label, or empty if nothing may be accepted."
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
threshold_option = click.option(
    "--threshold",
    type=click.FloatRange(0, 1),
    metavar="T",
    help=f"What an empty scene in a bare log must stay under. Default: the bundle's, else {ASSUMED_THRESHOLD}.",
)


def named_bundle(path: Path | None) -> "Bundle | None":
    if path is None:
        return None
    from k210_host.bundle.store import load_bundle

    return load_bundle(path)


def logged_scene(name: str, threshold: float | None, bundle: "Bundle | None") -> Scene:
    if threshold is None:
        threshold = bundle.manifest.thresholds.score if bundle else ASSUMED_THRESHOLD
    elif not 0 <= threshold <= 1:
        raise InputError(f"--threshold {threshold} is not a number from 0 to 1")
    return Scene(name, threshold, bundle.manifest.background if bundle else None)
