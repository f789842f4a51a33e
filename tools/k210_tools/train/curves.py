"""A run's losses and dev figures, epoch by epoch, as a table and a picture."""

import csv
from pathlib import Path

from matplotlib.figure import Figure

from k210_host.base.files import replacing

CURVES_NAMES = TABLE_NAME, PICTURE_NAME = "curves.csv", "curves.png"

History = list[dict[str, float]]


def columns_of(history: History) -> list[str]:
    return list(dict.fromkeys(name for row in history for name in row))


def write_curves_csv(folder: Path, history: History) -> None:
    with replacing(folder / TABLE_NAME) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, columns_of(history))
        writer.writeheader()
        writer.writerows({name: f"{value:.6g}" for name, value in row.items()} for row in history)


def write_curves_png(folder: Path, history: History) -> None:
    figure = Figure(figsize=(10, 4))
    losses, measures = figure.subplots(1, 2)
    for name in columns_of(history):
        if name not in ("epoch", "learning_rate"):
            points = [(row["epoch"], row[name]) for row in history if name in row]
            (losses if name.endswith("loss") else measures).plot(*zip(*points, strict=True), ".-", label=name)
    for axes, title in ((losses, "Training loss"), (measures, "Dev, FP32")):
        axes.set(title=title, xlabel="epoch")
        axes.grid(alpha=0.3)
        axes.legend()
    with replacing(folder / PICTURE_NAME) as scratch:
        figure.savefig(scratch, dpi=100)
