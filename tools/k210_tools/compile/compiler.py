"""From an ONNX or TFLite file and photos to a bundle, or to a bare kmodel, with either compiler."""

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import onnx

from k210_host.base.cores import map_on_cores
from k210_host.base.errors import InputError
from k210_host.base.files import refuse_overwrite, write_atomically
from k210_host.bundle.describe import describe_model
from k210_host.bundle.manifest import Label
from k210_host.bundle.seen import COMPILE_REPORT_FORMAT, COMPILE_REPORT_NAME, inherited_entries, photo_entries
from k210_host.bundle.store import KMODEL_NAME, MANIFEST_NAME, Bundle, refuse_existing_bundle, write_bundle
from k210_host.inference.model import model_input
from k210_host.kmodel.checker import check_structure
from k210_host.kmodel.layout import Bytes
from k210_host.kmodel.memory import fit_text, fitting_builds
from k210_host.kmodel.simulator import Simulator
from k210_host.kmodel.summary import summarise
from k210_host.kmodel.v3.container import write_model
from k210_host.readers.onnx_file import OnnxSession, load_onnx, picture_shape, stated_normalisation
from k210_host.vision.preprocess import Fit, InputRange, normalise, preprocess
from k210_tools.compile.calibration import DEFAULT_COUNT, Calibration, coverage, pick_calibration
from k210_tools.compile.check.input_range import checked_accuracy, refuse_scaling_twice, taking_rgb
from k210_tools.compile.check.layer_errors import snr_db
from k210_tools.compile.check.network import Network, read_network, with_scale_groups
from k210_tools.compile.lay_out.assembly import assemble
from k210_tools.compile.nncase.route import compile_with_nncase
from k210_tools.compile.ops import Op
from k210_tools.compile.precheck.tails import Tail
from k210_tools.compile.quantise.quantiser import most_pictures, quantise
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
    read_network(onnx.load_from_string(model) if isinstance(model, bytes) else model, (0.0,), (1.0,))


def compile_bundle(
    source: Path | bytes,
    samples: Sequence[Sample],
    folder: Path,
    labels: Sequence[Label],
    *,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    compiler: Compiler = "k210-host",
    count: int = DEFAULT_COUNT,
    bgr: bool = False,
    check_range: bool = True,
    check_likeness: bool = True,
    known_images: Iterable[str] = (),
    origin: Mapping[str, str] | None = None,
    force: bool = False,
    **described: Any,
) -> Compiled:
    """`count` of `samples`, whose class ids follow `labels`, calibrate it. `described` goes to describe_model.

    Without `check_likeness` even a model that does not follow its float network is saved, for the caller to measure.
    """
    refuse_existing_bundle(folder, force)
    model = load_onnx(source) if isinstance(source, Path) else onnx.load_from_string(source)
    model = taking_rgb(model) if bgr else model
    described["decoder"] = described.get("decoder") or Tail(model).likely_decoder(bool(described.get("anchors")))
    is_detector = bool(described["decoder"] or described.get("anchors"))
    network, input_range = _prepared(model, mean, std, compiler, is_detector)
    described |= {**input_range._asdict(), "origin": {**(origin or {}), "compiler": compiler}}
    if is_detector:
        described["output_shapes"] = list(map(_as_map, network.output_shapes))
    else:
        _refuse_unless_classifier(network)
    # The outline has the real model's shapes, so wrong labels or anchors are refused before any long work.
    manifest = describe_model(write_model(assemble(network.order).model), labels, **described)

    calibration = _calibration(samples, partial(model_input, manifest=manifest), count, network)
    accuracy = checked_accuracy(OnnxSession(network.model), calibration, manifest) if check_range else None
    kmodel, report = _compiled(network, input_range, calibration, compiler, check_likeness)
    report |= {"task": manifest.task, "calibration": coverage(calibration, len(labels)) | {"fp32_accuracy": accuracy}}
    seen = [
        *known_images,
        *photo_entries(sample.image for sample in calibration.samples),
        *inherited_entries(source if isinstance(source, Path) else None),
    ]
    manifest = describe_model(kmodel, labels, **described)
    return Compiled(write_bundle(folder, manifest, kmodel, network.model.SerializeToString(), seen, force), report)


def compile_kmodel(
    source: Path,
    samples: Sequence[Sample],
    folder: Path,
    *,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    compiler: Compiler = "k210-host",
    count: int = DEFAULT_COUNT,
    crop_ratio: float = 1.0,
    bgr: bool = False,
    raw_maps: bool = False,
    force: bool = False,
) -> dict[str, Any]:
    """For a network that is no recogniser: writes the kmodel and the report, and returns the report."""
    if folder.is_file() or (folder / MANIFEST_NAME).exists():
        raise InputError(f"{folder} is a file or holds a bundle; choose another folder, or give --labels for a bundle")
    for name in (KMODEL_NAME, COMPILE_REPORT_NAME):
        refuse_overwrite(folder / name, force)
    model = taking_rgb(load_onnx(source)) if bgr else load_onnx(source)
    network, input_range = _prepared(model, mean, std, compiler, raw_maps)
    channels, height, width = network.order[0].shape
    fit: Fit = "crop" if all(math.prod(shape) == max(shape) for shape in network.output_shapes) else "stretch"
    as_input = partial(preprocess, width=width, height=height, fit=fit, crop_ratio=crop_ratio, channels=channels)
    calibration = _calibration(samples, as_input, count, network)
    kmodel, report = _compiled(network, input_range, calibration, compiler)
    report |= {"task": None, "calibration": coverage(calibration, 0) | {"fp32_accuracy": None}}
    seen = inherited_entries(source).union(photo_entries(sample.image for sample in calibration.samples))
    stored = {"format": COMPILE_REPORT_FORMAT, **report, "known_images": sorted(seen)}
    write_atomically(folder / COMPILE_REPORT_NAME, json.dumps(stored, indent=2).encode())
    write_atomically(folder / KMODEL_NAME, kmodel)
    return report


def _prepared(
    model: onnx.ModelProto, mean: Sequence[float] | None, std: Sequence[float] | None, compiler: Compiler, raw: bool
) -> tuple[Network, InputRange]:
    stated, channels = stated_normalisation(model), picture_shape(model)[0]
    given = InputRange(*stated) if mean is None and std is None else InputRange(tuple(mean or [0]), tuple(std or [1]))
    if any(len(values) not in (1, channels) or not np.isfinite(values).all() for values in given):
        raise InputError(f"mean and std each take one number, or one for each of the {channels} channels")
    if min(given.std) <= 0:
        raise InputError("std must be above zero")
    network = read_network(model, *given, raw_maps=raw, for_nncase=compiler == "nncase")
    refuse_scaling_twice(network.order[0], given)
    return network, given


def _as_map(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape[1:] if len(shape) == 4 else (math.prod(shape), 1, 1)


def _refuse_unless_classifier(network: Network) -> None:
    shapes, ways = (
        network.output_shapes,
        "For a detector give --anchors or --decoder, and for a bare kmodel no --labels",
    )
    if len(shapes) > 1 or math.prod(shapes[0]) > max(shapes[0]):
        given = " and ".join(str(list(shape)) for shape in shapes)
        raise InputError(f"the network gives {given}, which is not one score for each class. {ways}")
    if network.cut and not network.cut.keeps_the_winner:
        raise InputError(
            f"the board cannot run the network's end ({', '.join(network.cut.removed)}), and without it another class "
            f"may win; export the network up to its class scores. {ways}"
        )


def _calibration(
    samples: Sequence[Sample], as_input: Callable[[Path], Bytes], count: int, network: Network
) -> Calibration:
    most = most_pictures(network.order)
    calibration = pick_calibration(samples, as_input, min(count, most))
    if most < min(count, len(samples)):
        calibration.notes.append(f"the network's maps are large, so {most} photos calibrate it, to stay within memory")
    return calibration


def _compiled(
    network: Network, input_range: InputRange, calibration: Calibration, compiler: Compiler, strict: bool = True
) -> tuple[bytes, dict[str, Any]]:
    order = with_scale_groups(network, input_range, calibration.pictures) if compiler == "k210-host" else network.order
    kmodel = _COMPILERS[compiler](order, calibration.pictures)
    if faults := check_structure(kmodel):
        raise InputError(f"the {compiler} compiler made a model that the chip cannot run: {'; '.join(faults)}")
    summary = summarise(kmodel)
    return kmodel, {
        "compiler": compiler,
        "input_range": input_range.ends,
        **input_range._asdict(),
        "kmodel_bytes": summary.file_bytes,
        "heap_bytes": summary.heap_bytes,
        "builds": [build.name for build in fitting_builds(summary)],
        "fit": fit_text(summary),
        "cut_after": network.cut.last_nodes if network.cut else [],
        **_checked_likeness(kmodel, network, calibration.pictures[:_CHECK_PICTURES], input_range, strict),
        "notes": calibration.notes + network.notes,
    }


def _checked_likeness(
    kmodel: bytes, network: Network, pictures: list[Bytes], given: InputRange, strict: bool
) -> dict[str, Any]:
    """The finished file against onnxruntime on the file that was given."""
    session = OnnxSession(network.model)
    found, expected = (
        [np.concatenate(output, axis=None) for output in zip(*map_on_cores(run, pictures), strict=True)]
        for run in (Simulator(kmodel).run, lambda picture: session.run(normalise(picture, *given)))
    )
    likeness_db = snr_db(np.concatenate(expected), np.concatenate(found))
    if strict and not likeness_db >= _USELESS_BELOW_DB:
        cause = f"its output SNR is {likeness_db} dB" if any(map(np.any, found)) else "its outputs are all zero"
        raise InputError(f"the compiled model does not follow the float network ({cause}), so it was not saved")
    outputs = zip(network.output_shapes, expected, found, strict=True)
    return {"snr_db": likeness_db, "outputs": [{"shape": shape, "snr_db": snr_db(*pair)} for shape, *pair in outputs]}
