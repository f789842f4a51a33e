"""The record of the photos that trained, calibrated or tuned a model, which therefore cannot test it.

An entry is the SHA-256 of a photo's file, a space, and its look in base64. In known_images.txt the look has an indented
line of its own. Bundles of the first release have the hash alone.
"""

import base64
from collections.abc import Iterable
from pathlib import Path

from k210_host.base.files import sha256_of
from k210_host.bundle.store import MANIFEST_NAME, load_bundle
from k210_host.vision.looks import alike, looks_of


def photo_entries(photos: Iterable[Path]) -> list[str]:
    photos = list(dict.fromkeys(photos))
    looks = (base64.b64encode(look).decode() for look in looks_of(photos))
    return [f"{sha256_of(photo)} {look}" for photo, look in zip(photos, looks, strict=True)]


def inherited_entries(*sources: Path | None) -> set[str]:
    """What a model made from these has seen. A source counts if it is a bundle, or a file in one."""
    folders = {path if path.is_dir() else path.resolve().parent for path in sources if path and path.exists()}
    bundles = (load_bundle(folder, members=False) for folder in folders if (folder / MANIFEST_NAME).is_file())
    return {entry for bundle in bundles for entry in bundle.seen_entries()}


def seen_among(entries: Iterable[str], photos: Iterable[Path]) -> list[Path]:
    """The photos that the record knows, by their bytes or by their look."""
    parts, photos = [entry.partition(" ") for entry in entries], list(photos)
    hashes, looks = {digest for digest, _, _ in parts}, [base64.b64decode(look) for _, _, look in parts if look]
    matches = alike(looks_of(photos), looks) if looks else [[]] * len(photos)
    return [photo for photo, same in zip(photos, matches, strict=True) if same or sha256_of(photo) in hashes]
