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
from k210_host.base.terminal import is_terminal
from k210_host.bundle.manifest import Label
from k210_host.bundle.store import Bundle, bundle_at_hand
from k210_host.commands.options import PATH, Between, camera_option, port_option
from k210_host.commands.output import finish, json_option, note
from k210_host.demo import BUNDLE_FOLDER
from k210_host.learning.examples import Example
from k210_host.learning.names import label_from, means_unknown
from k210_host.learning.photos import MOST_PHOTOS, examples_in
from k210_host.operations import learn
from k210_host.operations.learn import FEWEST_PHOTOS, Proposal

EMPTY_SCENE, EMPTY_SCENE_FRAMES = Label("background"), 4
POOR_SHARE = 0.6
MOST_ROWS = 12


@click.command("learn")
@click.argument("label", required=False)
@click.option("--zh", metavar="NAME", help="The Chinese name of LABEL, or of NEW in --rename.")
@click.option(
    "--photos",
    type=PATH,
    metavar="DIR",
    help="A folder for each food, or the log of a failed accept. A board's photos go there. Default: photos.",
)
@click.option(
    "--bundle", "bundle_path", type=PATH, help="The bundle to start from. Default: that in -o, else the demo."
)
@click.option("--output", "-o", type=PATH, default="learned", show_default=True, help="The bundle that learns.")
@click.option("--forget", is_flag=True, help="Know these foods by the new photos alone.")
@click.option("--new", "are_new", is_flag=True, help="A name that is much like a known one is no typing mistake.")
@click.option("--keep-demo", is_flag=True, help="Go on naming the demo's ten foods, which a first lesson drops.")
@click.option("--undo", is_flag=True, help="Take back the last change.")
@click.option("--remove", metavar="LABEL", help="Forget a food.")
@click.option("--rename", nargs=2, metavar="OLD NEW", help="Rename a food. A name that exists merges the two.")
@click.option(
    "--frames",
    "-n",
    type=click.IntRange(FEWEST_PHOTOS, MOST_PHOTOS),
    default=20,
    show_default=True,
    help="How many photos the board takes.",
)
@click.option(
    "--interval", type=Between(0, 3600), default=1.0, show_default=True, help="Seconds between them, at least."
)
@port_option
@camera_option
@click.option("--force", is_flag=True, help="Replace another model in -o or on the board, and flash despite a harm.")
@json_option(foods=[])
def command(
    label: str | None,
    zh: str | None,
    photos: Path | None,
    bundle_path: Path | None,
    output: Path,
    forget: bool,
    are_new: bool,
    keep_demo: bool,
    undo: bool,
    remove: str | None,
    rename: tuple[str, str] | None,
    port: str | None,
    force: bool,
    **taking: Any,
) -> None:
    """Teach a food from about 20 photos, or take a lesson back.

    With LABEL and a board, the board takes the photos and is given the new bundle. With --photos and no board, the
    photos are read from DIR: those of LABEL, or else those of every food.
    """
    if sum(map(bool, (label or photos, undo, remove, rename))) != 1:
        raise click.UsageError(
            "name the food that the board sees, as in `host learn banana`, "
            "or give one of --photos DIR, --undo, --remove and --rename"
        )
    if zh and not (label or rename):
        raise click.UsageError("--zh needs LABEL; with --photos alone, name a folder as in `banana 香蕉`")
    named = bundle_at_hand(bundle_path)
    bundle = learn.bundle_to_teach(named, output, force)
    if bundle.folder == BUNDLE_FOLDER:
        note(f"No bundle is named and {output} holds none, so the shipped demo model learns.")
    given = learn.spelt_as_known(bundle, _label(label, zh)) if label else None
    from_board = given and (port or not photos)
    examples, fewest = _saved_examples(photos, given) if photos and not from_board else ([], FEWEST_PHOTOS)
    learn.check_names(bundle, [given] if given else [*{label_from(one.label or "") for one in examples}], are_new)
    if port or from_board:
        port = _checked_port(port, bundle, is_chosen=bool(named or force))
    if given and from_board:
        examples = _photographed(given, port, photos or Path("photos"), bundle, **taking)
    if undo:
        proposal = learn.propose_undo(bundle)
    elif remove:
        proposal = learn.propose_removal(bundle, remove)
    elif rename:
        proposal = learn.propose_renaming(bundle, rename[0], _label(rename[1], zh))
    else:
        proposal = learn.propose(bundle, examples, forget=forget, keep_demo=keep_demo, fewest=fewest)
    result, text = _saved(proposal, output)
    if port is None:
        finish(result, f"{text}\nPut it on a board with: host flash {output}")
    if proposal.foods and proposal.harms and not force:
        advice = f"Take it back with `host learn --undo -o {output}`, or keep it with `host flash {output}`."
        finish(result, f"{text}\nThe board was left as it was, since this lesson harms another food. {advice}", 1)
    _flash(output, port, result, text)


def _label(text: str, zh: str | None) -> Label:
    label = label_from(text)
    return Label(label.en, (zh or "").strip() or label.zh)


def _saved_examples(photos: Path, label: Label | None) -> tuple[list[Example], int]:
    """And how many different ones a food needs. The pictures of one `accept` run may all show one view."""
    from k210_host.operations.pictures import kept_folder

    kept = kept_folder(photos)
    return examples_in(kept or photos, label), 1 if kept else FEWEST_PHOTOS


def _checked_port(name: str | None, bundle: Bundle, is_chosen: bool) -> str:
    from k210_host.operations.learn_on_board import port_to_teach

    return port_to_teach(name, bundle, is_chosen)


def _photographed(
    label: Label, port: str | None, folder: Path, bundle: Bundle, frames: int, interval: float, camera: str | None
) -> list[Example]:
    """Whatever always stands in view would be taken for an item, and the empty scene shows it. That takes a person."""
    from k210_host.operations.learn_on_board import photograph

    def take(shown: Label, count: int, request: str) -> list[Example]:
        if is_attended:
            click.prompt(f"{request}, and press Enter", "", show_default=False, prompt_suffix=". ", err=True)
        files = photograph(shown.en, port, folder, bundle, count, interval, camera, lambda n, _: note(f"{n}/{count}"))
        return [Example(shown, file) for file in files]

    is_attended, clear = is_terminal(sys.stdin) and not camera, "Take all food out of the camera's view"
    if means_background(label.en) and not means_unknown(label.en):
        return take(label, frames, clear)
    empty = take(EMPTY_SCENE, EMPTY_SCENE_FRAMES, clear) if is_attended else []
    return empty + take(label, frames, f"Get ready to move and turn the {label.en} before the camera")


def _saved(proposal: Proposal, folder: Path) -> tuple[dict[str, Any], str]:
    # These are read from the parent, which saving may replace.
    old, effects, address = proposal.parent.flash_bytes(), proposal.effects, proposal.parent.manifest.address
    bundle = proposal.save(folder)
    blocks = learn.blocks_changed(old, bundle.flash_bytes(), address)
    result = {
        "bundle": folder,
        "labels": bundle.manifest.names,
        "foods": msgspec.to_builtins(proposal.foods),
        "others": [msgspec.structs.asdict(effect) | {"harmed": effect.is_harm} for effect in effects],
        "dropped": proposal.dropped,
        "blocks_changed": blocks,
        "notes": proposal.notes,
    }
    lines = [*_taught_lines(proposal), *_effect_lines(proposal), *proposal.notes]
    return result, "\n".join([*lines, f"The new bundle is in {folder}. Flash blocks changed: {blocks}."])


def _taught_lines(proposal: Proposal) -> list[str]:
    rows, lines = [], []
    for food in proposal.foods:
        held_out = "too few photos" if food.right_held_out is None else share_text(food.right_held_out, food.photos)
        rows.append([food.label, food.change, f"{food.right_before} of {food.photos}", held_out])
        if food.taken_for and food.taken_for not in proposal.dropped:
            lines.append(f"Most {food.label} photos were taken for {food.taken_for}, so check that too: they compete.")
        if food.right_held_out is not None and food.right_held_out < POOR_SHARE * food.photos and food.class_id >= 0:
            lines.append(f"{food.label} is not learnt well; give more photos, with the item large in the picture.")
    return [columns(["taught", "", "right before", "right now, when held out"], rows, left=2), *lines] if rows else []


def _effect_lines(proposal: Proposal) -> list[str]:
    effects = sorted(proposal.effects, key=lambda effect: effect.right_after - effect.right_before)
    shown = effects[: max(MOST_ROWS, sum(effect.right_after < effect.right_before for effect in effects))]
    rows = [
        [
            effect.label,
            f"HARMED: now {effect.taken_for or 'unknown'}" if effect.is_harm else "",
            effect.photos or "none kept",
            effect.right_before,
            effect.right_after,
        ]
        for effect in shown
    ]
    lines = [columns(["other food", "", "photos", "right before", "right now"], rows, left=2)] if rows else []
    if len(effects) > len(shown):
        lines.append(f"The other {len(effects) - len(shown)} foods lose no photo.")
    if proposal.dropped:
        why = " They were the demo's; teach them, or pass --keep-demo." if proposal.foods else ""
        lines.append(f"No longer named: {', '.join(proposal.dropped)}.{why}")
    return lines


def _flash(folder: Path, port: str, result: dict[str, Any], text: str) -> None:
    from k210_host.commands.progress import BoardProgress, changes_text, progress_bars
    from k210_host.operations.flash import flash

    note(text)
    try:
        with progress_bars() as bars:
            flashed = flash(folder, port, progress=BoardProgress(bars, port))
    except (BoardError, InputError) as error:
        advice = f"Nothing needs learning again; put the bundle on the board with: host flash {folder} --port {port}"
        finish(result | {"error": str(error)}, f"Error: {error}\n{advice}", error.exit_status)
    text = changes_text(flashed, f"Flashed {folder}") + (f"\nError: {flashed.error}" if flashed.error else "")
    finish(flashed.as_json() | result, text, BoardError.exit_status if flashed.error else 0)
