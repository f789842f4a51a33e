"""`host runs`."""

from pathlib import Path

import click
import msgspec

from k210_host.base.tables import columns
from k210_host.commands.options import EXISTING
from k210_host.commands.output import finish, json_option
from k210_tools.train.record import Record, differences, find_runs

HEADER = ["run", "network", "loss", "state", "epochs", "minutes", "metric", "FP32", "INT8", "threshold", ""]


@click.command()
@click.argument("folders", type=EXISTING, nargs=-1)
@json_option()
def command(folders: tuple[Path, ...]) -> None:
    """List training runs side by side, and flag those that are not comparable with the first.

    FOLDERS are runs, or have runs under them. Default: the current folder.
    """
    runs = find_runs(list(folders) or [Path()])
    first_folder, first = next(iter(runs.items()))
    unlike = {folder: differences(record, first) for folder, record in runs.items()}
    lines = [columns(HEADER, [_row(folder, record, bool(unlike[folder])) for folder, record in runs.items()], left=4)]
    lines += [
        f"! {f} is not comparable with {first_folder}: other {', '.join(why)}" for f, why in unlike.items() if why
    ]
    listed = [
        {
            "folder": folder,
            "comparable": not unlike[folder],
            "differs_in": unlike[folder],
            **msgspec.to_builtins(record),
        }
        for folder, record in runs.items()
    ]
    finish({"runs": listed}, "\n".join(lines))


def _row(folder: Path, record: Record, flagged: bool) -> list[object]:
    figures = (record.results.get(f"{precision}_{record.metric}") for precision in ("fp32", "int8"))
    return [
        folder,
        record.recipe.network,
        record.loss,
        ("research only" if record.research_only else "released") if record.finished else "unfinished",
        f"{record.epochs_done}/{record.schedule.get('epochs', 0):g}",
        f"{record.training_s / 60:.1f}",
        record.metric,
        *("-" if figure is None else f"{figure:.3f}" for figure in figures),
        f"{record.thresholds.score:.2f}" if record.thresholds else "-",
        "!" if flagged else "",
    ]
