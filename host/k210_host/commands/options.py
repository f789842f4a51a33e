"""Options that several commands share."""

import math
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import click


class TypedPath(click.Path):
    """A path as Windows' shells hand it over."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        # They leave `~` alone, and turn a completed folder name, '.\\my photos\\', into one that ends in a quote.
        text = os.fspath(value).removesuffix('"' if os.name == "nt" else "")
        return super().convert(os.path.expanduser(text), param, ctx)  # noqa: PTH111


class Between(click.FloatRange):
    """click's own range lets NaN through, since it is neither too low nor too high."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if math.isnan(number := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a number.", param, ctx)
        return number


FRACTION = Between(0, 1)
PATH = TypedPath(path_type=Path)
EXISTING = TypedPath(exists=True, path_type=Path)
EXISTING_FILE = TypedPath(exists=True, dir_okay=False, path_type=Path)

_PORT_HELP = "COM9, /dev/ttyUSB0, a pyserial URL, sim or sim:DIR. Default: K210_PORT, else the only board attached."

port_option = click.option("--port", "-p", metavar="PORT", help=_PORT_HELP)
ports_option = click.option("--port", "-p", "ports", metavar="PORT", multiple=True, help=f"{_PORT_HELP} Repeatable.")
camera_option = click.option("--camera", metavar="PATH", help="A photo, folder or glob for a virtual board to see.")
force_option = click.option("--force", is_flag=True, help="Replace what is already there.")
junit_option = click.option("--junit", type=PATH, metavar="FILE", help="Also write the result as JUnit XML.")


def with_patterns_expanded(command: click.Command, words: list[str]) -> list[str]:
    """Each argument such as `logs\\*.log` becomes the paths that it matches, as in a Unix shell.

    So does the value of an option that may be repeated.
    """
    from k210_host.base.files import paths_matching

    if not any(map(paths_matching, words)):
        return words
    given: dict[str, Any] = {}
    with suppress(click.UsageError):  # The command itself reports it.
        given = command.make_parser(click.Context(command, resilient_parsing=True)).parse_args(list(words))[0]
    for param in command.params:
        is_argument, value = isinstance(param, click.Argument), given.get(param.name or "")
        if isinstance(param.type, click.Path) and (is_argument or param.multiple):
            for pattern in value if isinstance(value, list | tuple) else [value]:
                if pattern in words and (paths := list(map(str, paths_matching(pattern)))):
                    at, between = words.index(pattern), [] if is_argument else param.opts[:1]
                    spread = [word for path in paths for word in (*between, path)][len(between) :]
                    words = [*words[:at], *spread, *words[at + 1 :]]
    return words
