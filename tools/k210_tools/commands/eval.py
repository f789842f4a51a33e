"""`host eval`."""

from pathlib import Path
from typing import Any

import click

from k210_host.base.files import refuse_overwrite
from k210_host.commands.model_options import model_options
from k210_host.commands.options import EXISTING, PATH, force_option
from k210_host.commands.output import finish, json_option, wants_json
from k210_host.inference.loading import Given
from k210_tools.commands.data_options import negatives_option, photo_progress, remap_option
from k210_tools.data.dataset import SPLITS
from k210_tools.data.layout import Remap
from k210_tools.evaluate.evaluate import HEADLINE_KEYS, REPORT_NAMES
from k210_tools.evaluate.request import Choice, evaluate_path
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
    with photo_progress("eval") as step:
        choice = Choice(data, split, negatives, remap)
        wants_layers = bool(output) or wants_json()
        result = evaluate_path(model_path, Given(**given), choice, other_path, rgb565, wants_layers, step)
    where = "With -o DIR, a page shows the mistakes as pictures, and every class, threshold and layer."
    if output:
        from k210_tools.evaluate.report import write_report

        where = f"Saved {', '.join(map(str, write_report(result, output)))}"
    finish(result, evaluation_text(result, last_line=where))
