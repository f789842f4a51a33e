"""Stock for the tests of the page and of MQTT."""

from datetime import datetime
from itertools import count

from k210_host.stock.records import Counted
from k210_host.telemetry.records import StockIn

BOARD = "5f3a9c0d12e4"
_numbers = count(1)


def book(store, *labels, time=None, **fields):
    """An empty label is an unknown item. Returns the events' ids."""
    events = [
        StockIn(
            **{"id": f"run-{number}", "sequence": 0, "class_id": 0 if label else -1, "label": label}
            | {"board": BOARD, "score": 0.9, "uptime_ms": number, **fields}
        )
        for label, number in zip(labels, _numbers, strict=False)
    ]
    return store.book([Counted(event=event, time=time or datetime.now(), source="virtual") for event in events])
