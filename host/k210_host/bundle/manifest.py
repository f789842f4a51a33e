"""The contents of bundle.toml. docs/internals/bundle.md describes each key."""

from typing import Annotated, Literal

from msgspec import Meta, field

from k210_host.base.limits import MAX_CLASSES, MAX_INPUT_SIDE_PX, MAX_LABEL_CHARS
from k210_host.bundle.counting import Confirmation, Controller, Counting
from k210_host.bundle.detection import Detection
from k210_host.bundle.gate_pass import GatePass
from k210_host.bundle.tables import Count, Fraction, Table
from k210_host.bundle.wiring import CameraView, Pins

FORMAT_VERSION = 3
DEFAULT_ADDRESS = 0x400000

Task = Literal["classifier", "detector"]
Side = Annotated[int, Meta(ge=1, le=MAX_INPUT_SIDE_PX)]
LabelText = Annotated[str, Meta(min_length=1, max_length=MAX_LABEL_CHARS)]


class Label(Table, frozen=True, omit_defaults=True):
    en: LabelText
    zh: LabelText | None = None


class InputContract(Table, frozen=True):
    """The kmodel takes raw planar RGB bytes; model.onnx takes (pixel / 255 - mean) / std."""

    width: Side
    height: Side
    channels: Literal[1, 3] = 3
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    crop_ratio: Annotated[float, Meta(gt=0, le=1)] = 1.0


class OutputContract(Table, frozen=True):
    shape: tuple[Count, Count, Count]
    """Channels, rows, columns. A classifier's is (classes, 1, 1)."""
    values: Literal["logits", "probabilities"] = "logits"


class Finder(Table, frozen=True):
    """finder.kmodel takes the [input] and boxes its items. model.kmodel, the namer, then takes a crop of each."""

    crop_px: Side
    threshold: Annotated[float, Meta(gt=0, lt=1)] = 0.4


class Thresholds(Table, frozen=True):
    score: Fraction = 0.5
    margin: Fraction = 0.0
    tuned: bool = False


class Manifest(Table, frozen=True, kw_only=True):
    format: int = FORMAT_VERSION
    address: Annotated[int, Meta(ge=0)] = DEFAULT_ADDRESS
    background: str | None = None
    """The `en` of the class that means "nothing known is here"."""
    labels: Annotated[tuple[Label, ...], Meta(min_length=1, max_length=MAX_CLASSES)]
    input: InputContract
    output: OutputContract
    detection: Detection | None = None
    finder: Finder | None = None
    thresholds: Thresholds = Thresholds()
    confirmation: Confirmation = Confirmation()
    counting: Counting = Counting()
    controller: Controller | None = None
    pins: Pins = Pins()
    camera: CameraView = CameraView()
    task: Task
    origin: dict[str, str] = field(default_factory=dict)
    sha256: dict[str, str] = field(default_factory=dict)
    gate: GatePass | None = None

    def __post_init__(self) -> None:
        if self.counting.line is not None and not self.has_boxes:
            raise ValueError("counting.line needs a finder or a detector; this model does not say where an item is")

    @property
    def has_boxes(self) -> bool:
        return bool(self.finder or self.task == "detector")

    @property
    def model_size(self) -> tuple[int, int]:
        """The width and height that model.kmodel and model.onnx take."""
        return (self.finder.crop_px,) * 2 if self.finder else (self.input.width, self.input.height)

    @property
    def names(self) -> list[str]:
        return [label.en for label in self.labels]

    @property
    def outputs_read(self) -> list[int]:
        return self.detection.outputs if self.detection else [0]

    @property
    def background_id(self) -> int:
        """-1 without a background class, as the firmware's rule expects."""
        return -1 if self.background is None else self.names.index(self.background)
