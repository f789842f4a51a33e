"""host compile"""

from pathlib import Path
from typing import Any, get_args

import click

from k210_host.commands.bundle import bundle_summary, manifest_options
from k210_host.commands.options import EXISTING, EXISTING_FILE, PATH, force_option
from k210_host.commands.output import finish, json_option
from k210_tools.commands.data_options import remap_option
from k210_tools.compile.build import Compiler, compile_bundle
from k210_tools.compile.calibration import DEFAULT_COUNT, MAX_COUNT, read_calibration_set
from k210_tools.compile.input_range import InputRange


@click.command("compile")
@click.argument("onnx", type=EXISTING_FILE)
@manifest_options
@click.option("--calibration", type=EXISTING, required=True, help="Photos like the camera's, in any data format.")
@click.option("--count", type=click.IntRange(1, MAX_COUNT), default=DEFAULT_COUNT, help="How many of them to use.")
@click.option("--compiler", type=click.Choice(get_args(Compiler)), default="k210-host", show_default=True)
@click.option("--skip-range-check", "check_range", flag_value=False, default=True, help="Even if it only guesses.")
@remap_option
@click.option("--output", "-o", type=PATH, required=True, help="The bundle's folder.")
@force_option
@json_option()
def command(onnx: Path, calibration: Path, remap: list[tuple[str, Path]], output: Path, **options: Any) -> None:
    """Compile an ONNX file to a kmodel V3, and leave a bundle."""
    dataset = read_calibration_set(calibration, options["labels"], remap)
    bundle, report = compile_bundle(onnx, dataset.samples, output, origin={"onnx": onnx.name}, **options)
    report["notes"] = [*dataset.notes, *report["notes"]]
    lines = [
        *report["notes"],
        f"Input range: {InputRange(options['mean'], options['std'])}",
        *_calibration_lines(report["calibration"], options["check_range"]),
        f"kmodel V3 by {report['compiler']}: {report['kmodel_bytes']:,} bytes, {report['heap_bytes']:,} bytes of heap, "
        f"output SNR {report['snr_db']} dB on calibration photos",
        bundle_summary(bundle),
    ]
    finish({"bundle": output, **report}, "\n".join(lines))


def _calibration_lines(found: dict[str, Any], range_checked: bool) -> list[str]:
    lines = [
        f"Calibration: {found['images']} images from {found['source_groups']} source groups; "
        f"{found['classes_covered']} of {found['classes']} classes covered, "
        f"{found['least_per_class']} to {found['most_per_class']} per class",
        f"  exposure (mean brightness): {_spread(found['exposure'])}",
        f"  object size (share of the side): {_spread(found['object_size'])}",
    ]
    if not range_checked:
        return [*lines, "  the input range was not checked"]
    if found["fp32_accuracy"] is None:
        return [*lines, "  too few of them have labels to check the input range by"]
    return [*lines, f"  the float network gets {found['fp32_accuracy']:.0%} of them right"]


def _spread(spread: dict[str, float] | None) -> str:
    return "{least:.0%} to {most:.0%}, median {median:.0%}".format(**spread) if spread else "unknown, without boxes"
