"""How far a share that was counted on a small sample may be from the true one."""

import math

_Z_95 = 1.959964


def wilson(count: int, total: int) -> tuple[float, float]:
    """The 95% Wilson interval, which stays honest at 0 and at `total`. Nothing counted leaves all of 0 to 1."""
    spread = _Z_95 * math.sqrt(count * (total - count) / max(total, 1) + _Z_95**2 / 4)
    centre, scale = count + _Z_95**2 / 2, total + _Z_95**2
    return max(0.0, (centre - spread) / scale), min(1.0, (centre + spread) / scale)


def share_text(count: int, total: int) -> str:
    """Such as `3 of 30 (10%, 3-26%)`."""
    low, high = wilson(count, total)
    return f"{count:,} of {total:,} ({count / total:.0%}, {100 * low:.0f}-{high:.0%})" if total else "0 of 0"
