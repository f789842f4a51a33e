"""An evaluation as text."""

from typing import Any

from k210_host.base.intervals import share_text
from k210_host.base.label_names import name_key
from k210_host.base.tables import columns

NOTES_SHOWN = 20
WORST_LISTED = 10
_TITLES = {
    "top1": "top-1",
    "top5": "top-5",
    "map50": "mAP 0.5",
    "right_accepted": "right and accepted",
    "wrong_accepted": "wrong and accepted",
    "unknown_accepted": "unknowns accepted",
}


def evaluation_text(result: dict[str, Any], details: bool = True) -> str:
    """The result comes first, and the layers last."""
    parts = [_sources(result), _per_class(result), _worst(result), _curve(result), _layers(result)] if details else []
    return "\n\n".join(filter(None, [_headline(result), _comparison(result), _notes(result), *parts]))


def operating_rows(point: dict[str, Any], counts: dict[str, Any]) -> list[tuple[str, str]]:
    """Each share with its count and its 95% interval, so that a small sample looks small."""
    totals = {
        "right_accepted": counts["known"],
        "wrong_accepted": counts["known"],
        "unknown_accepted": counts["unknown"],
    }
    return [
        (title_of(key), share_text(round(value * totals[key]), totals[key]) if key in totals else f"{value:.1%}")
        for key, value in point.items()
        if key in (*totals, "precision", "recall") and value is not None
    ]


def warnings_of(result: dict[str, Any]) -> list[str]:
    lines = []
    if order := result["right_label_order"]:
        lines.append(f"The label order is wrong. Going by its answers, the model's outputs are: {', '.join(order)}")
    if not result["unknown"]:
        lines.append("No photo of other food was tried, so this says nothing of how well the model rejects it")
    if result["seen_before"]:
        lines.append(f"{result['seen_before']:,} of these photos trained, calibrated or tuned this model")
    return lines


def comparison_rows(comparison: dict[str, Any]) -> list[list[str]]:
    sides = comparison["this"], comparison["other"]
    total = "map50" if "map50" in sides[0] else "top1"
    points = [dict(operating_rows(side, comparison)) for side in sides]
    per_class = [{name_key(name): value for name, value in side["per_class"].items()} for side in sides]
    return [
        [title_of(total), *(shown(total, side[total]) for side in sides)],
        *([title, *(point.get(title, "-") for point in points)] for title in points[0]),
        *(
            [f"  {name}", *(shown(total, one.get(name_key(name))) for one in per_class)]
            for name in sides[0]["per_class"]
        ),
    ]


def title_of(key: str) -> str:
    return _TITLES.get(key, key)


def shown(key: str, value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.3f}" if key.endswith("ap50") else f"{value:.2f}" if key == "threshold" else f"{value:.1%}"
    return str(value)


def _table(entries: list[dict[str, Any]]) -> str:
    keys = [key for key in entries[0] if any(entry[key] is not None for entry in entries)] if entries else []
    rows = [[shown(key, entry[key]) for key in keys] for entry in entries]
    return columns([title_of(key).replace("_", " ") for key in keys], rows) if len(keys) > 1 else ""


def _per_class(result: dict[str, Any]) -> str:
    mistaken: dict[str, str] = {}
    for pair in result.get("confusion", ()):
        if pair["label"] != pair["predicted"]:
            mistaken.setdefault(pair["label"], f"{pair['predicted']} ({pair['images']})")
    return _table([entry | {"most often taken for": mistaken.get(entry["label"])} for entry in result["per_class"]])


def _sources(result: dict[str, Any]) -> str:
    return _table(result["by_source"]) if len(result["by_source"]) > 1 else ""


def _comparison(result: dict[str, Any]) -> str:
    if not (comparison := result.get("comparison")):
        return ""
    title = f"On the {len(comparison['classes'])} shared classes"
    return columns([title, "this model", comparison["other_model"]], comparison_rows(comparison))


def _layers(result: dict[str, Any]) -> str:
    rows = [[layer["name"], layer["shape"], f"{layer['snr_db']:.1f}"] for layer in result["layers"]]
    return columns(["layer", "shape", "SNR of INT8, dB"], rows) if rows else ""


def _worst(result: dict[str, Any]) -> str:
    rows = [[entry["fault"], entry["image"]] for entry in result["worst"][:WORST_LISTED]]
    return columns(["worst photos", ""], rows, left=2) if rows else ""


def _curve(result: dict[str, Any]) -> str:
    return _table(result["threshold_curve"][::2])


def _notes(result: dict[str, Any]) -> str:
    notes = result["notes"]
    more = [f"... and {len(notes) - NOTES_SHOWN:,} more, listed by --json"] if len(notes) > NOTES_SHOWN else []
    return "\n".join([*notes[:NOTES_SHOWN], *more])


def _headline(result: dict[str, Any]) -> str:
    keys = ("map50",) if result["decoder"] else ("top1", "top5")
    rows = [[title_of(key), *(shown(key, result[f"{name}_{key}"]) for name in ("fp32", "int8"))] for key in keys]
    lines = [
        f"{result['images']:,} photos: {result['known']:,} of the model's classes, {result['unknown']:,} unknown "
        f"(data {result['data_sha256'][:12]})",
        columns(["", "FP32", "INT8"], rows),
    ]
    if result["agreement"] is not None:
        lines.append(f"FP32 and INT8 give the same top result for {result['agreement']:.1%}")
    point, tuned = result["operating_point"], "" if result["thresholds"]["tuned"] else " (untuned)"
    if shares := operating_rows(point, result):
        title = f"{result['details_of'].upper()} at threshold {point['threshold']:.3g}{tuned}"
        lines.append(columns([title, "photos (share, 95% interval)"], shares, left=2))
    return "\n".join([*lines, *warnings_of(result)])
