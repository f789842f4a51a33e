"""What to train and how, and which task trains each network. Nothing here imports torch."""

from typing import Literal

from msgspec import Struct

TASK_OF_NETWORK = {
    "classifier": "classifier:ClassifierTask",
    "anchor-free": "board_detectors:AnchorFreeTask",
    "yolo2": "board_detectors:Yolo2Task",
    **{f"yolo{version}{scale}": "pc_detectors:YoloTask" for version in (11, 12) for scale in "nsmlx"},
}
DEFAULT_NETWORK = {"classifier": "classifier", "detector": "yolo2"}


class Recipe(Struct, frozen=True, kw_only=True):
    """The options of `host train`. None stands for the task's own default. A run resumes only with the same recipe."""

    network: str
    weights: str | None = None
    width: float | None = None
    size: tuple[int, int] | None = None
    """Width and height in pixels."""
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    loss: str | None = None
    class_scores: Literal["softmax", "sigmoid"] | None = None
    overfit: int = 0
    """If not 0, train on this many photos without augmentation, and measure on the same ones."""
    seed: int = 0
    finder: bool = True
