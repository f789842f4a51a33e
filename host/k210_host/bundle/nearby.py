"""Finding the bundle that a model came from, so that the user need not name it."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from k210_host.base.errors import InputError
from k210_host.bundle.store import KMODEL_NAME, MANIFEST_NAME, Bundle, load_bundle
from k210_host.demo import BUNDLE_FOLDER


def flash_sha256(bundle: Bundle) -> str:
    """As a board reports its model."""
    if bundle.manifest.finder:
        return hashlib.sha256(bundle.flash_bytes()).hexdigest()
    return bundle.manifest.sha256[KMODEL_NAME]


def nearby_bundles(beside: Path) -> Iterator[Bundle]:
    """Those in the current folder and in `beside`, or one level down, and the demo. Their models are unchecked."""
    places = dict.fromkeys([Path(), beside])
    found = (path for place in places for path in [place / MANIFEST_NAME, *sorted(place.glob(f"*/{MANIFEST_NAME}"))])
    for path in [*found, BUNDLE_FOLDER / MANIFEST_NAME]:
        with suppress(InputError, OSError):
            bundle = load_bundle(path, members=False)
            if all((bundle.folder / name).is_file() for name in bundle.manifest.sha256):
                yield bundle
