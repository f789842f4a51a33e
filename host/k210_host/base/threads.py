"""What code needs to run beside other threads."""

import ast
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Lock, Thread

_PARSING = Lock()


def parse_python(source: str | bytes) -> ast.Module:
    """Python 3.11 and early 3.12 raise SystemError if two threads build a syntax tree at once."""
    with _PARSING:
        return ast.parse(source)


@contextmanager
def in_background(
    work: Callable[[], object], stop: Callable[[], object], wait_s: float | None = None
) -> Iterator[None]:
    """`stop` must make `work` return. A thread that takes longer than `wait_s` is left to end with the process."""
    thread = Thread(target=work, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop()
        thread.join(wait_s)
