"""What the page is told, as plain JSON values."""

from datetime import datetime
from typing import Any

from k210_firmware.k210_rule import ACCEPTED, NO_BOX
from k210_host.base.label_names import means_background, name_key
from k210_host.bundle.manifest import Label
from k210_host.operations.follow import Follower
from k210_host.operations.watch import Watcher
from k210_host.stock.records import Event, Stock
from k210_host.stock.store import Store

Json = dict[str, Any]

# Windows has no timestamp for a time before 1970, which a spreadsheet makes of a small number.
_EARLIEST = datetime(1971, 1, 1)


def known_foods(watcher: Watcher) -> list[Label]:
    """Those of the stock and those of the boards, each once, as the stock spells it."""
    foods = {name_key(food.label): Label(food.label, food.label_zh or None) for food in watcher.store.stock()}
    for board in watcher.boards:
        for name, zh in _chinese_names(board).items():
            known = foods.get(name_key(name))
            if not means_background(name):
                foods[name_key(name)] = Label(known.en, known.zh or zh) if known else Label(name, zh)
    return list(foods.values())


def _chinese_names(board: Follower) -> dict[str, str | None]:
    settings = board.settings
    return dict(zip(settings.labels, settings.zh or [None] * len(settings.labels), strict=True)) if settings else {}


def board_json(board: Follower, is_shown: bool) -> Json:
    """Only the board that is shown is asked for pictures, which cost it frames."""
    view, chinese = board.camera() if is_shown else None, _chinese_names(board)
    answer: Json = {
        "name": board.port.partition("?")[0],
        "virtual": board.source == "virtual",
        "connected": board.is_online,
        "mode": board.mode,
        "warning": board.message,
    }
    if view is None:
        return answer | {"picture": None, "aspect": 1, "items": [], "top": []}
    items = [
        {
            "label": item.label or None,
            "zh": chinese.get(item.label),
            "score": item.score,
            "box": [item.x / view.width, item.y / view.height, item.w / view.width, item.h / view.height],
        }
        for item in view.items
    ]
    top = [
        {"label": label, "zh": chinese.get(label), "score": score, "accepted": at == 0 and view.decision == ACCEPTED}
        for at, (label, score) in enumerate(view.top[:5] if view.decision != NO_BOX else [])
    ]
    return answer | {"picture": view.number, "aspect": view.width / view.height, "items": items, "top": top}


def stock_json(food: Stock) -> Json:
    since = max(food.oldest, _EARLIEST).timestamp() if food.oldest else None
    return {"label": food.label, "zh": food.label_zh, "count": food.count, "since": since, "picture": food.picture}


def event_json(event: Event) -> Json:
    return {
        "key": event.id,
        "kind": event.direction,
        "time": max(event.time, _EARLIEST).timestamp(),
        "label": event.label,
        "zh": event.label_zh,
        "picture": event.id if event.has_picture else None,
        "undone": event.undone,
        "was": None if event.seen_as in (event.label, None) else event.seen_as,
    }


def history_json(store: Store, limit: int) -> list[Json]:
    """The latest events, and among them the counts that were set by hand."""
    counts = [
        {"key": -one.id, "kind": "set", "time": one.time.timestamp(), "label": one.label, "count": int(one.after)}
        for one in store.corrections(limit)
        if one.kind == "count"
    ]
    return sorted([*map(event_json, store.events(limit)), *counts], key=lambda row: -row["time"])[:limit]
