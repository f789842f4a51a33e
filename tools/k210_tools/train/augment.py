"""What the board's camera does to a scene: exposure, white balance, soft focus, noise and RGB565."""

from functools import cache

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

from k210_host.vision import rgb565

NOISE_POOL = 1 << 21


def with_camera_effects(image: Image.Image, rng: np.random.Generator) -> np.ndarray:
    """An RGB picture as some camera in some light might give it, as uint8 [H,W,C]. Nothing in it moves."""
    if rng.random() < 0.5:
        image = ImageEnhance.Color(image).enhance(rng.uniform(0.7, 1.25))
    image = image.point(_tone_curves(rng))
    if rng.random() < 0.2:
        image = image.filter(ImageFilter.BoxBlur(rng.uniform(0.2, 1.2, size=2).tolist()))
    pixels = np.asarray(image)
    if rng.random() < 0.3:
        pixels = _with_noise(pixels, rng)
    # Not always, so that the model also suits photos on the PC.
    if rng.random() < 0.75:
        pixels = np.asarray(Image.fromarray(pixels).point(_rgb565_table()))
    return pixels


def _tone_curves(rng: np.random.Generator) -> list[int]:
    exposure = 2 ** rng.uniform(-0.55, 0.35)
    white_balance = 2 ** rng.normal(0, 0.06, size=(3, 1))
    gamma = 2 ** rng.uniform(-0.3, 0.3)
    black_level = rng.uniform(-0.06, 0.08)
    levels = black_level + (1 - black_level) * (np.linspace(0, 1, 256) ** gamma * exposure * white_balance)
    return np.rint(levels.clip(0, 1) * 255).astype(int).ravel().tolist()


@cache
def _rgb565_table() -> list[int]:
    ramp = np.tile(np.arange(256, dtype=np.uint8), (3, 1, 1))
    return rgb565.reduce(ramp).ravel().tolist()


@cache
def _noise_pool() -> np.ndarray:
    return np.random.default_rng(0).standard_normal(NOISE_POOL, dtype=np.float32)


def _with_noise(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    # Drawing fresh noise for each picture would take longer than everything else here.
    noise = np.resize(_noise_pool()[rng.integers(NOISE_POOL // 2) :][: pixels.size], pixels.shape)
    return (pixels + noise * np.float32(rng.uniform(1, 8)) + np.float32(0.5)).clip(0, 255).astype(np.uint8)
