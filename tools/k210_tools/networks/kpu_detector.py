"""The detector that the KPU runs: MobileNet, a short neck, and one output map."""

from torch import Tensor, nn

from k210_tools.networks.mobilenet import UNITS, ConvUnit, MobileNet, separable

NECK_CHANNELS, WIDE_NECK_CHANNELS = 80, 128


class KpuDetector(nn.Module):
    """A plain chain of convolutions. What the map means is up to the loss; `prior` is its starting value by channel."""

    def __init__(self, width: float, prior: Tensor, depth: int = UNITS) -> None:
        """The whole backbone comes with the wide neck that checkpoints of format 1 have."""
        super().__init__()
        self.backbone = MobileNet(width, depth)
        channels = NECK_CHANNELS if depth == UNITS else WIDE_NECK_CHANNELS
        last = separable(channels, channels) if depth == UNITS else [ConvUnit(channels, channels, 3)]
        self.neck = nn.Sequential(ConvUnit(self.backbone.channels, channels), ConvUnit(channels, channels, 3), *last)
        self.head = nn.Conv2d(channels, len(prior), 1)
        nn.init.normal_(self.head.weight, std=0.01)
        self.head.bias = nn.Parameter(prior.clone())

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.neck(self.backbone(x)))
