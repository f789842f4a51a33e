"""Works out a manifest from a kmodel and the little that the file does not say."""

import math
from collections.abc import Mapping, Sequence

from k210_host.base.errors import InputError
from k210_host.base.flash_map import check_model_range
from k210_host.base.label_names import means_background, name_key
from k210_host.base.text import printable
from k210_host.bundle.consistency import check_manifest
from k210_host.bundle.detection import BOX_VALUES, Decoder, Detection
from k210_host.bundle.manifest import DEFAULT_ADDRESS, InputContract, Label, Manifest, OutputContract, Thresholds
from k210_host.kmodel.summary import Summary, summarise

Shape = tuple[int, int, int]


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
    origin: Mapping[str, str] | None = None,
) -> Manifest:
    summary = summarise(kmodel)
    channels, height, width = _picture_shape(summary)
    if len(summary.output_sizes) > 1 and not output_shape:
        raise InputError(
            f"the model has {len(summary.output_sizes)} outputs and the firmware reads only the first; "
            "if that one is enough, give its shape with --output-shape"
        )
    detection = None
    if anchors or decoder:
        anchors_cells = tuple((float(anchor_w), float(anchor_h)) for anchor_w, anchor_h in anchors or ())
        detection = Detection(decoder or "softmax", anchors_cells, Detection().nms if nms is None else nms)
    shape = output_shape or summary.output_shape or _v4_shape(summary, len(labels), detection)
    manifest = Manifest(
        task="detector" if detection else "classifier",
        labels=tuple(labels),
        background=_background(labels, background),
        address=address,
        input=InputContract(width, height, 1 if channels == 1 else 3, tuple(mean), tuple(std), crop_ratio),
        output=OutputContract(shape, "probabilities" if summary.ends_in_softmax else "logits"),
        detection=detection,
        thresholds=Thresholds() if threshold is None else Thresholds(threshold),
        origin={key: printable(text) for key, text in (origin or {}).items()},
    )
    check_manifest(manifest)
    check_fit(manifest, summary)
    return manifest


def check_fit(manifest: Manifest, summary: Summary) -> None:
    """Refuse a manifest that says something else of the kmodel than the file does."""
    contract, output = manifest.input, manifest.output
    channels, height, width = _picture_shape(summary)
    if (contract.channels, contract.height, contract.width) != (channels, height, width):
        raise InputError(f"the model takes {width}x{height}x{channels} pixels, which is not the bundle's [input]")
    if not summary.float_output:
        raise InputError("the model ends in raw bytes, with no scale to read them by; compile it with a float output")
    if summary.output_shape not in (None, output.shape) or math.prod(output.shape) != summary.output_sizes[0]:
        actual = summary.output_shape or f"{summary.output_sizes[0]} values"
        raise InputError(f"the model's output is {actual}, not {output.shape}")
    if summary.ends_in_softmax and output.values == "logits":
        raise InputError('the model ends in softmax, so [output] values must be "probabilities"')
    check_model_range(manifest.address, summary.file_bytes)


def _picture_shape(summary: Summary) -> Shape:
    if not summary.takes_image or summary.input_shape is None or summary.input_shape[0] not in (1, 3):
        raise InputError("the model does not take a picture: its first layer is not a convolution of 1 or 3 channels")
    return summary.input_shape


def _v4_shape(summary: Summary, classes: int, detection: Detection | None) -> Shape:
    """A V4 file gives its output's size alone. A YOLOv2 grid has about the input's proportions."""
    values = summary.output_sizes[0]
    if detection is None:
        return values, 1, 1
    _, height, width = _picture_shape(summary)
    channels = len(detection.anchors_cells) * (BOX_VALUES + classes)
    for stride in (32, 16, 8):
        for rounded in (math.floor, math.ceil):
            shape = channels, rounded(height / stride), rounded(width / stride)
            if math.prod(shape) == values:
                return shape
    raise InputError(
        f"this V4 model gives {values} values, which fit no grid of {len(detection.anchors_cells)} anchors and "
        f"{classes} labels; check both, or give --output-shape"
    )


def _background(labels: Sequence[Label], named: str | None) -> str | None:
    names = [label.en for label in labels]
    found = [name for name in names if (name_key(name) == name_key(named) if named else means_background(name))]
    if len(found) > 1:
        raise InputError(f"{' and '.join(found)} could each be the background class; name one with --background")
    return found[0] if found else named
