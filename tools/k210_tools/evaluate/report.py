"""An evaluation as files: its JSON, its page and its plots."""

import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from k210_host.base.files import remove_file, replacing, write_atomically
from k210_tools.evaluate.evaluate import PAGE_NAME, RESULT_NAME
from k210_tools.evaluate.page import confusion_matrix, evaluation_page
from k210_tools.evaluate.text import title_of


def write_report(result: dict[str, Any], folder: Path) -> list[Path]:
    write_atomically(folder / RESULT_NAME, json.dumps(result, indent=1).encode() + b"\n")
    write_atomically(folder / PAGE_NAME, evaluation_page(result).encode(errors="replace"))
    written = [folder / PAGE_NAME, folder / RESULT_NAME]
    # Labels are text: a dollar sign in one must not start a formula.
    with rc_context({"text.parse_math": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for name, plot in {"thresholds.png": _curve, "confusion.png": _confusion}.items():
            if figure := plot(result):
                with replacing(folder / name) as scratch:
                    figure.savefig(scratch, format="png", dpi=110, bbox_inches="tight")
                written.append(folder / name)
            else:
                remove_file(folder / name)  # An earlier model's plot would pass for this one's.
    return written


def _curve(result: dict[str, Any]) -> Figure | None:
    curve = result["threshold_curve"]
    keys = [key for key, value in curve[0].items() if key != "threshold" and value is not None]
    if not keys:
        return None
    figure = Figure(figsize=(7, 4.5))
    axes = figure.subplots()
    for key in keys:
        axes.plot([point["threshold"] for point in curve], [point[key] for point in curve], label=title_of(key))
    axes.axvline(result["thresholds"]["score"], color="grey", linestyle="--", label="the model's threshold")
    axes.set(xlabel="score threshold", ylabel="share", xlim=(0, 1), ylim=(0, 1.02), title=result["details_of"].upper())
    axes.grid(alpha=0.3)
    axes.legend()
    return figure


def _confusion(result: dict[str, Any]) -> Figure | None:
    names, counts = confusion_matrix(result)
    if not names:
        return None
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    figure = Figure(figsize=(3 + 0.24 * len(names),) * 2)
    axes = figure.subplots()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in zip(*np.nonzero(counts), strict=True):
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, str(counts[row, column]), ha="center", va="center", size=7, color=colour)
    # The built-in font has no Chinese, so such a name also shows its class id.
    ticks = [name if name.isascii() else f"{result['labels'].index(name)} {name}" for name in names]
    axes.set_xticks(range(len(names)), ticks, rotation=90, size=8)
    axes.set_yticks(range(len(names)), ticks, size=8)
    axes.set(xlabel=f"{result['details_of'].upper()} says", ylabel="label")
    return figure
