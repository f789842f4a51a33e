"""The two networks of an item recogniser: the finder, which boxes things, and the backbone of the namer.

Early layers are dense 3x3 convolutions. The KPU takes no longer over those than over 1x1 ones, and while channels are
few they cost little memory.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from k210_tools.networks.mobilenet import ConvUnit, chain

CROP_PX = 128
FINDER_SHRINKS = 2
"""The finder works on a picture of half the side, which it makes by averaging."""
FINDER_STRIDE = 16
"""Of its last map, in pixels of the halved picture. Each cell of that map answers for 2x2 places."""
FIELDS = 5
"""A place's score, its box's centre as an offset, and the logarithms of the box's sides. The unit is a place."""


def namer_units() -> list[ConvUnit]:
    return chain([(16, 2), (32, 2), (64, 2), (64, 1), (128, 2)], [*[(256, 1)] * 4, (384, 2), (512, 1)])


class Finder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.units = nn.Sequential(*chain([(16, 2), (24, 2), (48, 2), (48, 1), (96, 2)], [(128, 1)] * 5))
        self.output = nn.Conv2d(128, 4 * FIELDS, 1)
        nn.init.normal_(self.output.weight, std=0.01)
        self.output.load_state_dict({"bias": torch.tensor([-4.0, 0, 0, 1.2, 1.2]).repeat_interleave(4)}, strict=False)

    def forward(self, x: Tensor) -> Tensor:
        """Training gives pictures that are halved already."""
        return self.output(self.units(x if self.training else functional.avg_pool2d(x, FINDER_SHRINKS)))
