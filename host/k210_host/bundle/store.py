"""A bundle on disk: reading it whole and checked, and writing it so that a kill leaves the old one or the new."""

import hashlib
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from k210_host.base.errors import InputError
from k210_host.base.files import read_text, sha256_of, write_atomically
from k210_host.base.limits import MAX_ANNOTATION_BYTES, MAX_KMODEL_BYTES
from k210_host.bundle.consistency import check_manifest
from k210_host.bundle.manifest import FORMAT_VERSION, Manifest

MANIFEST_NAME = "bundle.toml"
KMODEL_NAME = "model.kmodel"
ONNX_NAME = "model.onnx"
KNOWN_IMAGES_NAME = "known_images.txt"
_MEMBERS = (KMODEL_NAME, ONNX_NAME, KNOWN_IMAGES_NAME)


class Bundle(NamedTuple):
    folder: Path
    manifest: Manifest

    @property
    def kmodel_path(self) -> Path:
        return self.folder / KMODEL_NAME

    @property
    def onnx_path(self) -> Path | None:
        return self.folder / ONNX_NAME if ONNX_NAME in self.manifest.sha256 else None

    def known_images(self) -> frozenset[str]:
        """The SHA-256 of each photo that trained, calibrated or tuned this model."""
        if KNOWN_IMAGES_NAME not in self.manifest.sha256:
            return frozenset()
        return frozenset(read_text(self.folder / KNOWN_IMAGES_NAME, MAX_ANNOTATION_BYTES).split())


def load_bundle(path: Path) -> Bundle:
    folder = path.parent if path.name == MANIFEST_NAME else path
    if folder.is_file():
        raise InputError(f"{path} is a file, not a bundle; wrap a kmodel with `host bundle`")
    _finish_writing(folder)
    if not (folder / MANIFEST_NAME).is_file():
        raise InputError(f"there is no {MANIFEST_NAME} in {folder}; make a bundle with `host bundle` or `host compile`")
    manifest = _read_manifest(folder / MANIFEST_NAME)
    _check_members(folder, manifest)
    return Bundle(folder, manifest)


def bundle_at_hand(path: Path | None) -> Bundle | None:
    """The bundle named, else the one in the current folder, if any."""
    if path is None and not Path(MANIFEST_NAME).exists():
        return None
    return load_bundle(path or Path())


def refuse_existing_bundle(folder: Path, force: bool) -> None:
    if folder.is_file():
        raise InputError(f"{folder} is a file; a bundle is a folder")
    if not force and any(path.exists() for path in (folder / MANIFEST_NAME, _staged(folder / MANIFEST_NAME))):
        raise InputError(f"{folder} already holds a bundle; choose another folder, or pass --force to replace it")


def write_bundle(
    folder: Path,
    manifest: Manifest,
    kmodel: bytes,
    onnx: bytes | None = None,
    known_images: Iterable[str] = (),
    force: bool = False,
) -> Bundle:
    refuse_existing_bundle(folder, force)
    listing = "".join(f"{image_hash}\n" for image_hash in sorted(set(known_images))).encode()
    members = {name: data for name, data in zip(_MEMBERS, (kmodel, onnx, listing), strict=True) if data}
    manifest = replace(manifest, sha256={name: hashlib.sha256(data).hexdigest() for name, data in members.items()})
    encoded = _encode(manifest)
    _finish_writing(folder)
    for name, member_hash in manifest.sha256.items():
        if not force and (folder / name).exists() and sha256_of(folder / name) != member_hash:
            raise InputError(f"{folder / name} already exists; choose another folder, or pass --force to replace it")
    for name in _MEMBERS:
        _staged(folder / name).unlink(missing_ok=True)
    for name, data in members.items():
        write_atomically(_staged(folder / name), data)
    write_atomically(_staged(folder / MANIFEST_NAME), encoded)
    _finish_writing(folder)
    return Bundle(folder, manifest)


def update_manifest(bundle: Bundle, **changes: Any) -> Bundle:
    manifest = replace(bundle.manifest, **changes)
    write_atomically(bundle.folder / MANIFEST_NAME, _encode(manifest))
    return Bundle(bundle.folder, manifest)


def _staged(path: Path) -> Path:
    return path.with_name(f".{path.name}.staged")


def _finish_writing(folder: Path) -> None:
    """A staged manifest means that every member is staged or in place, so whoever finds it can finish the job."""
    if _staged(folder / MANIFEST_NAME).exists():
        for name in (*_MEMBERS, MANIFEST_NAME):
            if _staged(folder / name).exists():
                _staged(folder / name).replace(folder / name)


def _encode(manifest: Manifest) -> bytes:
    # TOML has no null.
    fields = {key: value for key, value in msgspec.to_builtins(manifest).items() if value is not None}
    _validated(fields)
    return msgspec.toml.encode(fields)


def _validated(fields: dict[str, Any]) -> Manifest:
    try:
        manifest = msgspec.convert(fields, Manifest)
    except msgspec.ValidationError as error:
        raise InputError(str(error).replace("`$.", "`")) from error
    check_manifest(manifest)
    return manifest


def _read_manifest(path: Path) -> Manifest:
    text = read_text(path)
    try:
        fields = tomllib.loads(text.replace("\r\n", "\n").replace("\r", "\n"))
        if fields.get("format") != FORMAT_VERSION:
            raise InputError(
                f"its format is {repr(fields['format']) if 'format' in fields else 'not given'}, "
                f"and this k210-host reads format {FORMAT_VERSION}"
            )
        return _validated(fields)
    except (ValueError, RecursionError, InputError) as error:
        raise InputError(f"{path}: {error}") from error


def _check_members(folder: Path, manifest: Manifest) -> None:
    if KMODEL_NAME not in manifest.sha256 or not manifest.sha256.keys() <= set(_MEMBERS):
        raise InputError(f"{folder / MANIFEST_NAME}: [sha256] must list {KMODEL_NAME}, and only {', '.join(_MEMBERS)}")
    for name, recorded in manifest.sha256.items():
        path = folder / name
        if not path.is_file():
            raise InputError(f"{path} is missing from the bundle")
        if path.resolve().parent != folder.resolve():
            raise InputError(f"{path} is a link out of the bundle; copy the file in")
        if name == KMODEL_NAME and path.stat().st_size > MAX_KMODEL_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_KMODEL_BYTES:,} bytes for a kmodel")
        if not _has_hash(path, recorded.lower()):
            raise InputError(f"{path} does not have the SHA-256 that {MANIFEST_NAME} records; make the bundle again")


def _has_hash(path: Path, recorded: str) -> bool:
    if path.name == KNOWN_IMAGES_NAME:
        # Git on Windows rewrites the line ends of text files.
        return hashlib.sha256(path.read_bytes().replace(b"\r", b"")).hexdigest() == recorded
    return sha256_of(path) == recorded
