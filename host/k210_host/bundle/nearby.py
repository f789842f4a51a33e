"""Finding the bundle that a model came from, so that the user need not name it."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from k210_host.base.errors import InputError
from k210_host.bundle.store import KMODEL_NAME, MANIFEST_NAME, Bundle, load_bundle
from k210_host.demo import BUNDLE_FOLDER


def bundles_with_model(model_sha256: str, beside: Path) -> Iterator[Bundle]:
    """In the current folder and in `beside`, one level down from those, and the shipped demo."""
    places = dict.fromkeys([Path(), beside])
    manifests = (
        path for place in places for path in [place / MANIFEST_NAME, *sorted(place.glob(f"*/{MANIFEST_NAME}"))]
    )
    for path in [*manifests, BUNDLE_FOLDER / MANIFEST_NAME]:
        with suppress(InputError, OSError):
            if path.is_file() and load_bundle(path, members=False).manifest.sha256[KMODEL_NAME] == model_sha256:
                yield load_bundle(path)
