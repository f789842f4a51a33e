"""How every command ends: text or one JSON object, and an exit status."""

import json
from collections.abc import Callable, Mapping
from typing import Any, NoReturn, TypeVar

import click

from k210_host.base.errors import HostError
from k210_host.base.text import printable

Command = TypeVar("Command", bound=Callable[..., Any])

_KEYS_ON_FAULT = "k210_host.keys_on_fault"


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
    error_as_json(ctx, str(error))
    ctx.exit(error.exit_status)


def error_as_json(ctx: click.Context, message: str) -> None:
    if _KEYS_ON_FAULT in ctx.meta:
        click.echo(json.dumps({**ctx.meta[_KEYS_ON_FAULT], "error": message}))
