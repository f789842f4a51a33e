"""host bundle"""

import math
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from k210_host.base.errors import InputError
from k210_host.base.files import read_bytes
from k210_host.base.limits import MAX_KMODEL_BYTES
from k210_host.bundle.describe import describe_model
from k210_host.bundle.download import Download, is_download
from k210_host.bundle.manifest import Manifest
from k210_host.bundle.seen import inherited_entries
from k210_host.bundle.store import Bundle, write_bundle
from k210_host.commands.model_options import manifest_options, parsed
from k210_host.commands.options import EXISTING, EXISTING_FILE, PATH, force_option
from k210_host.commands.output import finish, json_option
from k210_host.kmodel.summary import summarise


def _shape(text: str) -> tuple[int, int, int]:
    channels, rows, columns = map(int, text.replace(",", "x").split("x"))
    return channels, rows, columns


def bundle_summary(bundle: Bundle) -> str:
    manifest = bundle.manifest
    detection = manifest.detection
    scoring = f"{detection.decoder} decoder, NMS {detection.nms:g}" if detection else manifest.output.values
    background = f", background class {manifest.background}" if manifest.background else ""
    return (
        f"{bundle.folder}: {manifest.task}, {manifest.input.width}x{manifest.input.height}, "
        f"{len(manifest.labels)} classes{background}, {scoring}, threshold {manifest.thresholds.score:g}"
        f"{'' if manifest.thresholds.tuned else ' (untuned)'}, address {manifest.address:#x}"
    )


def _matching_onnx(path: Path, manifest: Manifest) -> bytes:
    """As one file, for a copy that left its external weights behind would compute nothing."""
    import numpy as np

    from k210_host.readers.onnx_file import OnnxSession, load_onnx, picture_shape

    model, contract = load_onnx(path), manifest.input
    onnx_input = picture_shape(model)
    outputs = OnnxSession(model).run(np.zeros(onnx_input, np.float32))
    used = manifest.outputs_read
    onnx_sizes = onnx_input, sum(output.size for index, output in enumerate(outputs) if index in used)
    kmodel_sizes = (contract.channels, contract.height, contract.width), math.prod(manifest.output.shape)
    if onnx_sizes != kmodel_sizes:
        raise InputError(
            f"{path} is not the kmodel's network: it takes {onnx_sizes[0]} and gives {onnx_sizes[1]} values, "
            f"where the kmodel takes {kmodel_sizes[0]} and gives {kmodel_sizes[1]}"
        )
    return bytes(model.SerializeToString())


def _fill_in(described: dict[str, Any], download: Download) -> None:
    context = click.get_current_context()
    for option in ("labels", "anchors", "address", "threshold", "nms"):
        if context.get_parameter_source(option) is ParameterSource.DEFAULT:
            described[option] = getattr(download, option)() or described[option]


@click.command("bundle")
@click.argument("source", type=EXISTING)
@manifest_options
@click.option("--onnx", type=EXISTING_FILE, help="The float model that the kmodel came from, for eval and gate.")
@click.option("--output-shape", metavar="CxHxW", callback=parsed(_shape), help="For a V4 model, which has none.")
@click.option("--output", "-o", type=PATH, required=True, help="The bundle's folder.")
@force_option
@json_option()
def command(source: Path, onnx: Path | None, output: Path, force: bool, **described: Any) -> None:
    """Wrap an existing model with its labels and settings.

    SOURCE is a kmodel, a kfpkg, or a folder or zip from MaixHub or maix_train. What the options leave out is read from
    its scripts and reports, which are never run.
    """
    if is_download(source):
        download = Download(source)
        name, data = download.model_path, download.kmodel
        _fill_in(described, download)
    else:
        name, data = source, read_bytes(source, MAX_KMODEL_BYTES)
    try:
        if not described["labels"]:
            summarise(data)  # A file that is no usable model is the first thing to say.
            raise InputError("no class names came with it; give them with --labels FILE, in the order of its outputs")
        given = {key: value for key, value in described.items() if value is not None}
        manifest = describe_model(data, origin={"kmodel": name.name}, **given)
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    twin = _matching_onnx(onnx, manifest) if onnx else None
    bundle = write_bundle(output, manifest, data, twin, inherited_entries(source, onnx), force)
    result = {
        "bundle": output,
        "task": manifest.task,
        "classes": len(manifest.labels),
        "outputs": manifest.output.values,
    }
    finish(result, bundle_summary(bundle))
