"""All that the training engine needs to know about one kind of network."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from k210_host.base.errors import InputError
from k210_host.bundle.manifest import Label
from k210_host.bundle.store import Bundle
from k210_host.vision.preprocess import preprocess
from k210_tools.data.dataset import Sample
from k210_tools.networks.mobilenet import MEAN, STD
from k210_tools.teach.rows import TeacherRows
from k210_tools.train.pictures import normalised
from k210_tools.train.recipe import Recipe

BACKGROUND = Label("background", "背景")


@dataclass(frozen=True)
class TrainingData:
    """Negatives are among the samples: they have no class and no boxes."""

    labels: tuple[Label, ...]
    train: Sequence[Sample]
    dev: Sequence[Sample]
    teacher: TeacherRows | None = None
    held_out: Sequence[Sample] = ()
    """The board-acceptance photos, which a run only lists."""
    parent: Bundle | None = None
    """The bundle that the run starts from."""
    notes: Sequence[str] = ()
    is_model_labelled: bool = False
    """Whether a model drew even the dev photos' boxes."""


class Schedule(NamedTuple):
    epochs: int
    batch_size: int
    learning_rate: float
    """AdamW's peak, between a short warm-up and a cosine decay."""
    weight_decay: float = 0.05


class Batch(NamedTuple):
    pictures: np.ndarray
    """uint8 [N,H,W,C]"""
    targets: dict[str, Tensor]


class Task(ABC):
    """Subclasses build `network` in __init__, quickly and with random weights: a resumed run builds it again."""

    metric: ClassVar[str]
    """The key of `measure` that is plotted and listed."""
    losses: ClassVar[tuple[str, ...]]
    """The names that --loss takes, the default first."""
    default_size: ClassVar[tuple[int, int]] = (224, 224)
    for_board: ClassVar[bool] = True
    """Otherwise the run ends in an ONNX file, without a kmodel."""
    mean: ClassVar[float] = MEAN
    std: ClassVar[float] = STD

    network: nn.Module

    def __init__(self, recipe: Recipe, data: TrainingData) -> None:
        self.recipe = recipe
        self.data = data
        self.labels = data.labels
        self.size = recipe.size or self.default_size
        self.loss_name = recipe.loss or self.losses[0]
        if recipe.class_scores and recipe.network != "yolo2":
            raise InputError(f"--class-scores is for yolo2; {recipe.network} has only one kind of score")
        if self.loss_name not in self.losses:
            raise InputError(f"{recipe.network} has no loss {self.loss_name!r}; choose from {', '.join(self.losses)}")

    @property
    def model_size(self) -> tuple[int, int]:
        """What the network takes. `size` is the camera's window."""
        return self.size

    def as_input(self, sample: Sample) -> np.ndarray:
        """What the network is shown of a photo, as uint8 [C,H,W]."""
        return preprocess(sample.image, *self.size)

    @abstractmethod
    def default_schedule(self) -> Schedule:
        """--epochs, --batch-size and --learning-rate override it."""

    @abstractmethod
    def initialise(self) -> None:
        """Give `network` its starting weights. Called on the CPU, and not when a run resumes."""

    def epoch_order(self, rng: np.random.Generator) -> np.ndarray:
        """Indices into the training samples. Every epoch must have the same length."""
        return rng.permutation(len(self.data.train))

    @abstractmethod
    def batch(self, indices: np.ndarray, rng: np.random.Generator, progress: float) -> Batch:
        """Runs in worker threads. All chance must come from `rng`. `progress` goes from 0 to 1 over the run."""

    def compared(self, output: Any) -> Any:
        """What `loss` is given. Unlike the loss, this runs in the network's own precision."""
        return output

    @abstractmethod
    def loss(self, output: Any, targets: dict[str, Tensor]) -> dict[str, Tensor]:
        """Named, weighted terms, each a mean over the batch. Their sum is minimised."""

    @abstractmethod
    def measure(self, network: nn.Module) -> dict[str, float]:
        """Figures on the dev samples. `network` is in eval mode, and may be on a GPU: see `outputs`."""

    def outline(self) -> nn.Module:
        """A network with the layers of the finished one, to learn before training whether it fits the board."""
        return self.network

    def finished(self, network: nn.Module) -> nn.Module:
        """The trained network, with whatever is fitted after the last step. It is on the CPU."""
        return network

    def exported(self, network: nn.Module) -> nn.Module:
        """What goes into the ONNX file: one input, one output."""
        return network

    def onnx_metadata(self) -> dict[str, str]:
        return {}

    def bundle_settings(self) -> dict[str, Any]:
        """Keywords for `describe_model`, such as anchors, decoder, nms and background."""
        return {}

    def calibration(self, scratch: Path) -> Sequence[Sample]:
        """The photos that the compiler may take its ranges from. Any new files go into `scratch`."""
        return self.data.train

    def completed(self, draft: Bundle) -> Bundle:
        """Add to the compiled bundle, in its own folder, what is fitted on its integer network."""
        return draft

    def facts(self) -> dict[str, Any]:
        """Plain values for the experiment record, such as anchors or an audit. Shown before the first epoch."""
        return {}

    def findings(self) -> dict[str, Any]:
        """Plain values from `finished`, which go into the evaluation and the record."""
        return {}

    def inputs(self, pictures: np.ndarray, device: torch.device | str = "cpu") -> Tensor:
        return normalised(pictures, self.mean, self.std, torch.device(device))

    @torch.no_grad()
    def outputs(self, network: nn.Module, pictures: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """The exported network's output for each uint8 [C,H,W] picture."""
        device = next(network.parameters()).device
        exported = self.exported(network).eval()
        remaining = iter(pictures)
        while group := [picture.transpose(1, 2, 0) for picture in islice(remaining, 8)]:
            yield from exported(self.inputs(np.stack(group), device)).float().cpu().numpy()
