"""host compile"""

from pathlib import Path
from typing import Any, get_args

import click

from k210_host.base.errors import InputError
from k210_host.bundle.seen import COMPILE_REPORT_NAME
from k210_host.bundle.store import KMODEL_NAME
from k210_host.commands.bundle import bundle_summary
from k210_host.commands.model_options import manifest_options
from k210_host.commands.options import EXISTING, PATH, force_option
from k210_host.commands.output import finish, json_option
from k210_host.readers.source_files import is_source_model
from k210_host.vision.preprocess import InputRange
from k210_tools.commands.data_options import remap_option
from k210_tools.compile.calibration import DEFAULT_COUNT, MAX_COUNT, read_calibration_set
from k210_tools.compile.compiler import Compiler, compile_bundle, compile_kmodel

_KMODEL_OPTIONS = ("mean", "std", "compiler", "count", "bgr", "crop_ratio", "force")


@click.command("compile")
@click.argument("model", type=EXISTING)
@manifest_options
@click.option("--calibration", type=EXISTING, required=True, help="Photos like the camera's, in any data format.")
@click.option("--count", type=click.IntRange(1, MAX_COUNT), default=DEFAULT_COUNT, help="How many of them to use.")
@click.option("--compiler", type=click.Choice(get_args(Compiler)), default="k210-host", show_default=True)
@click.option("--bgr", is_flag=True, help="It was trained on blue, green, red, as OpenCV reads photos.")
@click.option("--skip-range-check", "check_range", flag_value=False, default=True, help="Even if it only guesses.")
@remap_option
@click.option("--output", "-o", type=PATH, required=True, help="The folder to write.")
@force_option
@json_option()
def command(model: Path, calibration: Path, remap: list[tuple[str, Path]], output: Path, **options: Any) -> None:
    """Compile an ONNX or TFLite file to a kmodel V3.

    With --labels it leaves a bundle. Without, it leaves model.kmodel and a report, for your own code on the board.
    """
    if not is_source_model(model) and model.is_dir():
        raise InputError(f"{model} is a folder; give an ONNX or TFLite file")
    dataset = read_calibration_set(calibration, options["labels"], remap)
    if options["labels"]:
        bundle, report = compile_bundle(model, dataset.samples, output, origin={"onnx": model.name}, **options)
        result, last_line = {"bundle": output}, bundle_summary(bundle)
    else:
        chosen = {name: options[name] for name in _KMODEL_OPTIONS}
        is_detector = bool(options["anchors"] or options["decoder"])
        report = compile_kmodel(model, dataset.samples, output, raw_maps=is_detector, **chosen)
        result = {"kmodel": output / KMODEL_NAME}
        last_line = (
            f"Wrote {output / KMODEL_NAME} and {COMPILE_REPORT_NAME}. For a bundle that can be flashed, give --labels."
        )
    report["notes"] = [*dataset.notes, *report["notes"]]
    lines = [
        *report["notes"],
        f"Input range: {InputRange(report['mean'], report['std'])}",
        *_calibration_lines(report["calibration"], options["check_range"] and bool(options["labels"])),
        f"kmodel V3 by {report['compiler']}: {report['kmodel_bytes']:,} bytes, {report['heap_bytes']:,} bytes of heap, "
        f"output SNR {report['snr_db']} dB on calibration photos",
        *(f"  output {n}: {list(one['shape'])}, {one['snr_db']} dB" for n, one in enumerate(report["outputs"])),
        f"{report['fit'][0].upper()}{report['fit'][1:]}",
        last_line,
    ]
    finish(result | report, "\n".join(lines))


def _calibration_lines(found: dict[str, Any], range_checked: bool) -> list[str]:
    classes = "; {classes_covered} of {classes} classes covered, {least_per_class} to {most_per_class} per class"
    lines = [
        f"Calibration: {found['images']} images from {found['source_groups']} source groups"
        + (classes.format(**found) if found["classes"] else ""),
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
