"""A bundle that is made from another goes onto the same board, so it keeps what was set up for that board."""

from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from k210_host.base.files import refuse_overwrite, write_atomically
from k210_host.bundle.manifest import Manifest
from k210_host.bundle.settings import APP_NAME
from k210_host.bundle.store import Bundle, refuse_existing_bundle, write_bundle

_BOARD_FIELDS = ("address", "confirmation", "counting", "controller", "pins", "camera")


def refuse_other_app(parent: Bundle, folder: Path, force: bool) -> None:
    source, target = parent.folder / APP_NAME, folder / APP_NAME
    if source.is_file() and target.is_file() and source.read_bytes() != target.read_bytes():
        refuse_overwrite(target, force)


def write_derived(
    parent: Bundle,
    folder: Path,
    manifest: Manifest,
    kmodel: bytes,
    onnx: bytes | None,
    seen: Iterable[str],
    force: bool,
    **members: bytes | None,
) -> Bundle:
    """As `write_bundle`, with the parent's app.py, its tables for the board, and the photos that it has seen."""
    refuse_existing_bundle(folder, force)
    refuse_other_app(parent, folder, force)
    kept = {name: getattr(parent.manifest, name) for name in _BOARD_FIELDS}
    if not manifest.has_boxes:
        kept["counting"] = replace(parent.manifest.counting, line=None)
    if (app := parent.folder / APP_NAME).is_file():
        write_atomically(folder / APP_NAME, app.read_bytes())
    entries = {*seen, *parent.seen_entries()}
    return write_bundle(folder, replace(manifest, gate=None, **kept), kmodel, onnx, entries, force, **members)
