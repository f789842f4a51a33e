"""host capture"""

import re
from pathlib import Path

import click

from k210_host.base.errors import BoardError
from k210_host.bundle.settings import FRAME_HEIGHT, FRAME_WIDTH, WINDOW_STEP_PX
from k210_host.commands.options import PATH, Between, camera_option, port_option
from k210_host.commands.output import finish, json_option, note
from k210_host.operations.capture import capture


def _window(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    sides = re.fullmatch(r"(\d{1,4})[xX](\d{1,4})", text)
    width, height = map(int, sides.groups()) if sides else (0, 0)
    if (
        not (0 < width <= FRAME_WIDTH and 0 < height <= FRAME_HEIGHT)
        or width % WINDOW_STEP_PX
        or height % WINDOW_STEP_PX
    ):
        raise click.BadParameter(f"give multiples of {WINDOW_STEP_PX}, up to {FRAME_WIDTH}x{FRAME_HEIGHT}")
    return width, height


@click.command("capture")
@click.argument("label")
@click.option("--output", "-o", type=PATH, default="photos", show_default=True, help="The folder of class folders.")
@click.option(
    "--frames", "--count", "-n", type=click.IntRange(1), default=20, show_default=True, help="How many pictures."
)
@click.option(
    "--interval",
    type=Between(0, 3600),
    default=1.0,
    show_default=True,
    help="Seconds between pictures, at least.",
)
@click.option("--size", metavar="WxH", callback=_window, help="Default: the flashed model's window, else 224x224.")
@port_option
@camera_option
@json_option(files=[])
def command(
    label: str,
    output: Path,
    frames: int,
    interval: float,
    size: tuple[int, int] | None,
    port: str | None,
    camera: str | None,
) -> None:
    """Save what the board's camera sees into the class folder LABEL, for training and calibration.

    Move or turn the item between pictures. Pictures already in the folder are kept.
    """
    taken = capture(
        label,
        port,
        output=output,
        frames=frames,
        interval_s=interval,
        size_px=size,
        camera=camera,
        on_picture=lambda count, path: note(f"{count}/{frames} {path}"),
    )
    result = {"files": taken.files, "source": taken.source}
    if taken.error or not taken.size_px:
        text = f"Error: {taken.error}\n{len(taken.files)} of {frames} pictures were saved in {taken.folder}."
        finish({**result, "error": taken.error}, text, BoardError.exit_status)
    finish(
        result,
        "Saved {} pictures of {}x{} in {} (source {}).".format(frames, *taken.size_px, taken.folder, taken.source),
    )
