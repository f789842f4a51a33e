"""Topics and payloads. docs/internals/web.md lists them."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from typing import Annotated, Any
from urllib.parse import quote

from msgspec import Meta, Struct

from k210_host.base.label_names import folded
from k210_host.base.limits import MAX_LABEL_CHARS

ONLINE, OFFLINE = "online", "offline"
NO_BOARD = "manual"
_VERSION = version("k210-host")

# Separators, wildcards, and the characters for which a broker may drop the connection.
_NONCHARACTERS = "".join(chr(plane << 16 | last) for plane in range(17) for last in (0xFFFE, 0xFFFF))
_NOT_IN_TOPIC = re.compile(f"[%/+#\x00-\x1f\x7f-\x9f\ud800-\udfff\ufdd0-\ufdef{_NONCHARACTERS}]")


class Share(Struct, frozen=True):
    """One ledger's part of the stock. Every PC publishes its own, and adds them all up."""

    place: str
    """A digest of the PC's name and the ledger's path, by which a new ledger knows the one that it replaces."""
    counts: dict[Annotated[str, Meta(min_length=1, max_length=MAX_LABEL_CHARS)], int]
    format: Annotated[int, Meta(le=1)] = 1


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


def _level(text: str) -> str:
    return _NOT_IN_TOPIC.sub(lambda match: quote(match[0], safe="", errors="surrogatepass"), text)


def event_topic(board: str) -> str:
    return f"k210/{_level(board) or NO_BOARD}/event"


def board_topic(board: str) -> str:
    return f"k210/{_level(board)}/status"


def ledger_topic(ledger: str, leaf: str) -> str:
    return f"k210/ledger/{ledger}/{leaf}"


def totals(shares: Iterable[Share]) -> dict[str, int]:
    """A food that two PCs spell differently is one food, under the spelling that sorts last."""
    counts = sorted(pair for share in shares for pair in share.counts.items())
    spellings = {folded(label): label for label, _ in counts}
    sums: Counter[str] = Counter()
    for label, count in counts:
        sums[spellings[folded(label)]] += count
    return dict(sums)


def stock_messages(shares: Mapping[str, Share]) -> dict[str, str]:
    """The retained count of each food, after the message that shows Home Assistant its sensor."""
    availability = [{"topic": ledger_topic(ledger, "status")} for ledger in sorted(shares)]
    messages: dict[str, str] = {}
    for label, count in totals(shares.values()).items():
        topic = f"k210/stock/{_level(label)}"
        messages |= _discovery(
            "sensor",
            f"k210_stock_{digest(folded(label))}",
            name=label,
            state_topic=topic,
            state_class="measurement",
            suggested_display_precision=0,
            icon="mdi:food-apple",
            availability=availability,
            availability_mode="any",
            device={"identifiers": ["k210_pantry"], "name": "Pantry"},
        )
        messages[topic] = str(count)
    return messages


def board_messages(board: str, is_online: bool, ledger: str) -> dict[str, str]:
    discovery = _discovery(
        "event",
        f"k210_{board}_item",
        name="Item",
        state_topic=event_topic(board),
        event_types=["in", "out"],
        value_template="{{ dict(value_json, event_type=value_json.direction) | tojson }}",
        availability=[{"topic": ledger_topic(ledger, "status")}, {"topic": board_topic(board)}],
        availability_mode="all",
        device={"identifiers": [f"k210_{board}"], "name": f"K210 {board}"},
    )
    return {**discovery, board_topic(board): ONLINE if is_online else OFFLINE}


def _discovery(component: str, unique_id: str, **options: Any) -> dict[str, str]:
    config = {"unique_id": unique_id, "qos": 1, "origin": {"name": "k210-host", "sw_version": _VERSION}, **options}
    return {f"homeassistant/{component}/{unique_id}/config": json.dumps(config)}
