"""An evaluation as text."""

from typing import Any

from k210_host.views.tables import columns

NOTES_SHOWN = 20
_TITLES = {
    "top1": "top-1",
    "top5": "top-5",
    "map50": "mAP 0.5",
    "right_accepted": "right and accepted",
    "wrong_accepted": "wrong and accepted",
    "unknown_accepted": "unknowns accepted",
}


def evaluation_text(result: dict[str, Any], details: bool = True) -> str:
    """The headline comes last, where it stays on the screen."""
    parts = [_per_class(result), _layers(result), _worst(result), _curve(result)] if details else []
    return "\n\n".join(filter(None, [*parts, _notes(result), _headline(result)]))


def title_of(key: str) -> str:
    return _TITLES.get(key, key)


def _shown(key: str, value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.3f}" if key.endswith("ap50") else f"{value:.2f}" if key == "threshold" else f"{value:.1%}"
    return str(value)


def _table(entries: list[dict[str, Any]]) -> str:
    keys = [key for key in entries[0] if any(entry[key] is not None for entry in entries)] if entries else []
    rows = [[_shown(key, entry[key]) for key in keys] for entry in entries]
    return columns([title_of(key).replace("_", " ") for key in keys], rows) if len(keys) > 1 else ""


def _per_class(result: dict[str, Any]) -> str:
    mistaken: dict[str, str] = {}
    for pair in result.get("confusion", ()):
        if pair["label"] != pair["predicted"]:
            mistaken.setdefault(pair["label"], f"{pair['predicted']} ({pair['images']})")
    return _table([entry | {"most often taken for": mistaken.get(entry["label"])} for entry in result["per_class"]])


def _layers(result: dict[str, Any]) -> str:
    rows = [[layer["name"], layer["shape"], f"{layer['snr_db']:.1f}"] for layer in result["layers"]]
    return columns(["layer", "shape", "SNR of INT8, dB"], rows) if rows else ""


def _worst(result: dict[str, Any]) -> str:
    rows = [[entry["fault"], entry["image"]] for entry in result["worst"]]
    return columns(["worst photos", ""], rows, left=2) if rows else ""


def _curve(result: dict[str, Any]) -> str:
    return _table(result["threshold_curve"][::2])


def _notes(result: dict[str, Any]) -> str:
    notes = result["notes"]
    more = [f"... and {len(notes) - NOTES_SHOWN:,} more, listed by --json"] if len(notes) > NOTES_SHOWN else []
    return "\n".join([*notes[:NOTES_SHOWN], *more])


def _headline(result: dict[str, Any]) -> str:
    keys = ("map50",) if result["decoder"] else ("top1", "top5")
    rows = [[title_of(key), *(_shown(key, result[f"{name}_{key}"]) for name in ("fp32", "int8"))] for key in keys]
    lines = [
        f"{result['images']:,} photos: {result['known']:,} of the model's classes, {result['unknown']:,} unknown "
        f"(data {result['data_sha256'][:12]})",
        columns(["", "FP32", "INT8"], rows),
    ]
    if result["agreement"] is not None:
        lines.append(f"FP32 and INT8 give the same top result for {result['agreement']:.1%}")
    point = {key: value for key, value in result["operating_point"].items() if value is not None}
    threshold, tuned = point.pop("threshold"), "" if result["thresholds"]["tuned"] else " (untuned)"
    if point:
        shares = ", ".join(f"{title_of(key)} {value:.1%}" for key, value in point.items())
        lines.append(f"{result['details_of'].upper()} at threshold {threshold:.3g}{tuned}: {shares}")
    if result["seen_before"]:
        lines.append(f"{result['seen_before']:,} of these photos trained, calibrated or tuned this model")
    return "\n".join(lines)
