"""Training photos, decoded once, and the step from bytes to what a network takes."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from k210_host.base.limits import MIB
from k210_host.vision.images import open_rgb

CACHE_BYTES = 2048 * MIB
BYTES_PER_PIXEL = 4


class PhotoCache:
    """Photos shrunk to a shorter side of `side_px`. Once the cache is full, the rest are decoded at each use."""

    def __init__(self, side_px: int) -> None:
        self.side_px = side_px
        self._photos: dict[Path, Image.Image] = {}
        self._bytes = 0

    def __getitem__(self, path: Path) -> Image.Image:
        """The caller must not draw on the result."""
        if path in self._photos:
            return self._photos[path]
        photo = open_rgb(path, at_least_px=self.side_px)
        scale = self.side_px / min(photo.size)
        if scale < 1:
            size = round(photo.width * scale), round(photo.height * scale)
            photo = photo.resize(size, Image.Resampling.BILINEAR, reducing_gap=3)
        if self._bytes < CACHE_BYTES:
            self._photos[path] = photo
            self._bytes += photo.width * photo.height * BYTES_PER_PIXEL
        return photo


def normalised(pictures: np.ndarray, mean: float, std: float, device: torch.device) -> Tensor:
    """uint8 [N,H,W,C] to float [N,C,H,W], which stays channels-last in memory, the faster order to convolve."""
    return torch.from_numpy(pictures).to(device).permute(0, 3, 1, 2).div(255 * std).sub_(mean / std)
