"""`host eval`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from k210_host.base.errors import InputError
from k210_host.base.files import refuse_overwrite
from k210_host.base.label_names import name_key
from k210_host.commands.model_options import model_options
from k210_host.commands.options import EXISTING, PATH, force_option
from k210_host.commands.output import finish, json_option
from k210_host.inference.loading import Given, load_model
from k210_tools.commands.data_options import negatives_option, photo_progress, remap_option
from k210_tools.data.dataset import SPLITS, Dataset
from k210_tools.data.layout import Remap
from k210_tools.data.read import read_dataset, read_negatives
from k210_tools.evaluate.comparison import compare
from k210_tools.evaluate.evaluate import HEADLINE_KEYS, REPORT_NAMES, evaluate_model
from k210_tools.evaluate.text import evaluation_text


@click.command()
@click.argument("model_path", metavar="BUNDLE", type=EXISTING)
@click.argument("data", type=EXISTING, required=False)
@click.option("--split", type=click.Choice([*SPLITS, "all"]), help="Default: dev, of data that has several.")
@negatives_option
@click.option("--rgb565", is_flag=True, help="Reduce each photo to the camera's colours first.")
@click.option("--compare", "other_path", type=EXISTING, metavar="BUNDLE", help="Compare with it on the shared classes.")
@click.option(
    "--output", "-o", type=PATH, metavar="DIR", help="Save the result as a page with pictures, JSON and plots."
)
@remap_option
@model_options
@force_option
@json_option(**dict.fromkeys(HEADLINE_KEYS))
def command(
    model_path: Path,
    data: Path | None,
    split: str | None,
    negatives: tuple[Path, ...],
    rgb565: bool,
    other_path: Path | None,
    output: Path | None,
    remap: Remap,
    force: bool,
    **given: Any,
) -> None:
    """Measure FP32 and INT8 on DATA, in any format that `host data` reads.

    BUNDLE may also be a bare kmodel or ONNX file. With DATA alone, it is the current folder.
    """
    model_path, data = (model_path, data) if data else (Path(), model_path)
    if output:
        for name in REPORT_NAMES:
            refuse_overwrite(output / name, force)
    model = load_model(model_path, Given(**given))
    other = other_path and load_model(other_path)
    known = {name_key(name) for name in model.manifest.names}
    more = [label for label in other.manifest.labels if name_key(label.en) not in known] if other else []
    dataset = _chosen(read_dataset(data, [*model.manifest.labels, *more], remap), split, data)
    for folder in negatives:
        extra = read_negatives(folder, remap)
        extra = extra if all(sample.split is None for sample in extra.samples) else _chosen(extra, split, folder)
        dataset = dataset.having([*dataset.samples, *extra.samples], extra.notes)
    with photo_progress("eval") as step:
        result = evaluate_model(model, dataset, as_camera=rgb565, layers=True, on_photo=partial(step, "Running"))
        if other:
            comparison = compare(model, other, dataset, rgb565, partial(step, "Comparing"))
            result["comparison"] = {"other_model": str(other_path), **comparison}
    text = evaluation_text(result)
    if output:
        from k210_tools.evaluate.report import write_report

        text += f"\n\nSaved {', '.join(map(str, write_report(result, output)))}"
    finish(result, text)


def _chosen(dataset: Dataset, split: str | None, path: Path) -> Dataset:
    if split is None:
        return dataset.part_for("dev")
    part = dataset.having(sample for sample in dataset.samples if split in ("all", sample.split))
    if not part.samples:
        raise InputError(f"{path} has no {split} split")
    return part
