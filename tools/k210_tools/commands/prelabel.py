"""`host prelabel`."""

from functools import partial
from pathlib import Path

import click

from k210_host.bundle.labels import read_labels
from k210_host.commands.options import EXISTING, EXISTING_FILE, FRACTION, PATH, force_option
from k210_host.commands.output import finish, json_option, note
from k210_tools.commands.data_options import photo_progress
from k210_tools.teach.prelabel import prelabel


@click.command()
@click.argument("photos", type=EXISTING)
@click.option("--model", type=EXISTING, help="A detector to use in place of the item finder: YOLO .onnx, or a bundle.")
@click.option("--output", "-o", type=PATH, required=True, help="A .jsonl manifest, or a folder to put one in.")
@click.option("--labels", type=EXISTING_FILE, help="The classes to keep, in order. Default: those that it finds.")
@click.option("--threshold", type=FRACTION, help="The lowest score of a box that is kept. Default: the model's.")
@click.option("--nms", type=FRACTION, help="The overlap above which a box is dropped. Default: the model's.")
@force_option
@json_option()
def command(
    photos: Path,
    model: Path | None,
    output: Path,
    labels: Path | None,
    threshold: float | None,
    nms: float | None,
    force: bool,
) -> None:
    """Draw boxes on PHOTOS, to train a detector on. Each food's photos are in a folder of its name.

    The item finder draws the boxes, and the folder names them. They are marked model-labelled.
    """
    manifest = output if output.suffix.lower() == ".jsonl" else output / "model_labelled.jsonl"
    with photo_progress("prelabel") as advance:
        dataset = prelabel(
            model,
            photos,
            manifest,
            labels=read_labels(labels) if labels else None,
            threshold=threshold,
            nms=nms,
            force=force,
            on_photo=partial(advance, "Photos"),
        )
    for remark in dataset.notes:
        note(remark)
    count, boxes = len(dataset.samples), sum(len(sample.boxes) for sample in dataset.samples)
    finish(
        {"model": model, "images": count, "boxes": boxes, "model_labelled": True, "manifest": manifest},
        f"Wrote {boxes:,} model-labelled boxes on {count:,} photos to {manifest}.\n"
        f"Train a detector on it with: host train {manifest} --network yolo2 -o RUN",
    )
