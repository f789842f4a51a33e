"""Opening a bundle, or a bare kmodel, ONNX or TFLite file as a Model."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec.structs import replace
from PIL import Image

from k210_host.base.arrays import Floats
from k210_host.base.errors import InputError
from k210_host.base.files import read_bytes
from k210_host.base.limits import MAX_INPUT_SIDE_PX, MAX_KMODEL_BYTES
from k210_host.bundle.consistency import check_manifest
from k210_host.bundle.describe import describe_model
from k210_host.bundle.detection import BOX_VALUES, Decoder, Detection, Shape, describe_detector, with_anchors
from k210_host.bundle.labels import numbered_labels
from k210_host.bundle.manifest import InputContract, Label, Manifest, OutputContract, Thresholds
from k210_host.bundle.settings import camera_window
from k210_host.bundle.store import MANIFEST_NAME, Bundle, load_bundle
from k210_host.inference.items import with_finder
from k210_host.inference.model import BoardModel, Model, Network, Precision, YoloExport
from k210_host.kmodel.layout import shape_text
from k210_host.kmodel.simulator import Simulator
from k210_host.kmodel.summary import summarise
from k210_host.readers.source_files import is_source_model
from k210_host.vision.dfl import SIDES
from k210_host.vision.preprocess import Pixels, normalise, preprocess

if TYPE_CHECKING:
    from k210_host.readers.onnx_network import OnnxNetwork

YOLO_THRESHOLD, YOLO_NMS, YOLO_SIZE, YOLO_STRIDE = 0.25, 0.7, 640, 32
USUAL_SIZE = 224


@dataclass(frozen=True)
class Given:
    """What the user says of a model. It fills in what a bare file lacks, and overrides what a bundle says."""

    labels: Sequence[Label] | None = None
    anchors: Sequence[tuple[float, float]] | None = None
    decoder: Decoder | None = None
    threshold: float | None = None
    nms: float | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None


def load_model(path: Path, given: Given | None = None, precisions: Sequence[Precision] = ("fp32", "int8")) -> Model:
    """`precisions` chooses among a bundle's two networks."""
    given = given or Given()
    if is_source_model(path):
        return _onnx_model(path, given)
    if path.is_dir() or path.name == MANIFEST_NAME:
        bundle = load_bundle(path)
        return bundle_model(bundle._replace(manifest=_checked(_overridden(bundle.manifest, given), path)), precisions)
    return _kmodel_model(path, given)


def load_raw(path: Path, given: Given) -> Callable[[Image.Image], list[Floats]] | None:
    """For a bare file with several outputs and nothing to say what they mean: from a photo to those outputs."""
    if path.is_dir() or path.name == MANIFEST_NAME or given.labels or given.anchors or given.decoder:
        return None
    if is_source_model(path):
        onnx = _open_onnx(path)
        height, width = _input_size(onnx)
        channels, scaling = onnx.channels, (given.mean or onnx.mean, given.std or onnx.std)
        first, *others = onnx.run_all(np.zeros((channels, height, width), np.float32))
        if not others or first.ndim == 1 or _labels_in(onnx):
            return None

        def run(pixels: Pixels) -> list[Floats]:
            return onnx.run_all(normalise(pixels, *scaling))
    else:
        simulator, summary = Simulator(path), summarise(read_bytes(path, MAX_KMODEL_BYTES))
        if simulator.output_count == 1 or not summary.takes_image or not summary.input_shape:
            return None
        channels, height, width = summary.input_shape

        def run(pixels: Pixels) -> list[Floats]:
            return list(map(np.reshape, simulator.run(pixels), summary.output_shapes))

    return lambda photo: run(preprocess(photo, width, height, fit="stretch", channels=channels))


def as_on_board(model: Model) -> Model:
    """A bare file, or a bundle too large for the camera, has no board to follow and stays as it is."""
    try:
        camera_window(*model.size)
    except InputError:
        return model
    return BoardModel(model.manifest, model.networks, model.bundle) if model.bundle else model


def bundle_model(bundle: Bundle, precisions: Sequence[Precision] = ("fp32", "int8")) -> Model:
    manifest = bundle.manifest
    networks: dict[Precision, Network] = {}
    if "fp32" in precisions and bundle.onnx_path:
        networks["fp32"] = float_network(_open_onnx(bundle.onnx_path), manifest)
    if "int8" in precisions:
        networks["int8"] = integer_network(Simulator(bundle.kmodel_path), manifest)
    if not networks:
        raise InputError(f"{bundle.folder} has no ONNX model; add one with `host bundle --onnx`")
    return Model(manifest, {name: with_finder(network, bundle) for name, network in networks.items()}, bundle)


def integer_network(simulator: Simulator, manifest: Manifest) -> Network:
    read = manifest.outputs_read

    def run(pixels: Pixels) -> Floats:
        outputs = simulator.run(pixels)
        return _joined([outputs[index] for index in read])

    if max(read) >= simulator.output_count:
        raise InputError(f"a head of the bundle reads output {max(read)}, which its kmodel does not have")
    return Network(run, manifest.output.values == "probabilities")


def float_network(onnx: "OnnxNetwork", manifest: Manifest) -> Network:
    contract, heads = manifest.input, (manifest.detection or Detection()).all_heads(manifest.output.shape)
    shapes = {index: (n, *head.grid) for head in heads for index, n in zip(head.outputs, head.channels, strict=True)}

    def run(pixels: Pixels) -> Floats:
        outputs = onnx.run_all(normalise(pixels, contract.mean, contract.std))
        return _joined([_channels_first(outputs[index], shape) for index, shape in shapes.items()])

    grey = np.full((contract.channels, *manifest.model_size[::-1]), 128, np.uint8)
    probes = onnx.run_all(normalise(grey, contract.mean, contract.std))
    for index, shape in shapes.items():
        if (size := probes[index].size if index < len(probes) else 0) != math.prod(shape):
            raise InputError(f"{onnx.path} gives {size} values in output {index}, not the bundle's {shape_text(shape)}")
    # The ONNX may end in softmax where its kmodel does not, or the other way round.
    sums_to_one = probes[0].size > 1 and probes[0].min() >= 0 and abs(probes[0].sum() - 1) < 1e-3
    return Network(run, bool(sums_to_one) or onnx.ends_in_softmax or onnx.ends_in_sigmoid)


def _channels_first(output: Floats, shape: Shape) -> Floats:
    return output.transpose(2, 0, 1) if output.shape == (*shape[1:], shape[0]) != shape else output


def _joined(outputs: list[Floats]) -> Floats:
    return outputs[0] if len(outputs) == 1 else np.concatenate([output.ravel() for output in outputs])


def _open_onnx(path: Path) -> "OnnxNetwork":
    from k210_host.readers.onnx_network import OnnxNetwork

    return OnnxNetwork(path)


def _kmodel_model(path: Path, given: Given) -> Model:
    simulator, data = Simulator(path), read_bytes(path, MAX_KMODEL_BYTES)
    try:
        labels = given.labels or _numbered(summarise(data).output_shapes, given)
        manifest = describe_model(data, labels, anchors=given.anchors, decoder=given.decoder)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return Model(_checked(_overridden(manifest, given), path), {"int8": integer_network(simulator, manifest)})


def _onnx_model(path: Path, given: Given) -> Model:
    onnx = _open_onnx(path)
    height, width = _input_size(onnx)
    contract = InputContract(width, height, 1 if onnx.channels == 1 else 3, onnx.mean, onnx.std)
    stated = [output.shape for output in onnx.run_all(np.zeros((contract.channels, height, width), np.float32))]
    labels = given.labels or _labels_in(onnx)
    if len(stated[0]) == 2 and min(stated[0]) > 1:
        return _yolo_export(onnx, contract, stated[0], labels, given)
    if not 1 <= len(stated[0]) <= 3 or not min(stated[0]):
        raise InputError(f"{path} gives {list(stated[0])}, which is neither class scores nor a map of boxes")
    shapes = [_as_map(shape) for shape in stated]
    detection, shape, labels = None, shapes[0], labels or _numbered(shapes, given)
    if given.anchors or given.decoder:
        maps = shapes if all(shape[1:] != (1, 1) for shape in shapes) else shapes[:1]
        detection, shape = describe_detector(maps, given.anchors or (), given.decoder, (width, height), len(labels))
    manifest = Manifest(
        task="detector" if detection else "classifier",
        labels=tuple(labels),
        input=contract,
        output=OutputContract(shape),
        detection=detection,
    )
    manifest = _checked(_overridden(manifest, given), path)
    return Model(manifest, {"fp32": float_network(onnx, manifest)})


def _as_map(shape: tuple[int, ...]) -> Shape:
    return (
        (shape[0], shape[1], shape[2])
        if len(shape) == 3 and math.prod(shape) > max(shape)
        else (math.prod(shape), 1, 1)
    )


def _yolo_export(
    onnx: "OnnxNetwork", contract: InputContract, shape: tuple[int, ...], labels: Sequence[Label] | None, given: Given
) -> YoloExport:
    task = onnx.metadata("task") or "detect"
    if task not in ("detect", "segment", "pose"):
        raise InputError(f"{onnx.path} is a model for the {task} task; only upright boxes are read")
    # With NMS in the graph, each row is a box: four corners, a score and a class.
    has_nms = shape[1] == SIDES + 2 < shape[0]
    if has_nms and not labels:
        raise InputError(f"{onnx.path} has no class names in its metadata; give them with --labels")
    classes = shape[0] - SIDES if task == "detect" and not has_nms else len(_labels_in(onnx) or labels or ())
    if classes < 1 or (shape[0] > shape[1] and not has_nms and not labels) or (labels and len(labels) != classes):
        raise InputError(
            f"{onnx.path} gives {list(shape)}, but a YOLOv8, 11 or 12 export gives [4 + classes, cells]"
            + (f", and there are {len(labels)} labels" if labels else "")
            + "; for another kind of detector, run `host compile` on it and use the bundle"
        )
    manifest = Manifest(
        task="detector",
        labels=tuple(labels or numbered_labels(classes)),
        input=contract,
        output=OutputContract((shape[0], shape[1], 1)),
        detection=Detection("dfl", nms=YOLO_NMS),
        thresholds=Thresholds(YOLO_THRESHOLD),
    )
    manifest = _overridden(manifest, given)
    network = Network(lambda pixels: onnx.run(normalise(pixels, manifest.input.mean, manifest.input.std)))
    stride = None if onnx.height and onnx.width else _whole(onnx.metadata("stride")) or YOLO_STRIDE
    return YoloExport(manifest, {"fp32": network}, stride=stride, has_nms=has_nms)


def _input_size(onnx: "OnnxNetwork") -> tuple[int, int]:
    """Height and width. Where the graph leaves them free, those that it was exported with."""
    if max(onnx.height, onnx.width) > MAX_INPUT_SIDE_PX:
        raise InputError(
            f"{onnx.path} takes {onnx.width}x{onnx.height}, over the limit of {MAX_INPUT_SIDE_PX:,} a side"
        )
    stated = onnx.metadata("imgsz")
    height, width = map(_whole, stated if isinstance(stated, list | tuple) and len(stated) == 2 else [stated] * 2)
    usual = YOLO_SIZE if onnx.metadata("task") == "detect" else USUAL_SIZE
    return onnx.height or height or usual, onnx.width or width or usual


def _whole(value: Any) -> int | None:
    return value if isinstance(value, int) and 0 < value <= MAX_INPUT_SIDE_PX else None


def _labels_in(onnx: "OnnxNetwork") -> tuple[Label, ...] | None:
    names = onnx.metadata("names")
    if isinstance(names, dict):
        names = [names.get(class_id, names.get(str(class_id))) for class_id in range(len(names))]
    if names is not None and (not isinstance(names, list) or None in names):
        raise InputError(f"{onnx.path}: its `names` metadata does not name each class from 0 up; use --labels")
    return tuple(Label(str(name)) for name in names) if names else None


def _numbered(shapes: Sequence[Shape], given: Given) -> tuple[Label, ...]:
    if given.decoder == "dfl":
        raise InputError("the dfl decoder needs --labels, to tell the classes from the box values")
    if not (given.anchors or given.decoder):
        return numbered_labels(shapes[0][0])
    boxes_a_cell = len(given.anchors or {shape[1:] for shape in shapes})
    return numbered_labels(max(1, sum(shape[0] for shape in shapes) // boxes_a_cell - BOX_VALUES))


def _overridden(manifest: Manifest, given: Given) -> Manifest:
    def changed(table: Any, **values: Any) -> Any:
        return table and replace(table, **{key: value for key, value in values.items() if value is not None})

    if manifest.detection is None and (given.anchors or given.decoder or given.nms is not None):
        raise InputError("--anchors, --decoder and --nms are for detectors, and this model is a classifier")
    anchors, heads = given.anchors and tuple(given.anchors), None
    if anchors and manifest.detection and manifest.detection.heads:
        size = manifest.input.width, manifest.input.height
        heads, anchors = with_anchors(manifest.detection.heads, tuple(anchors), size), None
    overridden: Manifest = changed(
        manifest,
        labels=given.labels and tuple(given.labels),
        input=changed(manifest.input, mean=given.mean, std=given.std),
        detection=changed(manifest.detection, decoder=given.decoder, anchors_cells=anchors, heads=heads, nms=given.nms),
        thresholds=changed(
            manifest.thresholds, score=given.threshold, tuned=None if given.threshold is None else False
        ),
    )
    return overridden


def _checked(manifest: Manifest, path: Path) -> Manifest:
    try:
        check_manifest(manifest)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return manifest
