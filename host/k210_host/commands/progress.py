"""What the commands that change a board share: a progress bar for each, and an account of what was changed."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Lock
from typing import Any

import click
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from k210_host.base.errors import BoardError, InputError
from k210_host.base.text import printable
from k210_host.commands.boards import Reply
from k210_host.judging.remedies import remedy_for
from k210_host.link import repl
from k210_host.link.port import Port
from k210_host.operations.backup import BACKUPS_FOLDER, Backup
from k210_host.operations.flash import FlashPlan, flash
from k210_host.operations.installer import Installer

FLASH_KEYS_ON_FAULT = {"blocks_written": 0, "verified": False, "modelled_s": None}

_ONE_QUESTION_AT_A_TIME = Lock()


class BoardProgress:
    def __init__(self, bars: Progress, port_name: str) -> None:
        self._bars = bars
        self._port_name = port_name
        self._task = bars.add_task("Connecting", total=None, port=printable(port_name[-24:]))

    def step(self, name: str, done: int = 0, total: int | None = None) -> None:
        self._bars.update(self._task, description=name, completed=done, total=total or 1)

    def say(self, text: str) -> None:
        self._bars.console.out(printable(f"{self._port_name}: {text}"), highlight=False)


def progress_bars() -> Progress:
    console = Console(stderr=True)
    labels = TextColumn("{task.fields[port]}: {task.description}", markup=False)
    columns = labels, BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    return Progress(*columns, console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal)


@contextmanager
def installer_on(
    port_name: str, bars: Progress, board: str | None = None, backups: Path = BACKUPS_FOLDER
) -> Iterator[Installer]:
    with Port(port_name, board=board) as port:
        installer = Installer(port, BoardProgress(bars, port_name), Backup(port_name, backups))
        try:
            yield installer
        except BaseException:
            if installer.backup.folder:
                installer.progress.say(f"What was on the board is saved in {installer.backup.folder}")
            repl.release(port)
            raise


def changes(installer: Installer, headline: str) -> Reply:
    source, modelled_s, backup = installer.source, installer.port.modelled_s, installer.backup
    result: dict[str, Any] = {
        "blocks_written": installer.blocks_written,
        "verified": True,
        "modelled_s": modelled_s and round(modelled_s, 3),
        "source": source,
        "baud": installer.isp_baud if installer.blocks_written else None,
        "files_written": installer.files_written,
        "files_removed": installer.files_removed,
        "backup": backup.folder,
    }
    lines = [
        f"{headline} on {installer.port.name} ({'a VIRTUAL board' if source == 'virtual' else 'hardware'}).",
        f"Blocks written: {installer.blocks_written}{f' at {installer.isp_baud:,} baud' if result['baud'] else ''}. "
        f"Files written: {len(installer.files_written)}. All read back and verified.",
    ]
    if installer.files_removed:
        lines.append(f"Set aside, since they would run in place of our scripts: {', '.join(installer.files_removed)}")
    if backup.folder:
        places = (
            item.place if isinstance(item.place, str) else f"flash at {item.place:#x}" for item in backup.index.items
        )
        lines.append(f"Saved {', '.join(places)} in {backup.folder}; `host restore` puts it back.")
    if modelled_s is not None:
        lines.append(f"Modelled time: {modelled_s:.1f} s. That leaves out flash programming, which is unmeasured.")
    return Reply(result, "\n".join(lines))


def flash_port(
    port: str,
    plan: FlashPlan,
    bars: Progress,
    board: str | None = None,
    may_replace: Callable[[], None] | None = None,
    backups: Path = BACKUPS_FOLDER,
    **turned: Any,
) -> Reply:
    """`turned` are fields of `Orientation`, or None where the user did not say."""
    orientation = {key: value for key, value in {"name": board, **turned}.items() if value is not None}
    with installer_on(port, bars, board, backups) as installer:
        camera_fault = flash(installer, plan, orientation, may_replace)
        outcome = changes(installer, f"Flashed {plan.model}")
    result, text = {**outcome.result, "research_only": plan.settings.research_only}, outcome.text
    if plan.settings.research_only:
        text += "\nResearch only: a release takes a pass of `host gate` on hardware, then `host flash --release`."
    if camera_fault:
        error = (
            f"the model is in place, but the camera does not work: {camera_fault.text}. {remedy_for('camera_fault')}"
        )
        return Reply({**result, "error": error}, f"{text}\nError: {error}", BoardError.exit_status)
    return Reply(result, text)


def ask_to_replace(port: str, bars: Progress) -> None:
    question = f"{port} holds a different model. Replace it with the demo model?"
    if sys.stdin.isatty():
        with _ONE_QUESTION_AT_A_TIME:
            bars.stop()
            if click.confirm(question, err=True):
                bars.start()
                return
    raise InputError(
        f"{port} holds a different model, which was left alone. Pass --force to replace it with the demo model"
    )
