"""An evaluation as text."""

from pathlib import Path
from textwrap import shorten
from typing import Any

import msgspec

from k210_host.base.intervals import share_text
from k210_host.base.label_names import name_key
from k210_host.base.tables import columns
from k210_host.judging.explanation import Diagnosis
from k210_tools.data.dataset import some_of

NOTES_SHOWN = 3
_CLASSES_LISTED = 4
_NOTE_CHARS = 200
_TITLES = {
    "top1": "top-1",
    "top5": "top-5",
    "map50": "mAP 0.5",
    "ap50": "AP 0.5",
    "right_accepted": "right and accepted",
    "wrong_accepted": "wrong and accepted",
    "unknown_accepted": "unknowns accepted",
}


def evaluation_text(result: dict[str, Any], details: bool = True, last_line: str = "") -> str:
    """A screenful, which ends with the cause of a failure. The page has the rest."""
    cause = msgspec.convert(found, Diagnosis).text() if (found := result.get("diagnosis")) else ""
    parts = [_headline(result), _comparison(result), _weakest(result) if details else "", _notes(result), last_line]
    return "\n\n".join(filter(None, [*parts, cause]))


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
    if (collages := result.get("collages")) and (photos := collages["photos"]):
        lines.append(
            f"{len(photos):,} photos are collages of several pictures, and they account for {collages['errors']:,} of "
            f"the {collages['all_errors']:,} errors: {some_of([Path(one['image']).name for one in photos], 3)}"
        )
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


def _weakest(result: dict[str, Any]) -> str:
    mistaken: dict[str, str] = {}
    for pair in result["confusion"]:
        if pair["label"] != pair["predicted"]:
            mistaken.setdefault(pair["label"], f"{pair['predicted']} ({pair['images']})")
    key = f"{result['details_of']}_{'ap50' if result['decoder'] else 'top1'}"
    weakest = sorted((entry for entry in result["per_class"] if (entry[key] or 0) < 1), key=lambda one: one[key] or 0)
    rows = [[one["label"], shown(key, one[key]), mistaken.get(one["label"], "-")] for one in weakest[:_CLASSES_LISTED]]
    return columns(["weakest classes", title_of(key.partition("_")[2]), "most often taken for"], rows) if rows else ""


def _comparison(result: dict[str, Any]) -> str:
    if not (comparison := result.get("comparison")):
        return ""
    title = f"On the {len(comparison['classes'])} shared classes"
    rows = comparison_rows(comparison)
    totals, classes = ([row for row in rows if row[0].startswith(" ") == is_class] for is_class in (False, True))
    changed = sorted(classes, key=lambda row: -abs(_number(row[1]) - _number(row[2])))[:_CLASSES_LISTED]
    return columns([title, "this model", comparison["other_model"]], [*totals, *changed])


def _number(cell: str) -> float:
    return float(cell.rstrip("%").replace("-", "0"))


def _notes(result: dict[str, Any]) -> str:
    notes = result["notes"]
    more = [f"... and {len(notes) - NOTES_SHOWN:,} more, listed by --json"] if len(notes) > NOTES_SHOWN else []
    return "\n".join([*(shorten(note, _NOTE_CHARS, placeholder=" ...") for note in notes[:NOTES_SHOWN]), *more])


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
