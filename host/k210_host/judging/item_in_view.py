"""Whether a picture shows an item at all. A model without a finder cannot say, so it borrows the demo's."""

from functools import cache

from PIL import Image

from k210_firmware.k210_items import crop_region
from k210_host.bundle.store import load_bundle
from k210_host.demo import BUNDLE_FOLDER
from k210_host.inference.items import BoxPx, ItemFinder, finder_of
from k210_host.vision.preprocess import centre_crop_box, preprocess

_WINDOW_PX = 224
_LEAST_SIDE_PX = 96


@cache
def _finder() -> ItemFinder:
    finder = finder_of(load_bundle(BUNDLE_FOLDER))
    assert finder
    return finder


def _boxes(picture: Image.Image) -> list[BoxPx]:
    return _finder().boxes(preprocess(picture, _WINDOW_PX, _WINDOW_PX))


def is_empty_view(picture: Image.Image) -> bool | None:
    """None for a picture that is too small to tell."""
    return None if min(picture.size) < _LEAST_SIDE_PX else not _boxes(picture)


def surest_item(picture: Image.Image) -> Image.Image:
    """The square around it, or the whole picture where there is none."""
    if not (boxes := _boxes(picture)):
        return picture
    left, top, right, _ = centre_crop_box(picture.size, 1, 1)
    x, y, w, h = (round(value * (right - left) / _WINDOW_PX) for value in crop_region(boxes[0], _WINDOW_PX, _WINDOW_PX))
    return picture.crop((left + x, top + y, left + x + max(w, 1), top + y + max(h, 1)))
