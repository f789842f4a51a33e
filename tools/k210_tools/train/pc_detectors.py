"""YOLO11 and YOLO12, which end in an ONNX file laid out as Ultralytics exports them."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from k210_host.base.errors import InputError
from k210_host.inference.loading import YOLO_NMS
from k210_host.vision.boxes import Detections
from k210_host.vision.dfl import detect_in_prediction
from k210_host.vision.letterbox import Letterbox
from k210_tools.data.dataset import some_of
from k210_tools.detect.dfl import anchor_free_loss, expected_boxes, list_cells
from k210_tools.detect.iou import centres_and_sizes
from k210_tools.detect.targets import Targets
from k210_tools.evaluate.running import SCORE_FLOOR
from k210_tools.networks.mobilenet_weights import RANDOM
from k210_tools.networks.state import read_state
from k210_tools.networks.yolo import STRIDES_PX, Yolo
from k210_tools.train.detector import DetectorTask
from k210_tools.train.recipe import Recipe
from k210_tools.train.task import TrainingData


class Decoded(nn.Module):
    """[batch, 4 + classes, cells]: cx, cy, w and h in pixels, then each class's score."""

    def __init__(self, network: nn.Module, classes: int, height_px: int) -> None:
        super().__init__()
        self.network, self.classes, self.height_px = network, classes, height_px

    def forward(self, x: Tensor) -> Tensor:
        cells = list_cells(self.network(x), self.classes, self.height_px)
        boxes_px = expected_boxes(cells.side_logits, cells.centres) * cells.strides_px
        return torch.cat([*centres_and_sizes(boxes_px), cells.class_logits.sigmoid()], dim=2).transpose(1, 2)


class YoloTask(DetectorTask):
    losses = ("task-aligned",)
    default_size = (640, 640)
    for_board = False
    mean, std = 0.0, 1.0
    least_steps = 3200
    learning_rate = 2e-3

    def __init__(self, recipe: Recipe, data: TrainingData) -> None:
        super().__init__(recipe, data)
        if recipe.width is not None:
            raise InputError(f"--width is for MobileNet; the last letter of {recipe.network} sets its width")
        self.weights = recipe.weights or RANDOM
        self.network = Yolo(recipe.network, len(self.labels))

    def initialise(self) -> None:
        if self.weights != RANDOM:
            load_published(self.network, Path(self.weights))

    def fitted(self, photo: Image.Image) -> tuple[np.ndarray, np.ndarray]:
        letterbox = Letterbox.fit(photo.size, self.size)
        corner_px = np.array(letterbox.pad_ltrb[:2])
        return letterbox.apply(photo), np.array([corner_px, corner_px + letterbox.resized]) / self.size

    def detect(self, output: np.ndarray) -> Detections:
        return detect_in_prediction(output, SCORE_FLOOR, YOLO_NMS)

    def loss(self, output: list[Tensor], targets: dict[str, Tensor]) -> dict[str, Tensor]:
        return anchor_free_loss(output, Targets(**targets), len(self.labels), self.size)

    def exported(self, network: nn.Module) -> nn.Module:
        return Decoded(network, len(self.labels), self.size[1])

    def onnx_metadata(self) -> dict[str, str]:
        return {
            "description": f"{self.recipe.network} trained with k210-host",
            "task": "detect",
            "stride": str(max(STRIDES_PX)),
            "batch": "1",
            "channels": "3",
            "imgsz": str(list(self.size[::-1])),
            "names": str({class_id: label.en for class_id, label in enumerate(self.labels)}),
        }

    def facts(self) -> dict[str, Any]:
        return {"weights": self.weights}


def load_published(network: nn.Module, path: Path) -> None:
    """Load a state dict with the published names. Class branches made for another number of classes start afresh."""
    given, own = read_state(path), network.state_dict()
    if "model.0.conv.weight" not in given:
        given = {name.removeprefix("model."): value for name, value in given.items()}
    class_branch = next(name for name in reversed(own) if ".cv3." in name).split("cv3.")[0] + "cv3."
    misfits = {name for name in own if name not in given or given[name].shape != own[name].shape}
    misfits = {name for name in misfits if not name.endswith("num_batches_tracked")} | (given.keys() - own.keys())
    if foreign := sorted(name for name in misfits if not name.startswith(class_branch)):
        raise InputError(f"{path} is not the state dict of this network; these do not fit: {some_of(foreign)}")
    network.load_state_dict(own | {name: value for name, value in given.items() if name not in misfits})
