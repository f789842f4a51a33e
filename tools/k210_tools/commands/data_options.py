"""Options of the commands that read data sets."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from k210_host.commands.options import EXISTING
from k210_host.commands.progress import BoardProgress, progress_bars


def _split_remap(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> list[tuple[str, Path]]:
    pairs = [value.partition("=") for value in values]
    if not all(old and new for old, _, new in pairs):
        raise click.BadParameter(r"write it as OLD=NEW, for example E:\food=photos")
    return [(old, Path(new)) for old, _, new in pairs]


remap_option = click.option(
    "--remap",
    multiple=True,
    metavar="OLD=NEW",
    callback=_split_remap,
    help=r"Look under NEW for paths that a manifest has under OLD, such as E:\food. Repeatable.",
)
negatives_option = click.option(
    "--negatives",
    type=EXISTING,
    multiple=True,
    metavar="DIR",
    help="Photos of none of the classes: empty scenes and unknown objects. Repeatable.",
)


@contextmanager
def photo_progress(command: str) -> Iterator[Callable[[str, int, int], None]]:
    """A bar on a terminal, moved by calls of (step, photos done, all photos)."""
    with progress_bars() as bars:
        yield BoardProgress(bars, command).step
