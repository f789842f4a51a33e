"""host flash"""

from pathlib import Path
from typing import Any

import click

from k210_host.base.errors import BoardError
from k210_host.bundle.store import Bundle, bundle_at_hand, load_bundle
from k210_host.commands.boards import Reply, choose_ports, on_each_port
from k210_host.commands.options import EXISTING_FILE, PATH, ports_option
from k210_host.commands.output import finish, json_option, note
from k210_host.commands.progress import FLASH_KEYS_ON_FAULT, BoardProgress, ask_to_replace, changes_text, progress_bars
from k210_host.link.boards import profiles
from k210_host.operations.flash import Flashed, carry_out
from k210_host.operations.flash_plan import FlashPlan, plan_flash


def _demo_bundle() -> Bundle:
    from k210_host.demo import BUNDLE_FOLDER

    note("No bundle is named and this folder holds none, so the shipped demo model is flashed.")
    return load_bundle(BUNDLE_FOLDER)


def _reply(plan: FlashPlan, flashed: Flashed) -> Reply:
    text = changes_text(flashed, f"Flashed {plan.model}")
    if flashed.research_only:
        text += "\nResearch only: a release takes a pass of `host gate` on hardware, then `host flash --release`."
    if flashed.error:
        return Reply(flashed.as_json(), f"{text}\nError: {flashed.error}", BoardError.exit_status)
    return Reply(flashed.as_json(), text)


@click.command("flash")
@click.argument("bundle_path", metavar="[BUNDLE]", type=PATH, required=False)
@ports_option
@click.option("--board", type=click.Choice(list(profiles()), case_sensitive=False), help="Default: by USB id.")
@click.option("--hmirror/--no-hmirror", default=None, help="Mirror the camera. The board remembers it.")
@click.option("--vflip/--no-vflip", default=None, help="Turn the camera upside down. The board remembers it.")
@click.option("--lcd-rotation", type=click.IntRange(0, 3), help="Quarter turns of the LCD. The board remembers it.")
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
    **turned: Any,
) -> None:
    """Put BUNDLE and the firmware on a board, and verify them.

    BUNDLE defaults to the one in the current folder, else to the shipped demo.
    """
    at_hand = bundle_at_hand(bundle_path)
    plan = plan_flash(at_hand or _demo_bundle(), firmware, release, keep_main)
    turned["name"] = board

    def job(port: str) -> Reply:
        ask = None if at_hand else lambda: None if force else ask_to_replace(port, bars)
        return _reply(plan, carry_out(plan, port, turned, may_displace=ask, progress=BoardProgress(bars, port)))

    chosen = choose_ports(ports, board)
    with progress_bars() as bars:
        reply = on_each_port(chosen, job, FLASH_KEYS_ON_FAULT)
    finish(*reply)
