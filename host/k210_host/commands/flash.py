"""host flash"""

import sys
from collections.abc import Callable
from pathlib import Path
from threading import Lock

import click
from rich.progress import Progress

from k210_host.bundle.release import why_research_only
from k210_host.bundle.store import Bundle, bundle_at_hand, load_bundle
from k210_host.commands.boards import Outcome, choose_ports, on_each_port
from k210_host.commands.installing import FLASH_KEYS_ON_FAULT, changes, installer_on, progress_bars
from k210_host.commands.options import EXISTING_FILE, PATH, ports_option
from k210_host.commands.output import finish, json_option, note
from k210_host.errors import BoardError, InputError
from k210_host.judging.remedies import remedy_for
from k210_host.link.backup import BACKUPS_FOLDER
from k210_host.link.boards import profiles
from k210_host.link.flashing import FlashPlan, flash, plan_flash
from k210_host.link.regions import read_firmware

_ONE_QUESTION_AT_A_TIME = Lock()


def flash_port(
    port: str,
    plan: FlashPlan,
    bars: Progress,
    board: str | None = None,
    may_replace: Callable[[], None] | None = None,
    backups: Path = BACKUPS_FOLDER,
) -> Outcome:
    with installer_on(port, bars, board, backups) as installer:
        camera_fault = flash(installer, plan, board is not None, may_replace)
        outcome = changes(installer, f"Flashed {plan.model}")
    result, text = {**outcome.result, "research_only": plan.settings.research_only}, outcome.text
    if plan.settings.research_only:
        text += "\nResearch only: a release takes a pass of `host gate` on hardware, then `host flash --release`."
    if camera_fault:
        error = (
            f"the model is in place, but the camera does not work: {camera_fault.text}. {remedy_for('camera_fault')}"
        )
        return Outcome({**result, "error": error}, f"{text}\nError: {error}", BoardError.exit_status)
    return Outcome(result, text)


def _demo_bundle() -> Bundle:
    from k210_host.demo import BUNDLE_FOLDER

    note("No bundle is named and this folder holds none, so the shipped demo model is flashed.")
    return load_bundle(BUNDLE_FOLDER)


def _ask_to_replace(port: str, bars: Progress) -> None:
    question = f"{port} holds a different model. Replace it with the demo model?"
    if sys.stdin.isatty():
        with _ONE_QUESTION_AT_A_TIME:
            bars.stop()
            if click.confirm(question, err=True):
                bars.start()
                return
    raise InputError(
        f"{port} holds a different model, which was left alone. Name a bundle, or pass --force for the demo"
    )


@click.command("flash")
@click.argument("bundle_path", metavar="[BUNDLE]", type=PATH, required=False)
@ports_option
@click.option("--board", type=click.Choice(list(profiles()), case_sensitive=False), help="Default: by USB id.")
@click.option("--firmware", type=EXISTING_FILE, help="Also install this MaixPy .bin or .kfpkg.")
@click.option("--release", is_flag=True, help="Drop the research-only mark. Needs a gate pass from hardware.")
@click.option("--keep-main", is_flag=True, help="Leave the board's own main.py and boot.py in place.")
@click.option("--force", "--yes", "-y", is_flag=True, help="Let the demo model replace another without asking.")
@json_option(**FLASH_KEYS_ON_FAULT)
def command(
    bundle_path: Path | None,
    ports: tuple[str, ...],
    board: str | None,
    firmware: Path | None,
    release: bool,
    keep_main: bool,
    force: bool,
) -> None:
    """Put BUNDLE and the firmware on a board, and verify them.

    BUNDLE defaults to the one in the current folder, else to the shipped demo.
    """
    at_hand = bundle_at_hand(bundle_path)
    bundle = at_hand or _demo_bundle()
    if release and (reason := why_research_only(bundle)):
        raise InputError(f"{bundle.folder} cannot be released: {reason}")
    plan = plan_flash(bundle, read_firmware(firmware) if firmware else (), release, keep_main)
    chosen = choose_ports(ports, board)

    def job(port: str) -> Outcome:
        return flash_port(port, plan, bars, board, None if at_hand or force else lambda: _ask_to_replace(port, bars))

    with progress_bars() as bars:
        outcome = on_each_port(chosen, job, FLASH_KEYS_ON_FAULT)
    finish(*outcome)
