"""How many cores there are to work with."""

import os


def core_count() -> int:
    """Those that this process may use, which in a container is fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
