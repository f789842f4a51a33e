"""The detector that the KPU runs: a backbone, a short neck, and one output map."""

from torch import Tensor, nn

from k210_tools.networks.mobilenet import Backbone, ConvUnit, separable

NECK_CHANNELS = 80


class KpuDetector(nn.Module):
    """A plain chain of convolutions. What the map means is up to the loss; `prior` is its starting value by channel."""

    def __init__(self, backbone: Backbone, prior: Tensor) -> None:
        super().__init__()
        self.backbone, channels = backbone, NECK_CHANNELS
        first = ConvUnit(backbone.channels, channels), ConvUnit(channels, channels, 3)
        self.neck = nn.Sequential(*first, *separable(channels, channels))
        self.head = nn.Conv2d(channels, len(prior), 1)
        nn.init.normal_(self.head.weight, std=0.01)
        self.head.bias = nn.Parameter(prior.clone())

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.neck(self.backbone(x)))
