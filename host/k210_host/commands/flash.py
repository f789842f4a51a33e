"""host flash"""

from pathlib import Path
from typing import Any

import click
from msgspec.structs import asdict

from k210_host.base.errors import BoardError, InputError
from k210_host.bundle.store import Bundle, bundle_at_hand, load_bundle
from k210_host.commands.boards import Reply, choose_ports, on_each_port
from k210_host.commands.options import EXISTING_FILE, PATH, ports_option
from k210_host.commands.output import finish, json_option, note
from k210_host.commands.progress import FLASH_KEYS_ON_FAULT, BoardProgress, ask_to_replace, changes_text, progress_bars
from k210_host.link.boards import profiles
from k210_host.operations.flash import Flashed, install
from k210_host.operations.flashing.export import Exported, export
from k210_host.operations.flashing.plan import FlashPlan, plan_flash

_RESEARCH_ONLY = "Research only: a release takes a pass of `host gate` on hardware, then `host flash --release`."


def _demo_bundle() -> Bundle:
    from k210_host.demo import BUNDLE_FOLDER

    note("No bundle is named and this folder holds none, so the shipped demo model is flashed.")
    return load_bundle(BUNDLE_FOLDER)


def _reply(plan: FlashPlan, flashed: Flashed) -> Reply:
    text = changes_text(flashed, f"Flashed {plan.model}")
    if flashed.research_only:
        text += f"\n{_RESEARCH_ONLY}"
    if flashed.error:
        return Reply(flashed.as_json(), f"{text}\nError: {flashed.error}", BoardError.exit_status)
    return Reply(flashed.as_json(), text)


def _export_text(exported: Exported) -> str:
    held = "MaixPy, the model" if exported.has_maixpy else "the model"
    lines = [
        f"Wrote {exported.export} for the {profiles()[exported.board].title}: {held} and {len(exported.files)} files.",
        f"Flash it with: kflash -p COM9 -b 1500000 {exported.export}",
        "That replaces every file on the board. The board checks its model at each start.",
    ]
    if 8 in exported.flash_mib:
        lines.append("It fits boards with 8 or 16 MiB of flash.")
    else:
        lines.append("It fits only boards with 16 MiB of flash: with 8 MiB, the model must end below 0x500000.")
    if not exported.has_maixpy:
        lines.append(f"It holds no MaixPy, so each board needs its own: {exported.memory}.")
    return "\n".join(lines + [_RESEARCH_ONLY] * exported.research_only)


@click.command("flash")
@click.argument("bundle_path", metavar="[BUNDLE]", type=PATH, required=False)
@ports_option
@click.option("--board", type=click.Choice(list(profiles()), case_sensitive=False), help="Default: by USB id.")
@click.option("--hmirror/--no-hmirror", default=None, help="Mirror the camera. The board remembers it.")
@click.option("--vflip/--no-vflip", default=None, help="Turn the camera upside down. The board remembers it.")
@click.option("--front-camera/--back-camera", default=None, help="Of an Amigo's two. The board remembers it.")
@click.option("--lcd-rotation", type=click.IntRange(0, 3), help="Quarter turns of the LCD. The board remembers it.")
@click.option("--firmware", type=EXISTING_FILE, help="Also install this MaixPy or CanMV .bin or .kfpkg.")
@click.option("--reset-gc-heap", is_flag=True, help="Give Python's heap its usual size again.")
@click.option("--release", is_flag=True, help="Drop the research-only mark. Needs a gate pass from hardware.")
@click.option("--keep-main", is_flag=True, help="Leave the board's own main.py and boot.py in place.")
@click.option("--export", "package", type=PATH, metavar="FILE.kfpkg", help="Write a package for kflash, not a board.")
@click.option("--force", "--yes", "-y", is_flag=True, help="Let the demo replace another model, or --export a file.")
@json_option(**FLASH_KEYS_ON_FAULT)
def command(
    bundle_path: Path | None,
    ports: tuple[str, ...],
    board: str | None,
    firmware: Path | None,
    release: bool,
    keep_main: bool,
    reset_gc_heap: bool,
    package: Path | None,
    force: bool,
    **orientation: Any,
) -> None:
    """Put BUNDLE and the firmware on a board, and verify them.

    BUNDLE defaults to the one in the current folder, else to the shipped demo.
    """
    at_hand = bundle_at_hand(bundle_path)
    plan = plan_flash(at_hand or _demo_bundle(), firmware, release, keep_main, reset_gc_heap)
    orientation["name"] = board
    if package:
        if ports:
            raise InputError("--export writes a file and touches no board, so leave out --port")
        exported = export(plan, package, orientation, force)
        finish(asdict(exported), _export_text(exported))

    def job(port: str) -> Reply:
        ask = None if at_hand else lambda: None if force else ask_to_replace(port, bars)
        return _reply(plan, install(plan, port, orientation, may_displace=ask, progress=BoardProgress(bars, port)))

    chosen = choose_ports(ports, board)
    with progress_bars() as bars:
        reply = on_each_port(chosen, job, FLASH_KEYS_ON_FAULT)
    finish(*reply)
