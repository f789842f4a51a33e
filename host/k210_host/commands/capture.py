"""host capture"""

import re
from datetime import datetime
from itertools import count
from pathlib import Path

import click
from PIL import Image

from k210_host.base.errors import BoardError, InputError
from k210_host.base.files import replacing
from k210_host.bundle.settings import FRAME_HEIGHT, FRAME_WIDTH, WINDOW_STEP_PX
from k210_host.commands.options import PATH, camera_option, port_option
from k210_host.commands.output import finish, json_option, note
from k210_host.link.discovery import choose_port
from k210_host.link.session import attach
from k210_host.operations.camera import Camera, Shot
from k210_host.operations.flash import flashed_settings
from k210_host.vision import rgb565

# What any of Windows, macOS and Linux refuses or hides.
_UNFIT_FOLDER_NAME = re.compile(r'[\x00-\x1f<>:"/\\|?*]|^[. ]|[. ]$|^$|^(con|prn|aux|nul|com\d|lpt\d)$', re.IGNORECASE)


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


def _class_folder(root: Path, label: str) -> Path:
    """A label that differs only in case from a folder's name goes into that folder."""
    if _UNFIT_FOLDER_NAME.search(label):
        raise InputError(f"{label!r} cannot be a folder's name; leave out slashes, colons and outer dots or spaces")
    existing = root.iterdir() if root.is_dir() else ()
    return next((path for path in existing if path.name.casefold() == label.casefold()), root / label)


def _save(shot: Shot, folder: Path, burst: str) -> Path:
    """As PNG, which keeps exactly the values that the KPU was given."""
    path = next(path for number in count(1) if not (path := folder / f"{burst}_{number:04}.png").exists())
    picture = Image.fromarray(rgb565.unpack(shot.rgb565, shot.width, shot.height).transpose(1, 2, 0))
    with replacing(path) as scratch:
        picture.save(scratch, "PNG")
    return path


@click.command("capture")
@click.argument("label")
@click.option("--output", "-o", type=PATH, default="photos", show_default=True, help="The folder of class folders.")
@click.option(
    "--frames", "--count", "-n", type=click.IntRange(1), default=20, show_default=True, help="How many pictures."
)
@click.option(
    "--interval",
    type=click.FloatRange(0, 3600),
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
    folder = _class_folder(output, label)
    saved: list[Path] = []
    with attach(choose_port(port), camera) as board:
        burst = f"{'virtual' if board.source == 'virtual' else 'board'}-{datetime.now():%Y%m%d-%H%M%S}"
        try:
            eye = Camera(board, flashed_settings(board), size)
            while len(saved) < frames:
                next_s = board.port.now_s() + interval
                eye.expose()
                saved.append(_save(eye.download(), folder, burst))
                note(f"{len(saved)}/{frames} {saved[-1]}")
                board.port.sleep(max(0, next_s - board.port.now_s()) if len(saved) < frames else 0)
        except BoardError as error:
            text = f"Error: {error}\n{len(saved)} of {frames} pictures were saved in {folder}."
            finish({"files": saved, "source": board.source, "error": str(error)}, text, error.exit_status)
    text = "Saved {} pictures of {}x{} in {} (source {}).".format(frames, *eye.window_px, folder, board.source)
    finish({"files": saved, "source": board.source}, text)
