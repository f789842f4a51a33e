"""What the commands that change a board share: a progress bar for each, and an account of what was changed."""

import sys
from threading import Lock
from typing import TYPE_CHECKING

import click
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from k210_host.base.errors import InputError
from k210_host.base.terminal import is_terminal
from k210_host.base.text import printable

if TYPE_CHECKING:
    from k210_host.operations.flashing.installer import Changes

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


def changes_text(changes: "Changes", headline: str) -> str:
    lines = [
        f"{headline} on {changes.port} ({'a VIRTUAL board' if changes.source == 'virtual' else 'hardware'}).",
        f"Blocks written: {changes.blocks_written}{f' at {changes.baud:,} baud' if changes.baud else ''}. "
        f"Files written: {len(changes.files_written)}. All read back and verified.",
    ]
    if changes.fallback:
        lines.append(f"It fell back to the slower flash stub: {changes.fallback}.")
    removed = [path for path in changes.files_removed if not path.startswith("/flash/k210_")]
    if ours := len(changes.files_removed) - len(removed):
        removed.append(f"{ours} of our own files")
    if removed:
        lines.append(f"Removed {', '.join(removed)}.")
    if changes.backup:
        lines.append(f"Saved {', '.join(changes.saved)}; `host restore {changes.backup}` puts it back.")
    if changes.modelled_s is not None:
        lines.append(f"Modelled time: {changes.modelled_s:.1f} s, on the virtual board's clock.")
    return "\n".join(lines)


def ask_to_replace(port: str, bars: Progress) -> None:
    question = f"{port} holds a different model or other data. Replace it with the demo model?"
    if is_terminal(sys.stdin):
        with _ONE_QUESTION_AT_A_TIME:
            was_shown = bars.live.is_started
            bars.stop()
            if click.confirm(question, err=True):
                if was_shown:
                    bars.start()
                return
    raise InputError(
        f"{port} holds a different model or other data, which was left alone. Pass --force to save it in a backup and "
        "replace it with the demo model"
    )
