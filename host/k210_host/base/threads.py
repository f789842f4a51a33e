"""Work that goes on beside a `with` block."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Thread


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
