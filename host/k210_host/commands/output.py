"""How every command ends: text or one JSON object, perhaps a JUnit report, and an exit status."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import click

from k210_host.base.errors import HostError
from k210_host.base.text import printable

Command = TypeVar("Command", bound=Callable[..., Any])

_KEYS_ON_FAULT = "k210_host.keys_on_fault"
_JUNIT = "k210_host.junit"


def json_option(**keys_on_fault: Any) -> Callable[[Command], Command]:
    """Add --json. `keys_on_fault` are the command's fixed keys, with the values they take when it raises."""

    def remember(ctx: click.Context, _: click.Parameter, wanted: bool) -> None:
        if wanted:
            ctx.meta[_KEYS_ON_FAULT] = keys_on_fault

    help_text = "Print one JSON object and nothing else."
    return click.option("--json", is_flag=True, is_eager=True, expose_value=False, callback=remember, help=help_text)


def wants_json() -> bool:
    return _KEYS_ON_FAULT in click.get_current_context().meta


def note(text: str) -> None:
    """Progress and remarks, which stay out of standard output."""
    click.echo(printable(text), err=True)


def finish(result: Mapping[str, Any], text: str, status: int = 0) -> NoReturn:
    click.echo(json.dumps(result, default=str) if wants_json() else printable(text))
    click.get_current_context().exit(status)


def fail(ctx: click.Context, error: HostError) -> NoReturn:
    note(f"Error: {error}")
    report_error(ctx, str(error))
    ctx.exit(error.exit_status)


def start_reports(ctx: click.Context, name: str, command: click.Command, words: list[str]) -> None:
    """Find --junit before the words are checked, and replace an earlier report with one that does not pass.

    The command writes the real one as it ends, so no usage error, crash or kill leaves an old pass in place.
    """
    if not any(option.name == "junit" for option in command.params) or set(words) & set(ctx.help_option_names):
        return
    finder = click.Command(name, params=[click.Option(["--junit"], type=Path)])
    found = finder.make_context(name, list(words), resilient_parsing=True, ignore_unknown_options=True)
    if path := found.params["junit"]:
        _write_unjudged(path, name, "the command did not finish")
        ctx.meta[_JUNIT] = path, name


def report_error(ctx: click.Context, message: str) -> None:
    if _KEYS_ON_FAULT in ctx.meta:
        click.echo(json.dumps({**ctx.meta[_KEYS_ON_FAULT], "error": message}))
    if _JUNIT in ctx.meta:
        path, name = ctx.meta[_JUNIT]
        with suppress(HostError):  # The report from the start says the same, without the cause.
            _write_unjudged(path, name, message)


def _write_unjudged(path: Path, name: str, message: str) -> None:
    from k210_host.judging.verdict import NOT_JUDGED
    from k210_host.views.junit import Case, write_junit

    write_junit(path, name, [Case(name, NOT_JUDGED, message)])
