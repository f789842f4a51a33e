"""host learn"""

import sys
from pathlib import Path
from typing import Any

import click
import msgspec

from k210_host.base.errors import BoardError, InputError
from k210_host.base.intervals import share_text
from k210_host.base.label_names import means_background
from k210_host.base.tables import columns
from k210_host.bundle.store import MANIFEST_NAME, Bundle, bundle_at_hand, load_bundle
from k210_host.commands.options import PATH, camera_option, port_option
from k210_host.commands.output import finish, json_option, note
from k210_host.demo import BUNDLE_FOLDER
from k210_host.operations.learn import (
    FEWEST_PHOTOS,
    FIRST_MODEL_KEY,
    MOST_PHOTOS,
    Learnt,
    check_can_learn,
    first_model_of,
    learn,
    photos_by_food,
)

EMPTY_SCENE, EMPTY_SCENE_FRAMES = "background", 4
POOR_SHARE = 0.6


@click.command("learn")
@click.argument("label", required=False)
@click.option(
    "--photos",
    type=PATH,
    metavar="DIR",
    help="Holds a folder of photos for each food. A board's photos are saved there. Default: photos.",
)
@click.option(
    "--bundle",
    "bundle_path",
    type=PATH,
    help="The bundle to add to. Default: the one in the current folder, else the demo, with what -o has learnt so far.",
)
@click.option("--output", "-o", type=PATH, default="learned", show_default=True, help="The new bundle's folder.")
@click.option("--forget", is_flag=True, help="Know these foods by the new photos alone.")
@click.option(
    "--frames",
    "-n",
    type=click.IntRange(FEWEST_PHOTOS, MOST_PHOTOS),
    default=20,
    show_default=True,
    help="How many photos the board takes.",
)
@click.option(
    "--interval", type=click.FloatRange(0, 3600), default=1.0, show_default=True, help="Seconds between them, at least."
)
@port_option
@camera_option
@click.option("--force", is_flag=True, help="Replace the bundle in -o, and another model on the board.")
@json_option(foods=[])
def command(
    label: str | None,
    photos: Path | None,
    bundle_path: Path | None,
    output: Path,
    forget: bool,
    port: str | None,
    force: bool,
    **taking: Any,
) -> None:
    """Add a food to a classifier, or refresh one, from about 20 photos. Class ids stay as they are.

    With LABEL and a board, the board takes the photos and is given the new bundle. With --photos and no board, the
    photos are read from DIR: those of LABEL, or else those of every food.
    """
    if not (label or photos):
        raise click.UsageError("name the food that the board sees, as in `host learn banana`, or give --photos DIR")
    named = bundle_at_hand(bundle_path)
    bundle = named or load_bundle(BUNDLE_FOLDER)
    if not (bundle_path or force) and (earlier := _learnt_from(bundle, output)):
        note(f"Adding to what {output} has learnt so far.")
        bundle = earlier
    elif not named:
        note("No bundle is named and this folder holds none, so the shipped demo model learns.")
    may_replace = force or (not bundle_path and bundle.folder == output and FIRST_MODEL_KEY in bundle.manifest.origin)

    from_board = label and (port or not photos)
    found = {} if from_board else photos_by_food(photos or Path(), label)
    check_can_learn(bundle, [label] if label else list(found), output, may_replace)
    if port or from_board:
        port = _checked_port(port, bundle, is_chosen=bool(named or force))
    if label and from_board:
        found = _photographed(label, port, photos or Path("photos"), bundle, **taking)
    learnt = learn(bundle, found, output, forget, may_replace)
    result, text = msgspec.structs.asdict(learnt) | {"foods": msgspec.to_builtins(learnt.foods)}, _text(learnt)
    if port is None:
        finish(result, f"{text}\nPut it on a board with: host flash {output}")
    _flash(output, port, result, text)


def _learnt_from(bundle: Bundle, folder: Path) -> Bundle | None:
    earlier = load_bundle(folder) if (folder / MANIFEST_NAME).is_file() else None
    return earlier if earlier and earlier.manifest.origin.get(FIRST_MODEL_KEY) == first_model_of(bundle) else None


def _checked_port(name: str | None, bundle: Bundle, is_chosen: bool) -> str:
    """A bundle that nobody named must not take the place of the user's own model."""
    from k210_host.link.discovery import choose_port
    from k210_host.operations.flashing.plan import plan_flash
    from k210_host.operations.learn_on_board import holds_another_model

    plan, port = plan_flash(bundle), choose_port(name)
    if not is_chosen and holds_another_model(port, plan):
        raise InputError(
            f"{port} holds another model, which was left alone. Name its bundle with --bundle to add to it, "
            "or pass --force to replace it"
        )
    return port


def _photographed(
    label: str, port: str | None, folder: Path, bundle: Bundle, frames: int, interval: float, camera: str | None
) -> dict[str, list[Path]]:
    """Photos of one item share their surroundings, which the empty scene tells apart from it. That takes a person."""
    from k210_host.operations.learn_on_board import photograph

    def take(name: str, count: int, request: str) -> list[Path]:
        if is_attended:
            click.prompt(f"{request}, and press Enter", "", show_default=False, prompt_suffix=". ", err=True)
        return photograph(name, port, folder, bundle, count, interval, camera, lambda n, _: note(f"{n}/{count} {name}"))

    is_attended, clear = sys.stdin.isatty() and not camera, "Take all food out of the camera's view"
    if means_background(label):
        return {label: take(label, frames, clear)}
    empty = {EMPTY_SCENE: take(EMPTY_SCENE, EMPTY_SCENE_FRAMES, clear)} if is_attended else {}
    return empty | {label: take(label, frames, f"Get ready to move and turn the {label} before the camera")}


def _flash(folder: Path, port: str, result: dict[str, Any], text: str) -> None:
    from k210_host.commands.progress import BoardProgress, changes_text, progress_bars
    from k210_host.operations.flash import flash

    try:
        with progress_bars() as bars:
            flashed = flash(folder, port, progress=BoardProgress(bars, port))
    except (BoardError, InputError) as error:
        advice = f"Nothing needs learning again; put the bundle on the board with: host flash {folder} --port {port}"
        finish(result | {"error": str(error)}, f"{text}\nError: {error}\n{advice}", error.exit_status)
    text += "\n" + changes_text(flashed, f"Flashed {folder}") + (f"\nError: {flashed.error}" if flashed.error else "")
    finish(flashed.as_json() | result, text, BoardError.exit_status if flashed.error else 0)


def _text(learnt: Learnt) -> str:
    rows = [
        [f.label, f.change, f.class_id, f"{f.right_before} of {f.photos}", share_text(f.right_held_out, f.photos)]
        for f in learnt.foods
    ]
    lines = [columns(["class", "", "id", "right before", "right now, when held out"], rows, left=2), *learnt.notes]
    for food in learnt.foods:
        if food.taken_for:
            lines.append(f"Most {food.label} photos were taken for {food.taken_for}, so check that too: they compete.")
        if food.right_held_out < POOR_SHARE * food.photos:
            lines.append(f"{food.label} is not learnt well; give more photos, with the item large in the picture.")
    return "\n".join([*lines, f"The new bundle is in {learnt.bundle}. Flash blocks changed: {learnt.blocks_changed}."])
