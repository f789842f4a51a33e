"""Options that say what a bare model file does not."""

from collections.abc import Callable
from typing import Any, get_args

import click

from k210_host.bundle.anchors import read_anchors
from k210_host.bundle.detection import Decoder
from k210_host.bundle.labels import read_labels
from k210_host.bundle.manifest import DEFAULT_ADDRESS
from k210_host.commands.options import EXISTING_FILE, FRACTION, Between
from k210_host.commands.output import Command


def parsed(parse: Callable[[Any], Any]) -> Callable[[click.Context, click.Parameter, Any], Any]:
    def convert(_: click.Context, option: click.Parameter, value: Any) -> Any:
        try:
            return None if value is None else parse(value)
        except ValueError as error:
            raise click.BadParameter(f"cannot read {value!r}", param=option) from error

    return convert


def _numbers(text: str) -> tuple[float, ...]:
    return tuple(map(float, text.strip("[]() ").replace(",", " ").split()))


_MODEL_OPTIONS = (
    click.option("--labels", type=EXISTING_FILE, callback=parsed(read_labels), help="Class names, text or JSON."),
    click.option(
        "--anchors", type=EXISTING_FILE, callback=parsed(read_anchors), help="In cells; in pixels for several heads."
    ),
    click.option("--decoder", type=click.Choice(get_args(Decoder)), help="How a detector's map is read."),
    click.option("--threshold", type=FRACTION, help="Lowest score to accept. Default: the model's, else 0.5."),
    click.option("--nms", type=FRACTION, help="Overlap that drops a box. Default: the model's, else 0.3."),
    click.option("--mean", callback=parsed(_numbers), help="The float model takes (pixel/255 - mean)/std. Default: 0."),
    click.option("--std", callback=parsed(_numbers), help="Like --mean: one number, or R,G,B. Default: 1."),
)
_BUNDLE_OPTIONS = (
    click.option(
        "--crop-ratio", type=Between(0, 1, min_open=True), default=1.0, help="Centre share of a photo to use."
    ),
    click.option(
        "--address", default=hex(DEFAULT_ADDRESS), callback=parsed(lambda text: int(text, 0)), help="Place in flash."
    ),
    click.option("--background", metavar="LABEL", help="The class that means no item. Default: one so named."),
)


def model_options(command: Command) -> Command:
    """The fields of `Given`, with labels and anchors already read."""
    for option in reversed(_MODEL_OPTIONS):
        command = option(command)
    return command


def manifest_options(command: Command) -> Command:
    """The keyword arguments of `describe_model`. A mean or std that was not given is None."""
    for option in reversed(_BUNDLE_OPTIONS):
        command = option(command)
    return model_options(command)
