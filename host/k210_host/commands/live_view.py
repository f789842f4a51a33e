"""Shows records as they come: a dashboard on a terminal, plain lines otherwise.

All output happens on another thread, so a slow terminal or a full pipe never keeps the port from being read.
"""

import sys
from _thread import interrupt_main
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from queue import Queue

import click

from k210_host.base.terminal import is_terminal
from k210_host.base.text import one_line
from k210_host.base.threads import in_background
from k210_host.commands.keys import listening
from k210_host.commands.output import wants_json
from k210_host.telemetry.records import Record
from k210_host.views.live_state import LiveState, Show
from k210_host.views.plain_lines import plain_line

REDRAWS_PER_S = 10


def on_terminal() -> bool:
    return is_terminal(sys.stdout) and not wants_json()


@contextmanager
def live_view(states: Sequence[LiveState], source_can_wait: bool = False) -> Iterator[Show]:
    if on_terminal():
        with _dashboard(states):
            yield LiveState.feed
    elif wants_json():
        yield LiveState.feed
    else:
        with _plain_lines(len(states) > 1, source_can_wait) as show:
            yield show


@contextmanager
def _dashboard(states: Sequence[LiveState]) -> Iterator[None]:
    from rich.console import Console
    from rich.live import Live

    from k210_host.views.dashboard import Dashboard, press

    console, dashboard = Console(), Dashboard(states)
    live = Live(dashboard, console=console, screen=True, refresh_per_second=REDRAWS_PER_S)
    try:
        with live, listening(lambda key: interrupt_main() if key == "q" else press(key, states)):
            yield
    finally:
        if any(state.frame for state in states):
            console.print(Dashboard(states, final=True))


@contextmanager
def _plain_lines(with_titles: bool, source_can_wait: bool) -> Iterator[Show]:
    queue: Queue[str | None] = Queue(2 if source_can_wait else 0)
    failures: list[OSError] = []

    def write() -> None:
        for text in iter(queue.get, None):
            try:
                click.echo(text, nl=False)
            except OSError as error:
                failures.append(error)

    def show(state: LiveState, records: list[Record]) -> None:
        if failures:
            raise failures[0]
        state.feed(records)
        title = f"{one_line(state.title)}: " if with_titles else ""
        if text := "".join(f"{title}{line}\n" for line in map(plain_line, records) if line):
            queue.put(text)

    with in_background(write, lambda: queue.put(None)):
        yield show
