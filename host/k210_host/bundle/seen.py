"""The record of the photos that trained, calibrated or tuned a model, which therefore cannot test it.

An entry is the SHA-256 of a photo's file, a space, and its 8x8 thumbnail in base64. In known_images.txt that has an
indented line of its own. Bundles of the first release have the hash alone.
"""

import base64
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from k210_host.base.files import sha256_of
from k210_host.base.versioned import read_versioned
from k210_host.bundle.store import KMODEL_NAME, MANIFEST_NAME, load_bundle
from k210_host.vision.looks import alike, looks_of

COMPILE_REPORT_NAME, COMPILE_REPORT_FORMAT = "compile.json", 1


class _Report(Struct):
    """A kmodel that was compiled without labels has no bundle, so its report keeps the record."""

    known_images: frozenset[str]


def photo_entries(photos: Iterable[Path]) -> list[str]:
    photos = list(dict.fromkeys(photos))
    looks = (base64.b64encode(look).decode() for look in looks_of(photos))
    return [f"{sha256_of(photo)} {look}" for photo, look in zip(photos, looks, strict=True)]


def inherited_entries(*sources: Path | None) -> set[str]:
    """What a model made from these has seen. A source counts if it is a folder that we wrote, or a file in one."""
    entries: set[str] = set()
    for folder in {path if path.is_dir() else path.resolve().parent for path in sources if path and path.exists()}:
        if (folder / MANIFEST_NAME).is_file():
            entries |= load_bundle(folder, members=False).seen_entries()
        elif (folder / COMPILE_REPORT_NAME).is_file() and (folder / KMODEL_NAME).is_file():
            entries |= read_versioned(folder / COMPILE_REPORT_NAME, _Report, COMPILE_REPORT_FORMAT).known_images
    return entries


def seen_among(entries: Iterable[str], photos: Iterable[Path]) -> list[Path]:
    """The photos that the record knows, by their bytes or by their thumbnail."""
    parts, photos = [entry.partition(" ") for entry in entries], list(photos)
    hashes, looks = {digest for digest, _, _ in parts}, [base64.b64decode(look) for _, _, look in parts if look]
    matches = alike(looks_of(photos), looks) if looks else [[]] * len(photos)
    return [photo for photo, same in zip(photos, matches, strict=True) if same or sha256_of(photo) in hashes]
