"""Whether a picture shows an item at all. A model without a finder cannot say, so it borrows the demo's."""

from functools import cache

from PIL import Image

from k210_host.bundle.store import load_bundle
from k210_host.demo import BUNDLE_FOLDER
from k210_host.inference.items import ItemFinder, finder_of
from k210_host.vision.preprocess import preprocess

_WINDOW_PX = 224
_LEAST_SIDE_PX = 96


@cache
def _finder() -> ItemFinder | None:
    return finder_of(load_bundle(BUNDLE_FOLDER))


def is_empty_view(picture: Image.Image) -> bool | None:
    """None for a picture that is too small to tell."""
    if min(picture.size) < _LEAST_SIDE_PX or not (finder := _finder()):
        return None
    return not finder.boxes(preprocess(picture, _WINDOW_PX, _WINDOW_PX))
