"""The blocks of YOLO11 and YOLO12. Attributes such as `cv1` and `m` are the names in published state dicts."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional


class Conv(nn.Module):
    """A convolution that keeps the size at stride 1, batch norm, and SiLU unless `linear`."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int = 1, stride: int = 1, *, groups: int = 1, linear: bool = False
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
        self.bn = nn.BatchNorm2d(outputs, eps=1e-3)
        self.linear = linear

    def forward(self, x: Tensor) -> Tensor:
        x = self.bn(self.conv(x))
        return x if self.linear else functional.silu(x)


class Bottleneck(nn.Module):
    def __init__(self, channels: int, hidden: int) -> None:
        super().__init__()
        self.cv1 = Conv(channels, hidden, 3)
        self.cv2 = Conv(hidden, channels, 3)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.cv2(self.cv1(x))


class C3k(nn.Module):
    """Half the width goes through two bottlenecks, and half goes around them."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        half = channels // 2
        self.cv1 = Conv(channels, half)
        self.cv2 = Conv(channels, half)
        self.cv3 = Conv(2 * half, channels)
        self.m = nn.Sequential(Bottleneck(half, half), Bottleneck(half, half))

    def forward(self, x: Tensor) -> Tensor:
        return self.cv3(torch.cat([self.m(self.cv1(x)), self.cv2(x)], dim=1))


def _chain(first: Tensor, steps: nn.ModuleList | list[Callable[[Tensor], Tensor]]) -> list[Tensor]:
    """`first`, then the result after each step."""
    results = [first]
    for step in steps:
        results.append(step(results[-1]))
    return results


class C3k2(nn.Module):
    """Splits in two, runs a chain of blocks on one half, and joins every intermediate result."""

    def __init__(self, inputs: int, outputs: int, depth: int, *, nested: bool, hidden_ratio: float = 0.5) -> None:
        super().__init__()
        hidden = int(outputs * hidden_ratio)
        self.cv1 = Conv(inputs, 2 * hidden)
        self.cv2 = Conv((2 + depth) * hidden, outputs)
        self.m = nn.ModuleList(C3k(hidden) if nested else Bottleneck(hidden, hidden // 2) for _ in range(depth))

    def forward(self, x: Tensor) -> Tensor:
        kept, worked = self.cv1(x).chunk(2, dim=1)
        return self.cv2(torch.cat([kept, *_chain(worked, self.m)], dim=1))


class SPPF(nn.Module):
    """Three 5x5 max pools in a row, which see as far as pools of 5, 9 and 13."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.cv1 = Conv(channels, channels // 2)
        self.cv2 = Conv(channels // 2 * 4, channels)
        self.pool = nn.MaxPool2d(5, stride=1, padding=2)

    def forward(self, x: Tensor) -> Tensor:
        return self.cv2(torch.cat(_chain(self.cv1(x), [self.pool] * 3), dim=1))


class Attention(nn.Module):
    """Self-attention within `areas` equal runs of the row-by-row pixels, plus a depthwise position code."""

    def __init__(self, channels: int, value_width: int, position_kernel: int, areas: int = 1) -> None:
        super().__init__()
        self.heads, self.areas = channels // value_width, areas
        self.widths = [32, 32, value_width]
        self.qkv = Conv(channels, self.heads * sum(self.widths), linear=True)
        self.proj = Conv(channels, channels, linear=True)
        self.pe = Conv(channels, channels, position_kernel, groups=channels, linear=True)

    def forward(self, x: Tensor) -> Tensor:
        by_area = self.qkv(x).reshape(x.shape[0], self.heads, sum(self.widths), self.areas, -1)
        queries, keys, values = by_area.permute(0, 1, 3, 4, 2).split(self.widths, dim=-1)
        weights = (queries @ keys.transpose(-1, -2) * self.widths[0] ** -0.5).softmax(-1)
        mixed, own = (part.permute(0, 1, 4, 2, 3).reshape(x.shape) for part in (weights @ values, values))
        return self.proj(mixed + self.pe(own))


def _feed_forward(channels: int, ratio: float) -> nn.Sequential:
    hidden = int(channels * ratio)
    return nn.Sequential(Conv(channels, hidden), Conv(hidden, channels, linear=True))


class PSABlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.attn = Attention(channels, value_width=64, position_kernel=3)
        self.ffn = _feed_forward(channels, 2)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attn(x)
        return x + self.ffn(x)


class C2PSA(nn.Module):
    """Attention on half the channels."""

    def __init__(self, channels: int, depth: int) -> None:
        super().__init__()
        self.cv1 = Conv(channels, channels)
        self.cv2 = Conv(channels, channels)
        self.m = nn.Sequential(*(PSABlock(channels // 2) for _ in range(depth)))

    def forward(self, x: Tensor) -> Tensor:
        kept, worked = self.cv1(x).chunk(2, dim=1)
        return self.cv2(torch.cat([kept, self.m(worked)], dim=1))


class AreaBlock(nn.Module):
    def __init__(self, channels: int, areas: int, mlp_ratio: float) -> None:
        super().__init__()
        self.attn = Attention(channels, value_width=32, position_kernel=7, areas=areas)
        self.mlp = _feed_forward(channels, mlp_ratio)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attn(x)
        return x + self.mlp(x)


class A2C2f(nn.Module):
    """A chain of area-attention pairs, or of C3k blocks without `areas`, with every intermediate result joined.

    The `large` networks narrow the MLP, and add the attention's result to its input through a learnt gain.
    """

    def __init__(self, inputs: int, outputs: int, depth: int, *, areas: int = 0, large: bool = False) -> None:
        super().__init__()
        hidden = outputs // 2
        self.gamma = nn.Parameter(torch.full((outputs,), 0.01)) if large else None
        self.cv1 = Conv(inputs, hidden)
        self.cv2 = Conv((1 + depth) * hidden, outputs)
        self.m = nn.ModuleList(
            nn.Sequential(*(AreaBlock(hidden, areas, 1.2 if large else 2) for _ in range(2))) if areas else C3k(hidden)
            for _ in range(depth)
        )

    def forward(self, x: Tensor) -> Tensor:
        result = self.cv2(torch.cat(_chain(self.cv1(x), self.m), dim=1))
        return result if self.gamma is None else x + self.gamma[:, None, None] * result
