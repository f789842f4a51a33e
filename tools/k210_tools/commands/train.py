"""`host train`."""

import json
import math
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import msgspec

from k210_host.base.files import read_text
from k210_host.base.limits import MAX_ANNOTATION_BYTES
from k210_host.bundle.labels import read_labels
from k210_host.commands.options import EXISTING, EXISTING_FILE, PATH, force_option
from k210_host.commands.output import finish, json_option, note
from k210_tools.commands.data_options import negatives_option, photo_progress, remap_option
from k210_tools.data.layout import Remap
from k210_tools.train.recipe import DEFAULT_NETWORK, TASK_OF_NETWORK, Recipe
from k210_tools.train.record import Record

COUNT = click.IntRange(1, 1_000_000)
SIDES_PX = range(32, 2049)
OVERFIT_PHOTOS = 16
OVERFIT_PASS = 0.9
EPOCH_LINES = 60


def _size(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d{1,4})(?:[xX×,](\d{1,4}))?", text.strip())
    size = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
    if not all(side in SIDES_PX for side in size):
        raise click.BadParameter(f"write it as 224 or 320x224, with sides from {SIDES_PX[0]} to {SIDES_PX[-1]}")
    return size


def _width(_: click.Context, __: click.Parameter, width: float | None) -> float | None:
    if width not in (None, 0.25, 0.5, 0.75, 1.0):
        raise click.BadParameter("choose 0.25, 0.5 or 0.75")
    return width


def _rate(_: click.Context, __: click.Parameter, rate: float | None) -> float | None:
    if rate is not None and not 0 < rate <= 1:
        raise click.BadParameter("it must be above 0 and at most 1")
    return rate


@click.command()
@click.argument("sources", metavar="DATA...", type=EXISTING, nargs=-1, required=True)
@click.option("--output", "-o", type=PATH, metavar="DIR", required=True, help="The run's folder, and then its bundle.")
@negatives_option
@click.option("--labels", type=EXISTING_FILE, help="The classes and their order. Default: the data's own.")
@remap_option
@click.option(
    "--network",
    type=click.Choice(list(TASK_OF_NETWORK), case_sensitive=False),
    help=f"Default: classifier for class folders, {DEFAULT_NETWORK['detector']} for boxes.",
)
@click.option(
    "--weights",
    metavar="SOURCE",
    help="A Hugging Face name, a file (.npz, .pt, .safetensors, .onnx), an earlier bundle, `demo` or `random`. "
    "Default: demo; for a detector, google/mobilenet_v1_0.75_192 if it can be fetched.",
)
@click.option(
    "--width", type=float, callback=_width, help="Of a MobileNet: 0.25, 0.5 or 0.75. Default: that of the weights."
)
@click.option("--size", metavar="WxH", callback=_size, help="The input in pixels. Default: 224 for the board.")
@click.option("--epochs", type=COUNT, help="Default: the network's own, and more for few photos.")
@click.option("--batch-size", type=COUNT, help="Photos in a step, over all processes.")
@click.option("--learning-rate", "--lr", type=float, callback=_rate, help="AdamW's peak.")
@click.option("--loss", metavar="NAME", help="For a network that has more than one.")
@click.option(
    "--class-scores",
    type=click.Choice(["softmax", "sigmoid"]),
    help="For yolo2. Default: softmax, which MaixPy's own run_yolo2 reads.",
)
@click.option("--teacher", type=EXISTING, metavar="DIR", help="Distil from what `host teach` cached there.")
@click.option("--distil/--no-distil", default=True, help="Use teacher logits where there are any. Default: yes.")
@click.option(
    "--overfit",
    type=click.IntRange(min=0),
    metavar="[N]",
    is_flag=False,
    flag_value=OVERFIT_PHOTOS,
    default=0,
    help=f"Train and measure on the same N photos ({OVERFIT_PHOTOS}); fail below {OVERFIT_PASS}.",
)
@click.option("--finder/--no-finder", default=True, help="Find items and name each, or name the whole picture.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, show_default=True)
@force_option
@json_option()
def command(
    sources: tuple[Path, ...],
    output: Path,
    negatives: tuple[Path, ...],
    labels: Path | None,
    remap: Remap,
    network: str | None,
    teacher: Path | None,
    distil: bool,
    force: bool,
    **options: Any,
) -> None:
    """Train a model and leave a compiled, evaluated bundle in DIR. The same command resumes a run that was stopped.

    DATA is a folder that `host data` froze, or anything that it reads.
    """
    from k210_tools.data.prepare import prepare
    from k210_tools.train.data import training_data
    from k210_tools.train.run import Job, train

    dataset = prepare(sources, negatives, labels=read_labels(labels) if labels else None, remap=remap)
    say = note if os.environ.get("RANK", "0") == "0" else lambda _: None
    for remark in dataset.notes:
        say(remark)
    recipe = Recipe(network=network or DEFAULT_NETWORK[dataset.task], **options)
    job = Job(recipe, training_data(dataset, recipe, teacher, distil, labels is not None), sources[0], output, force)
    for remark in job.data.notes:
        say(remark)
    with photo_progress("train") as advance:
        record = train(job, _Narrator(advance))
    if record:
        _report(record, output)


class _Narrator:
    def __init__(self, advance: Callable[[str, int, int], None]) -> None:
        self.advance = advance

    def starting(self, record: Record, step: int, steps: int) -> None:
        self.steps, self.epochs, self.metric = steps, int(record.schedule["epochs"]), record.metric
        team = f" in {record.processes} processes" if record.processes > 1 else ""
        note(
            f"{record.recipe.network}: {len(record.labels)} classes, {record.train_photos:,} photos to train on and "
            f"{record.dev_photos:,} to measure, {self.epochs} epochs on {record.device}{team}"
        )
        for name, value in record.facts.items():
            note(f"  {name.replace('_', ' ')}: {value if isinstance(value, str) else json.dumps(value)}")
        if step:
            note(f"Resuming at step {step:,} of {steps:,}.")

    def stepped(self, step: int, epoch_figures: dict[str, float] | None) -> None:
        self.advance("Training", step, self.steps)
        if epoch_figures is None:
            return
        epoch = int(epoch_figures["epoch"])
        if self.metric in epoch_figures or not epoch % math.ceil(self.epochs / EPOCH_LINES):
            dev = f", dev {self.metric} {epoch_figures[self.metric]:.3f}" if self.metric in epoch_figures else ""
            note(f"epoch {epoch}/{self.epochs}: loss {epoch_figures['loss']:.3f}{dev}")

    def finishing(self) -> None:
        note("Exporting and evaluating.")


def _report(record: Record, folder: Path) -> None:
    from k210_tools.evaluate.evaluate import PAGE_NAME, RESULT_NAME
    from k210_tools.evaluate.text import evaluation_text

    result = {**record.results, **msgspec.to_builtins(record), "folder": folder}
    del result["results"]
    fp32 = record.results[f"fp32_{record.metric}"]
    lines = [f"FP32 {record.metric} {fp32:.3f}"]
    if record.thresholds:
        evaluation = json.loads(read_text(folder / RESULT_NAME, MAX_ANNOTATION_BYTES))
        lines = [evaluation_text(evaluation, details=False)]
        if doubts := len(evaluation["doubtful_labels"]):
            lines.append(f"Labels that look wrong: {doubts:,}. The page shows their photos.")
        lines.append(f"The kmodel has {record.results['kmodel_bytes']:,} bytes. Its page is {folder / PAGE_NAME}")
    lines.append(f"PyTorch and ONNX differ by at most {record.onnx_difference:.1e}.")
    if record.recipe.overfit:
        result["passed"] = fp32 >= OVERFIT_PASS
        verdict = "passed" if result["passed"] else "FAILED"
        lines.append(
            f"Overfit check {verdict}: {record.metric} {fp32:.3f} on its training photos, {OVERFIT_PASS} needed."
        )
    made = "bundle" if record.thresholds else "ONNX file"
    lines.append(f"The {made}, curves and record are in {folder}.")
    finish(result, "\n".join(lines), 0 if result.get("passed", True) else 1)
