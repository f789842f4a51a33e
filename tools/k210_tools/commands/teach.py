"""`host teach`."""

from functools import partial
from pathlib import Path

import click

from k210_host.base.tables import columns
from k210_host.bundle.labels import read_labels
from k210_host.bundle.manifest import Label
from k210_host.bundle.store import MANIFEST_NAME
from k210_host.commands.options import EXISTING, EXISTING_FILE, FRACTION, PATH, force_option
from k210_host.commands.output import finish, json_option, note
from k210_tools.commands import prelabel
from k210_tools.commands.data_options import photo_progress, remap_option
from k210_tools.data.layout import Remap
from k210_tools.teach.cache import DEFAULT_TEACHER, teach


@click.command()
@click.argument("sources", metavar="DATA...", type=EXISTING, nargs=-1, required=True)
@click.option("--output", "-o", type=PATH, required=True, help="A folder for logits; a .jsonl manifest for boxes.")
@click.option(
    "--model",
    default=DEFAULT_TEACHER,
    show_default=True,
    help="A vision model's Hugging Face name or folder; or a detector, as a YOLO .onnx file or a bundle.",
)
@click.option(
    "--labels", type=EXISTING_FILE, help="The classes and their order. Default: the data's, or the detector's."
)
@remap_option
@click.option("--threshold", type=FRACTION, help="For a detector: the lowest score of a box that is kept.")
@click.option("--nms", type=FRACTION, help="For a detector: the IoU above which boxes are merged.")
@force_option
@json_option()
def command(
    sources: tuple[Path, ...],
    output: Path,
    model: str,
    labels: Path | None,
    remap: Remap,
    threshold: float | None,
    nms: float | None,
    force: bool,
) -> None:
    """Find likely wrong labels with a large model, and cache its logits for `host train --teacher`.

    With a detector as --model, this is `host prelabel`.
    """
    taxonomy = read_labels(labels) if labels else None
    path = Path(model)
    if path.suffix.lower() == ".onnx" or path.name == MANIFEST_NAME or (path / MANIFEST_NAME).is_file():
        if len(sources) > 1:
            raise click.UsageError("a detector labels one folder of photos at a time")
        options = {"output": output, "labels": labels, "threshold": threshold, "nms": nms, "force": force}
        click.get_current_context().invoke(prelabel.command, photos=sources[0], model=path, **options)
    if threshold is not None or nms is not None:
        raise click.UsageError("--threshold and --nms are for a detector; name one with --model")
    _cache_logits(model, sources, output, taxonomy, remap, force)


def _cache_logits(
    model: str, sources: tuple[Path, ...], folder: Path, labels: tuple[Label, ...] | None, remap: Remap, force: bool
) -> None:
    from k210_tools.data.prepare import prepare

    dataset = prepare(sources, labels=labels, remap=remap)
    for remark in dataset.notes:
        note(remark)
    with photo_progress("teach") as advance:
        index, doubts = teach(dataset, model, folder, force, partial(advance, "Photos"))
    rows, valid = len(index.valid), sum(index.valid.values())
    dev = "There are no dev photos to measure it on" if index.dev_top1 is None else f"Dev top-1 is {index.dev_top1:.1%}"
    table = [(entry["image"], entry["label"], entry["looks_like"]) for entry in doubts]
    listing = columns(("likely wrong label", "labelled", "looks like"), table, left=3) + "\n\n" if table else ""
    finish(
        {
            "model": model,
            "rows": rows,
            "valid": valid,
            "dev_top1": index.dev_top1,
            "folder": folder,
            "doubtful_labels": doubts,
        },
        listing
        + f"Cached {model}'s logits for {rows:,} training photos; {rows - valid:,} contradict their label and are "
        f"marked not valid.\n{dev}. Use it with: host train ... --teacher {folder}",
    )
