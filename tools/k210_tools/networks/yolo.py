"""YOLO11 and YOLO12 at scales n to x, for the PC. The KPU can run neither."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from k210_tools.networks.yolo_blocks import C2PSA, SPPF, A2C2f, C3k2, Conv

BINS = 16
STRIDES_PX = (8, 16, 32)


class Scale(NamedTuple):
    depth: int
    width: float
    widest: int
    always_nested: bool

    def channels(self, nominal: int) -> int:
        return int(min(nominal, self.widest) * self.width)


SCALES = {
    "n": Scale(1, 0.25, 1024, always_nested=False),
    "s": Scale(1, 0.5, 1024, always_nested=False),
    "m": Scale(1, 1.0, 512, always_nested=True),
    "l": Scale(2, 1.0, 512, always_nested=True),
    "x": Scale(2, 1.5, 512, always_nested=True),
}
NAMES = tuple(f"yolo{version}{letter}" for version in (11, 12) for letter in SCALES)


class Concat(nn.Module):
    """Joins the previous layer's output with that of layer `source`."""

    def __init__(self, source: int) -> None:
        super().__init__()
        self.source = source

    def forward(self, previous: Tensor, earlier: Tensor) -> Tensor:
        return torch.cat([previous, earlier], dim=1)


class Detect(nn.Module):
    """One anchor-free map for each of the layers in `sources`: a box branch (`cv2`) and a class branch (`cv3`)."""

    def __init__(self, sources: Sequence[int], channels: Sequence[int], classes: int) -> None:
        super().__init__()
        self.sources = sources
        box_width, class_width = max(channels[0] // 4, 4 * BINS), max(channels[0], min(classes, 100))
        self.cv2 = nn.ModuleList(
            nn.Sequential(Conv(inputs, box_width, 3), Conv(box_width, box_width, 3), _output(box_width, 4 * BINS, 1.0))
            for inputs in channels
        )
        self.cv3 = nn.ModuleList(
            nn.Sequential(
                _separable(inputs, class_width),
                _separable(class_width, class_width),
                # Starts from five objects in a 640-pixel picture, or the background would swamp the first steps.
                _output(class_width, classes, math.log(5 / classes / (640 / stride) ** 2)),
            )
            for inputs, stride in zip(channels, STRIDES_PX, strict=True)
        )
        # Published state dicts carry the bin values as a fixed convolution. Decoding counts the bins itself.
        bin_values = nn.Conv2d(BINS, 1, 1, bias=False).requires_grad_(False)
        bin_values.weight.copy_(torch.arange(BINS).view(1, BINS, 1, 1))
        self.dfl = nn.ModuleDict({"conv": bin_values})

    def forward(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        branches = zip((outputs[source] for source in self.sources), self.cv2, self.cv3, strict=True)
        return [torch.cat([boxes(level), scores(level)], dim=1) for level, boxes, scores in branches]


def _separable(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(Conv(inputs, inputs, 3, groups=inputs), Conv(inputs, outputs))


def _output(inputs: int, outputs: int, bias: float) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, 1)
    nn.init.constant_(layer.get_parameter("bias"), bias)
    return layer


class Yolo(nn.Module):
    """Takes RGB in 0..1, with sides that are multiples of 32, and returns the raw maps at strides 8, 16 and 32."""

    def __init__(self, name: str, classes: int) -> None:
        super().__init__()
        version, scale = name[:-1], SCALES[name[-1]]
        layers = _stem(scale) + {"yolo11": _yolo11_stages, "yolo12": _yolo12_stages}[version](scale)
        _add_neck_and_head(layers, scale, classes, area_blocks=version == "yolo12")
        self.model = nn.ModuleList(layers)

    def forward(self, x: Tensor) -> list[Tensor]:
        outputs: list[Tensor] = []
        *body, head = self.model
        for layer in body:
            x = layer(x, outputs[layer.source]) if isinstance(layer, Concat) else layer(x)
            outputs.append(x)
        return head(outputs)


def _halve(inputs: int, outputs: int) -> Conv:
    return Conv(inputs, outputs, 3, stride=2)


def _stem(scale: Scale) -> list[nn.Module]:
    c64, c128, c256, c512 = map(scale.channels, (64, 128, 256, 512))
    return [
        _halve(3, c64),
        _halve(c64, c128),
        C3k2(c128, c256, scale.depth, nested=scale.always_nested, hidden_ratio=0.25),
        _halve(c256, c256),
        C3k2(c256, c512, scale.depth, nested=scale.always_nested, hidden_ratio=0.25),
        _halve(c512, c512),
    ]


def _yolo11_stages(scale: Scale) -> list[nn.Module]:
    middle, deep = scale.channels(512), scale.channels(1024)
    return [
        C3k2(middle, middle, scale.depth, nested=True),
        _halve(middle, deep),
        C3k2(deep, deep, scale.depth, nested=True),
        SPPF(deep),
        C2PSA(deep, scale.depth),
    ]


def _yolo12_stages(scale: Scale) -> list[nn.Module]:
    middle, deep, large = scale.channels(512), scale.channels(1024), scale.depth > 1
    return [
        A2C2f(middle, middle, 2 * scale.depth, areas=4, large=large),
        _halve(middle, deep),
        A2C2f(deep, deep, 2 * scale.depth, areas=1, large=large),
    ]


def _add_neck_and_head(layers: list[nn.Module], scale: Scale, classes: int, area_blocks: bool) -> None:
    """Features flow up to stride 8 and back down to stride 32, joined on the way with those of the same stride."""
    fine, middle, deep = map(scale.channels, (256, 512, 1024))

    def add(*new_layers: nn.Module) -> int:
        layers.extend(new_layers)
        return len(layers) - 1

    def mix(inputs: int, outputs: int) -> nn.Module:
        if area_blocks:
            return A2C2f(inputs, outputs, scale.depth)
        return C3k2(inputs, outputs, scale.depth, nested=scale.always_nested)

    backbone_8, backbone_16, backbone_32 = 4, 6, len(layers) - 1
    rising_16 = add(nn.Upsample(scale_factor=2), Concat(backbone_16), mix(deep + middle, middle))
    out_8 = add(nn.Upsample(scale_factor=2), Concat(backbone_8), mix(2 * middle, fine))
    out_16 = add(_halve(fine, fine), Concat(rising_16), mix(fine + middle, middle))
    out_32 = add(_halve(middle, middle), Concat(backbone_32), C3k2(middle + deep, deep, scale.depth, nested=True))
    add(Detect((out_8, out_16, out_32), (fine, middle, deep), classes))
