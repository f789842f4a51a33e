"""`host data`."""

import re
from pathlib import Path
from typing import Any

import click

from k210_host.base.tables import columns
from k210_host.bundle.labels import read_labels
from k210_host.commands.options import EXISTING, EXISTING_FILE, PATH, Between, force_option
from k210_host.commands.output import finish, json_option
from k210_tools.commands.data_options import negatives_option, remap_option
from k210_tools.data.dataset import SPLITS, Dataset
from k210_tools.data.frozen import INDEX_NAME, freeze, refuse_existing_data
from k210_tools.data.layout import Remap
from k210_tools.data.prepare import ACCEPTANCE_SHARE, DEV_SHARE, SplitPlan, prepare
from k210_tools.data.sampling import class_counts

SHARE = Between(0, 0.9)
NOTES_SHOWN = 40


def _pattern(_: click.Context, __: click.Parameter, text: str | None) -> re.Pattern[str] | None:
    try:
        return re.compile(text) if text else None
    except re.error as error:
        raise click.BadParameter(str(error)) from error


@click.command()
@click.argument("sources", type=EXISTING, nargs=-1, required=True)
@click.option("--output", "-o", type=PATH, metavar="DIR", help="Where to freeze it. Without this, only report.")
@negatives_option
@click.option("--acceptance", type=EXISTING, multiple=True, metavar="DATA", help="Photos for board acceptance only.")
@click.option("--labels", type=EXISTING_FILE, help="The classes and their order. Default: the data's own.")
@remap_option
@click.option("--dev-share", type=SHARE, default=DEV_SHARE, show_default=True, help="Held out where no dev is given.")
@click.option(
    "--acceptance-share",
    type=SHARE,
    help=f"Held out for board acceptance. Default: {ACCEPTANCE_SHARE} of unsplit photos, and none of a given train.",
)
@click.option("--group-by", metavar="REGEX", callback=_pattern, help="Paths with the same match share a split.")
@click.option("--seed", type=int, default=0, show_default=True, help="Deals out the photos that have no split.")
@force_option
@json_option()
def command(
    sources: tuple[Path, ...],
    output: Path | None,
    negatives: tuple[Path, ...],
    acceptance: tuple[Path, ...],
    labels: Path | None,
    remap: Remap,
    force: bool,
    **plan: Any,
) -> None:
    """Check, split and freeze photos: class folders, Pascal VOC, YOLO, COCO or JSONL manifests."""
    if output:
        refuse_existing_data(output, force)
    taxonomy = read_labels(labels) if labels else None
    dataset = prepare(sources, negatives, acceptance=acceptance, labels=taxonomy, remap=remap, plan=SplitPlan(**plan))
    result = {
        "task": dataset.task,
        "labels": dataset.names,
        "splits": {split: _summary(dataset.split(split)) for split in SPLITS},
        "notes": dataset.notes,
        "collages": dataset.collages,
        "folder": output,
        "sha256": freeze(dataset, output, force).sha256 if output else None,
    }
    finish(result, "\n".join([_table(result), "", *_remarks(dataset, output)]))


def _summary(part: Dataset) -> dict[str, Any]:
    counts = class_counts(part.samples)
    return {
        "images": len(part.samples),
        "negatives": sum(sample.negative for sample in part.samples),
        "model_labelled": sum(sample.model_labelled for sample in part.samples),
        "per_class": {name: counts[class_id] for class_id, name in enumerate(part.names)},
        "sha256": part.sha256,
    }


def _table(result: dict[str, Any]) -> str:
    splits = result["splits"].values()
    rows = [[f"{i} {name}", *(split["per_class"][name] for split in splits)] for i, name in enumerate(result["labels"])]
    totals = {"negatives": "negatives", "model-labelled": "model_labelled", "all photos": "images"}
    rows += [[title, *counts] for title, key in totals.items() if any(counts := [split[key] for split in splits])]
    return columns(["boxes" if result["task"] == "detector" else "photos", *SPLITS], rows)


def _remarks(dataset: Dataset, output: Path | None) -> list[str]:
    lines = list(dataset.notes[:NOTES_SHOWN] if output else dataset.notes)
    if output and len(dataset.notes) > NOTES_SHOWN:
        lines.append(f"... and {len(dataset.notes) - NOTES_SHOWN:,} more, all listed in {output / INDEX_NAME}")
    if collages := dataset.collages:
        advice = "A camera never sees one: cut each into its photos, or remove it"
        lines.append(f"{len(collages):,} of {len(dataset.samples):,} photos look like collages. {advice}:")
        lines += [f"  {photo}" for photo in collages[:NOTES_SHOWN]]
        if len(collages) > NOTES_SHOWN:
            lines.append(f"  ... and {len(collages) - NOTES_SHOWN:,} more, which --json lists")
    if not dataset.split("board_acceptance").samples:
        lines.append("no photo is kept for `host gate`: add --acceptance DATA, or --acceptance-share 0.1 to use train")
    return [*lines, f"Frozen in {output}." if output else "Nothing was written; add -o DIR to freeze it."]
