"""From an ONNX file and photos to a bundle, with either compiler."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import onnx

from k210_host.base.cores import map_on_cores
from k210_host.base.errors import InputError
from k210_host.bundle.describe import describe_model
from k210_host.bundle.manifest import Label, Manifest
from k210_host.bundle.store import Bundle, refuse_existing_bundle, write_bundle
from k210_host.inference.onnx_file import OnnxSession, load_onnx, picture_shape
from k210_host.kmodel.checker import check_structure
from k210_host.kmodel.container import write_model
from k210_host.kmodel.layout import USUAL_HEAP_BYTES, Bytes
from k210_host.kmodel.simulator import Simulator
from k210_host.kmodel.summary import summarise
from k210_tools.compile.assembly import assemble
from k210_tools.compile.calibration import DEFAULT_COUNT, coverage, pick_calibration
from k210_tools.compile.input_range import InputRange, checked_accuracy, float_outputs, refuse_scaling_twice
from k210_tools.compile.layer_errors import snr_db
from k210_tools.compile.network import read_network
from k210_tools.compile.nncase.route import compile_with_nncase
from k210_tools.compile.ops import Op
from k210_tools.compile.quantiser import quantise
from k210_tools.data.dataset import Sample

Compiler = Literal["k210-host", "nncase"]

_COMPILERS: dict[Compiler, Callable[[list[Op], Sequence[Bytes]], bytes]] = {
    "k210-host": quantise,
    "nncase": compile_with_nncase,
}
_CHECK_PICTURES = 32
_USELESS_BELOW_DB = 1.0
"""A model whose outputs are all zero measures 0 dB."""


class Compiled(NamedTuple):
    bundle: Bundle
    report: dict[str, Any]


def check_fits(model: onnx.ModelProto | bytes) -> None:
    """Raise InputError, with every cause, unless the network can run on the board. Needs no photos."""
    assemble(read_network(onnx.load_from_string(model) if isinstance(model, bytes) else model, (0.0,), (1.0,)))


def compile_bundle(
    source: Path | bytes,
    samples: Sequence[Sample],
    folder: Path,
    labels: Sequence[Label],
    *,
    mean: Sequence[float] = (0.0,),
    std: Sequence[float] = (1.0,),
    compiler: Compiler = "k210-host",
    count: int = DEFAULT_COUNT,
    check_range: bool = True,
    known_images: Iterable[str] = (),
    origin: Mapping[str, str] | None = None,
    force: bool = False,
    **described: Any,
) -> Compiled:
    """`count` of `samples`, whose class ids follow `labels`, calibrate it. `described` goes to describe_model."""
    refuse_existing_bundle(folder, force)
    model = load_onnx(source) if isinstance(source, Path) else onnx.load_from_string(source)
    input_range = _checked_range(InputRange(tuple(mean), tuple(std)), picture_shape(model)[0])
    order = read_network(model, mean, std, for_nncase=compiler == "nncase")
    refuse_scaling_twice(order[0], input_range)
    described |= {"mean": mean, "std": std, "origin": {**(origin or {}), "compiler": compiler}}
    # The outline has the real model's shapes, so wrong labels or anchors are refused before any long work.
    manifest = describe_model(write_model(assemble(order).model), labels, **described)

    calibration, session = pick_calibration(samples, manifest, count), OnnxSession(model)
    accuracy = checked_accuracy(session, calibration, manifest) if check_range else None
    kmodel = _COMPILERS[compiler](order, calibration.pictures)
    if faults := check_structure(kmodel):
        raise InputError(f"the {compiler} compiler made a model that the chip cannot run: {'; '.join(faults)}")
    manifest, summary = describe_model(kmodel, labels, **described), summarise(kmodel)
    report = {
        "compiler": compiler,
        "task": manifest.task,
        "input_range": input_range.ends,
        "kmodel_bytes": summary.file_bytes,
        "heap_bytes": summary.heap_bytes,
        "calibration": coverage(calibration, manifest) | {"fp32_accuracy": accuracy},
        **_checked_likeness(kmodel, session, calibration.pictures[:_CHECK_PICTURES], manifest),
        "notes": calibration.notes + _heap_notes(summary.heap_bytes),
    }
    known = [*known_images, *(sample.digest() for sample in calibration.samples)]
    return Compiled(write_bundle(folder, manifest, kmodel, model.SerializeToString(), known, force), report)


def _checked_range(input_range: InputRange, channels: int) -> InputRange:
    if any(len(values) not in (1, channels) or not np.isfinite(values).all() for values in input_range):
        raise InputError(f"mean and std each take one number, or one for each of the {channels} channels")
    if min(input_range.std) <= 0:
        raise InputError("std must be above zero")
    return input_range


def _checked_likeness(kmodel: bytes, session: OnnxSession, pictures: list[Bytes], manifest: Manifest) -> dict[str, Any]:
    """The finished file against onnxruntime on the file that was given."""
    simulator = Simulator(kmodel)
    expected = float_outputs(session, pictures, InputRange(manifest.input.mean, manifest.input.std))
    found = np.array(list(map_on_cores(lambda picture: simulator.run(picture)[0], pictures)))
    likeness_db = snr_db(expected, found)
    if not likeness_db >= _USELESS_BELOW_DB:
        cause = "its outputs are all zero" if not found.any() else f"its output SNR is {likeness_db} dB"
        raise InputError(f"the compiled model does not follow the float network ({cause}), so it was not saved")
    return {"snr_db": likeness_db}


def _heap_notes(heap_bytes: int) -> list[str]:
    if heap_bytes <= USUAL_HEAP_BYTES:
        return []
    return [f"the full MaixPy build may leave only {USUAL_HEAP_BYTES:,} bytes of heap; a minimum build leaves more"]
