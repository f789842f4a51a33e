"""Options that say what a bare model file does not."""

from collections.abc import Callable
from typing import Any, get_args

import click

from k210_host.bundle.anchors import read_anchors
from k210_host.bundle.detection import Decoder
from k210_host.bundle.labels import read_labels
from k210_host.commands.options import EXISTING_FILE
from k210_host.commands.output import Command

FRACTION = click.FloatRange(0, 1)


def parsed(parse: Callable[[Any], Any]) -> Callable[[click.Context, click.Parameter, Any], Any]:
    def convert(_: click.Context, option: click.Parameter, value: Any) -> Any:
        try:
            return None if value is None else parse(value)
        except ValueError as error:
            raise click.BadParameter(f"cannot read {value!r}", param=option) from error

    return convert


def numbers(text: str) -> tuple[float, ...]:
    return tuple(map(float, text.strip("[]() ").replace(",", " ").split()))


_MODEL_OPTIONS = (
    click.option("--labels", type=EXISTING_FILE, callback=parsed(read_labels), help="Class names, text or JSON."),
    click.option(
        "--anchors", type=EXISTING_FILE, callback=parsed(read_anchors), help="In cells; in pixels for several heads."
    ),
    click.option("--decoder", type=click.Choice(get_args(Decoder)), help="How a detector's map is read."),
    click.option("--threshold", type=FRACTION, help="Lowest score to accept. Default: the model's."),
    click.option("--nms", type=FRACTION, help="Overlap above which a box is dropped. Default: the model's."),
    click.option("--mean", callback=parsed(numbers), help="The ONNX takes (pixel/255 - mean)/std. Default: 0."),
    click.option("--std", callback=parsed(numbers), help="Like --mean: one number, or R,G,B. Default: 1."),
)


def model_options(command: Command) -> Command:
    """The fields of `Given`, with labels and anchors already read."""
    for option in reversed(_MODEL_OPTIONS):
        command = option(command)
    return command
