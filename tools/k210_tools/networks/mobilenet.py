"""MobileNetV1 (Howard et al., 2017) as the KPU can run it: ReLU6, and the same padding on every side."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

# One value for all three channels, because a KPU layer has only one value to pad with.
MEAN = STD = 0.5

STEM_CHANNELS = 32
# Output channels at width 1, and stride, of each depthwise-separable block. The published network has one more, which
# is a third of its weights and serves ImageNet's classes more than new ones.
BLOCKS = ((64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), *[(512, 1)] * 5, (1024, 2))
UNITS = 1 + 2 * len(BLOCKS)
STRIDE = 32


class Folded(NamedTuple):
    """A convolution with its batch norm folded in."""

    weight: Tensor
    bias: Tensor


def fold(weight: Tensor, gamma: Tensor, beta: Tensor, mean: Tensor, variance: Tensor, epsilon: float) -> Folded:
    gain = gamma / (variance + epsilon).sqrt()
    return Folded(weight * gain.view(-1, 1, 1, 1), beta - mean * gain)


class ConvUnit(nn.Module):
    """Convolution, batch norm and ReLU6: one layer on the KPU."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        if self.training or torch.onnx.is_in_onnx_export():
            return functional.relu6(self.norm(self.conv(x)))
        return functional.relu6(self.convolve(x, self.folded()), inplace=not torch.is_grad_enabled())

    def convolve(self, x: Tensor, layer: Folded) -> Tensor:
        return functional.conv2d(x, *layer, self.conv.stride, self.conv.padding, groups=self.conv.groups)

    def folded(self) -> Folded:
        state = self.norm.state_dict(keep_vars=True)
        gamma, beta, mean, variance = (state[name] for name in ("weight", "bias", "running_mean", "running_var"))
        return fold(self.conv.weight, gamma, beta, mean, variance, self.norm.eps)

    @torch.no_grad()
    def unfold(self, layer: Folded, x: Tensor) -> None:
        """Become `layer`, with a batch norm that holds the statistics it gives on the inputs `x`.

        A fresh batch norm after folded weights would change the function. Filters are scaled to one length, so that
        one learning rate suits them all.
        """
        length = layer.weight.flatten(1).norm(dim=1).clamp(min=1e-12)
        self.conv.weight.copy_(layer.weight / length.view(-1, 1, 1, 1))
        variance, mean = torch.var_mean(self.conv(x), dim=(0, 2, 3))
        state = self.norm.state_dict()
        state["running_mean"].copy_(mean)
        state["running_var"].copy_(variance)
        state["weight"].copy_(length * (variance + self.norm.eps).sqrt())
        state["bias"].copy_(layer.bias + length * mean)


def separable(inputs: int, outputs: int, stride: int = 1) -> list[ConvUnit]:
    return [ConvUnit(inputs, inputs, 3, stride, groups=inputs), ConvUnit(inputs, outputs)]


def chain(dense: Sequence[tuple[int, int]], separables: Sequence[tuple[int, int]]) -> list[ConvUnit]:
    """3x3 convolutions and then depthwise-separable ones, each given as its output channels and its stride."""
    units, channels = [], 3
    for outputs, stride in dense:
        units.append(ConvUnit(channels, outputs, 3, stride))
        channels = outputs
    for outputs, stride in separables:
        units += separable(channels, outputs, stride)
        channels = outputs
    return units


def mobilenet_units(width: float) -> list[ConvUnit]:
    return chain([(round(STEM_CHANNELS * width), 2)], [(round(full * width), stride) for full, stride in BLOCKS])


class Backbone(nn.Module):
    """A picture in, and the last unit's map out."""

    def __init__(self, units: Sequence[ConvUnit]) -> None:
        super().__init__()
        self.units = nn.Sequential(*units)
        self.channels = units[-1].conv.out_channels
        self.frozen_units = 0
        self.keeps_statistics = False
        """Whether the batch norms keep the statistics that they started with."""

    def forward(self, x: Tensor) -> Tensor:
        return self.late(self.early(x))

    def early(self, x: Tensor) -> Tensor:
        """The frozen units."""
        units = self.units[: self.frozen_units]
        if self.training and self.frozen_units and x.device.type == "cpu":
            # A few pictures at a time keep the large early maps in the processor's cache.
            return torch.cat([units(part) for part in x.split(4)])
        return units(x)

    def late(self, x: Tensor) -> Tensor:
        return self.units[self.frozen_units :](x)

    @torch.no_grad()
    def run_as(self, x: Tensor, layers: Sequence[Folded], first: int = 0) -> Tensor:
        """What the units from `first` on would give if they were `layers`, and ended with them."""
        for unit, layer in list(zip(self.conv_units(), layers, strict=False))[first:]:
            x = functional.relu6(unit.convolve(x, Folded(*(part.to(x) for part in layer))), inplace=True)
        return x

    def folded(self) -> list[Folded]:
        return [unit.folded() for unit in self.conv_units()]

    def conv_units(self) -> list[ConvUnit]:
        return cast(list[ConvUnit], list(self.units))

    def freeze(self, units: int) -> None:
        """Keep the first units as they are. They cost the most to train and have the least to learn."""
        self.frozen_units = units
        self.units[:units].requires_grad_(False)

    def train(self, mode: bool = True) -> "Backbone":
        super().train(mode)
        self.units[: None if self.keeps_statistics else self.frozen_units].eval()
        return self

    @torch.no_grad()
    def start_from(self, layers: Sequence[Folded], pictures: Tensor) -> None:
        """Take pretrained layers. `pictures` is a normalised batch like those that training will see."""
        x = pictures
        for unit, layer in zip(self.conv_units(), layers, strict=False):
            unit.unfold(layer, x)
            x = functional.relu6(unit.convolve(x, layer))
