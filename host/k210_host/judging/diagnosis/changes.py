"""The changes that are tried on a picture or on a network's input. The one that mends a failure names its cause."""

import io
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from k210_host.bundle.manifest import InputContract
from k210_host.judging.diagnosis.causes import range_options
from k210_host.judging.diagnosis.quality import around_item, highlights
from k210_host.judging.item_in_view import surest_item
from k210_host.vision.preprocess import USUAL_RANGES, InputRange, Pixels, centre_crop_box, normalise, preprocess

Values = NDArray[Any]
_BOARD_CROPS = (0.95, 0.9, 0.875, 0.85, 0.8, 0.75, 0.7, 0.65, 0.6, 0.55, 0.5, 0.4, 0.33)
_TURNS = (
    (Image.Transpose.ROTATE_180, "turned upside down", ("--hmirror", "--vflip")),
    (Image.Transpose.FLIP_TOP_BOTTOM, "flipped top to bottom", ("--vflip",)),
    (Image.Transpose.ROTATE_90, "turned a quarter to the left", ()),
    (Image.Transpose.ROTATE_270, "turned a quarter to the right", ()),
    (Image.Transpose.FLIP_LEFT_RIGHT, "mirrored", ("--hmirror",)),
)
_DIM_LEVEL = 150


class Change(NamedTuple):
    cause: str
    text: str
    """It follows "with"."""
    pixels: Callable[[Values], Values] = lambda pixels: pixels
    """Applied to the network's input, which for a float network may then leave 0 to 255."""
    picture: Callable[[Image.Image], Image.Image] = lambda picture: picture
    options: tuple[str, ...] = ()
    uncropped: bool = False
    """Whether the bundle's own crop is left out."""


NO_CHANGE = Change("", "")


def _recompressed(picture: Image.Image) -> Image.Image:
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=40)
    return Image.open(file).convert("RGB")


SLIGHT_LOSSES = (
    Change("", "a coarser JPEG", picture=_recompressed),
    Change("", "a little noise", lambda pixels: pixels + np.random.default_rng(0).normal(0, 3, pixels.shape)),
)


def as_bytes(values: Values) -> Pixels:
    return values if values.dtype == np.uint8 else np.rint(values).clip(0, 255).astype(np.uint8)


def input_changes(contract: InputContract, range_is_known: bool = True) -> Iterator[Change]:
    """The usual mistakes of export. A sound model gains from none of them."""
    if contract.channels == 3:
        yield Change("bgr", "red and blue swapped (BGR)", lambda pixels: pixels[::-1], options=("--bgr",))
    own = InputRange(contract.mean, contract.std)
    if not range_is_known:
        yield Change("range", "the input stretched from 0..1 to -1..1", lambda pixels: pixels * 2.0 - 255)
        yield Change("range", "the input squeezed from -1..1 to 0..1", lambda pixels: pixels / 2 + 127.5)
        yield Change("range", "the input's contrast halved", lambda pixels: (pixels - 120.0) * 0.45 + 120)
    for usual in USUAL_RANGES if range_is_known else ():
        if len(usual.mean) <= contract.channels and not all(map(np.allclose, usual, own)):
            text = f"an input range of {usual} in place of {own.ends[0]:.4g} to {own.ends[1]:.4g}"
            yield Change("range", text, partial(_ranged, own, usual), options=range_options(*usual))
    if contract.channels == 3:
        yield Change("layout", "interleaved pixels (HWC)", lambda x: x.transpose(1, 2, 0).reshape(x.shape))
        yield Change(
            "layout", "planes read as interleaved pixels (HWC)", lambda x: x.reshape(*x.shape[1:], 3).transpose(2, 0, 1)
        )
    if contract.crop_ratio != 1:
        text = f"the whole centre in place of a crop of {contract.crop_ratio:g}"
        yield Change("crop", text, options=("--crop-ratio", "1"), uncropped=True)


def picture_changes(contract: InputContract, example: Image.Image, is_one_scene: bool) -> Iterator[Change]:
    """Other ways to show the item. A sound model gains from these on some pictures too.

    A mirror image says nothing new of most foods, so on one scene it would mend only by luck.
    """
    if highlights(example) < _DIM_LEVEL:
        yield Change("dark", "the picture brightened", picture=_brightened)
    for turn, text, options in _TURNS[: -1 if is_one_scene else None]:
        yield Change("upside_down", f"the picture {text}", picture=partial(_turned, turn), options=options)
    yield Change("small", "the item enlarged", picture=around_item)
    yield Change("small", "the item cut out and enlarged", picture=surest_item)
    for ratio in (0.6, 0.35):
        yield Change("small", f"the middle enlarged {1 / ratio:.1f} times", picture=partial(_middle, ratio))
    size = contract.width, contract.height
    if abs(example.width / example.height * size[1] / size[0] - 1) > 0.1:
        yield Change("crop", "the whole photo stretched", picture=lambda picture: picture.resize(size))
        yield Change("crop", "the top left of the photo", picture=partial(_top_left, size))
    yield from () if is_one_scene else _transposed(contract)


def board_changes(contract: InputContract) -> Iterator[Change]:
    """What a board or a compiler may have done to the bytes that it was given."""
    yield from input_changes(contract)
    yield from _transposed(contract)
    yield Change("range", "an input range of 0 to 1, where the KPU takes 0 to 255", lambda pixels: pixels / 255)
    for ratio in _BOARD_CROPS:
        yield Change("crop", f"a centre crop of about {ratio:g}", partial(_enlarged, ratio))


def compiler_changes(contract: InputContract) -> Iterator[Change]:
    """Also a mean and std meant for pixels of 0 to 255, which leave next to nothing of pixels of 0 to 1."""
    own = InputRange(contract.mean, contract.std)
    for usual in USUAL_RANGES:
        if len(usual.mean) <= contract.channels and min(usual.std) > 1 / 255:
            slip = InputRange(*(tuple(255 * value for value in values) for values in usual))
            yield Change(
                "range", f"a mean and std on the scale of 0 to 255, giving {slip}", partial(_ranged, own, slip)
            )
    yield from board_changes(contract)


def _transposed(contract: InputContract) -> Iterator[Change]:
    if contract.width == contract.height:
        yield Change("layout", "rows and columns swapped", lambda pixels: pixels.transpose(0, 2, 1))


def _ranged(own: InputRange, other: InputRange, pixels: Values) -> Values:
    """The pixels that give, under the bundle's own normalisation, what the other gives."""
    mean, std = (np.array(values, np.float32).reshape(-1, 1, 1) for values in own)
    return np.asarray((normalise(pixels, *other) * std + mean) * 255)


def _brightened(picture: Image.Image) -> Image.Image:
    gain = 235 / max(highlights(picture), 1)
    return picture.point(lambda level: min(255, round(level * gain)))


def _turned(turn: Image.Transpose, picture: Image.Image) -> Image.Image:
    return picture.transpose(turn)


def _middle(ratio: float, picture: Image.Image) -> Image.Image:
    return picture.crop(centre_crop_box(picture.size, *picture.size, ratio))


def _top_left(size: tuple[int, int], picture: Image.Image) -> Image.Image:
    left, top, right, bottom = centre_crop_box(picture.size, *size)
    return picture.crop((0, 0, right - left, bottom - top))


def _enlarged(ratio: float, pixels: Values) -> Pixels:
    channels, height, width = pixels.shape
    picture = Image.fromarray(pixels[0] if channels == 1 else pixels.transpose(1, 2, 0))
    return preprocess(picture, width, height, crop_ratio=ratio, channels=channels)
