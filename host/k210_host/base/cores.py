"""Using every core."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from threadpoolctl import threadpool_limits

from k210_host.base.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")


def core_count() -> int:
    """Those that this process may use, which in a container is fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_on_cores(job: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Results in order. Threads are enough, since Pillow, onnxruntime and the simulator release the lock."""
    with threadpool_limits(1), ThreadPoolExecutor(core_count()) as pool:
        yield from pool.map(job, items)


def try_on_cores(job: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result | InputError]:
    """The same, but one bad file gives its error as its result, and the others still run."""

    def attempt(item: Item) -> Result | InputError:
        try:
            return job(item)
        except InputError as error:
            return error

    return map_on_cores(attempt, items)
