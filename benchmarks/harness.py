"""What every benchmark shares."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple


class Row(NamedTuple):
    case: str
    ours: float
    unit: str
    peer: float | None = None
    peer_name: str = ""


def best_time_s(work: Callable[[], object], repeats: int = 3) -> float:
    times_s = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times_s.append(time.perf_counter() - started)
    return min(times_s)


def run_host(*words: object) -> str:
    """Run a command in a new process, as a user would, and return what it printed. A failed verdict is a result."""
    command = [sys.executable, "-m", "k210_host", *map(str, words)]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", check=False)
    if done.returncode > 1 or "Traceback" in done.stderr:
        raise RuntimeError(f"host {words[0]} ended with status {done.returncode}: {done.stderr}")
    return done.stdout


def timed(cases: Mapping[str, Sequence[object]], repeats: int = 3) -> Iterator[Row]:
    for case, words in cases.items():
        yield Row(case, best_time_s(partial(run_host, *words), repeats), "s")
