"""The detector that the KPU runs: MobileNet, a short head, and one output map."""

from torch import Tensor, nn

from k210_tools.networks.mobilenet import ConvUnit, MobileNet

HEAD_CHANNELS = 128


class KpuDetector(nn.Module):
    """A plain chain of convolutions. What the map means is up to the loss; `prior` is its starting value by channel."""

    def __init__(self, width: float, prior: Tensor, stride: int = 32) -> None:
        super().__init__()
        self.backbone = MobileNet(width, stride)
        self.neck = nn.Sequential(
            ConvUnit(self.backbone.channels, HEAD_CHANNELS),
            ConvUnit(HEAD_CHANNELS, HEAD_CHANNELS, 3),
            ConvUnit(HEAD_CHANNELS, HEAD_CHANNELS, 3),
        )
        self.head = nn.Conv2d(HEAD_CHANNELS, len(prior), 1)
        nn.init.normal_(self.head.weight, std=0.01)
        self.head.bias = nn.Parameter(prior.clone())

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.neck(self.backbone(x)))
