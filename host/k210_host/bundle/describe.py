"""Works out a manifest from a kmodel and the little that the file does not say."""

import math
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from k210_host.base.errors import InputError
from k210_host.base.flash_map import check_model_range
from k210_host.base.label_names import means_background, name_key
from k210_host.base.text import printable
from k210_host.bundle.consistency import check_manifest
from k210_host.bundle.detection import Decoder, Head, Shape, describe_detector
from k210_host.bundle.manifest import DEFAULT_ADDRESS, InputContract, Label, Manifest, OutputContract, Thresholds
from k210_host.bundle.store import Bundle
from k210_host.kmodel.summary import Summary, summarise


def describe_model(
    kmodel: bytes,
    labels: Sequence[Label],
    *,
    anchors: Sequence[tuple[float, float]] | None = None,
    decoder: Decoder | None = None,
    threshold: float | None = None,
    nms: float | None = None,
    mean: Sequence[float] = (0.0,),
    std: Sequence[float] = (1.0,),
    crop_ratio: float = 1.0,
    address: int = DEFAULT_ADDRESS,
    background: str | None = None,
    output_shape: Shape | None = None,
    output_shapes: Sequence[Shape] | None = None,
    origin: Mapping[str, str] | None = None,
) -> Manifest:
    """`output_shape` says that the first output is enough. `output_shapes` overrides the shapes traced in the file."""
    summary = summarise(kmodel)
    channels, height, width = _picture_shape(summary)
    shapes = [output_shape] if output_shape else list(output_shapes or summary.output_shapes)
    if anchors or decoder:
        stacked = _needs_heads(shapes[0], summary)
        detection, shape = describe_detector(shapes, anchors or (), decoder, (width, height), len(labels), stacked)
        detection = detection if nms is None else replace(detection, nms=nms)
    elif len(shapes) > 1:
        raise InputError(
            f"the model has {len(shapes)} outputs. If it is a detector, give --anchors or --decoder; "
            "if the first output is enough, give `host bundle` its shape with --output-shape"
        )
    else:
        detection, shape = None, shapes[0]
    is_scored = detection is None and (summary.ends_in_softmax or summary.ends_in_sigmoid)
    manifest = Manifest(
        task="detector" if detection else "classifier",
        labels=tuple(labels),
        background=_background(labels, background),
        address=address,
        input=InputContract(width, height, 1 if channels == 1 else 3, tuple(mean), tuple(std), crop_ratio),
        output=OutputContract(shape, "probabilities" if is_scored else "logits"),
        detection=detection,
        thresholds=Thresholds() if threshold is None else Thresholds(threshold),
        origin={key: printable(text) for key, text in (origin or {}).items()},
    )
    check_manifest(manifest)
    check_fit(manifest, summary)
    return manifest


def board_summary(bundle: Bundle) -> Summary:
    """Of all that the board loads, checked against the manifest. A finder and its namer count as one model."""
    manifest, summary = bundle.manifest, summarise(bundle.kmodel_path.read_bytes())
    check_fit(manifest, summary)
    if not bundle.finder_path:
        return summary
    finder, window = summarise(bundle.finder_path.read_bytes()), (3, manifest.input.height, manifest.input.width)
    if finder.input_shape != window:
        raise InputError(f"{bundle.finder_path} takes {finder.input_shape}, which is not the bundle's [input]")
    check_model_range(manifest.address, len(bundle.flash_bytes()))
    file_bytes, heap_bytes = summary.file_bytes + finder.file_bytes, summary.heap_bytes + finder.heap_bytes
    return replace(summary, input_shape=window, file_bytes=file_bytes, heap_bytes=heap_bytes)


def check_fit(manifest: Manifest, summary: Summary) -> None:
    """Refuse a manifest that says something else of the kmodel than the file does."""
    output = manifest.output
    channels, height, width = _picture_shape(summary)
    if (manifest.input.channels, *manifest.model_size) != (channels, width, height):
        raise InputError(f"the model takes {width}x{height}x{channels} pixels, which is not the bundle's [input]")
    if not summary.float_output:
        raise InputError("the model ends in raw bytes, with no scale to read them by; compile it with a float output")
    if manifest.detection and summary.has_sigmoid_map:
        raise InputError(
            "the model's map already ends in a sigmoid, and decoding its boxes would apply a second one; "
            "compile the source model with `host compile`, which cuts a detector at its raw maps"
        )
    if heads := manifest.detection.heads if manifest.detection else ():
        _check_heads(heads, summary)
    elif math.prod(output.shape) != summary.output_sizes[0] or (manifest.detection and _is_misread(manifest, summary)):
        raise InputError(f"the model's output is {summary.output_shape}, not {output.shape}")
    # Read as a logit, a lone probability would never score under 0.5.
    is_scored = summary.ends_in_softmax or (summary.ends_in_sigmoid and summary.output_sizes[0] == 1)
    if is_scored and output.values == "logits" and not manifest.detection:
        ending = "softmax" if summary.ends_in_softmax else "a sigmoid"
        raise InputError(f'the model ends in {ending}, so [output] values must be "probabilities"')
    check_model_range(manifest.address, summary.file_bytes)


def _picture_shape(summary: Summary) -> Shape:
    if not summary.takes_image or summary.input_shape is None or summary.input_shape[0] not in (1, 3):
        raise InputError("the model does not take a picture: its first layer is not a convolution of 1 or 3 channels")
    return summary.input_shape


def _needs_heads(shape: Shape, summary: Summary) -> bool:
    """run_yolo2 takes a V3 model's grid from its last convolution. With a listed head, the firmware avoids it."""
    return summary.version == 3 and shape != summary.run_yolo2_shape and shape[1:] != (1, 1)


def _is_misread(manifest: Manifest, summary: Summary) -> bool:
    assert manifest.detection
    if manifest.detection.decoder == "softmax":
        return _needs_heads(manifest.output.shape, summary)
    return summary.version == 3 and manifest.output.shape != summary.output_shape


def _check_heads(heads: Sequence[Head], summary: Summary) -> None:
    sizes = dict(enumerate(summary.output_sizes))
    for head in heads:
        for index, channels in zip(head.outputs, head.channels, strict=True):
            if sizes.get(index) != channels * math.prod(head.grid):
                actual = f"has {sizes[index]:,} values" if index in sizes else "does not exist"
                raise InputError(f"a head reads output {index} as {(channels, *head.grid)}, but that output {actual}")


def _background(labels: Sequence[Label], named: str | None) -> str | None:
    names = [label.en for label in labels]
    found = [name for name in names if (name_key(name) == name_key(named) if named else means_background(name))]
    if len(found) > 1:
        raise InputError(f"{' and '.join(found)} could each be the background class; name one with --background")
    return found[0] if found else named
