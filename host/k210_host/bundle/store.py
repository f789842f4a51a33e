"""A bundle on disk: reading it whole and checked, and writing it so that a kill leaves the old one or the new."""

import hashlib
import tempfile
import tomllib
from collections.abc import Iterable, Mapping, MutableMapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from k210_host.base.errors import InputError
from k210_host.base.files import move_file, read_text, remove_file, sha256_of, write_atomically
from k210_host.base.flash_map import BLOCK_BYTES
from k210_host.base.label_names import means_background
from k210_host.base.limits import MAX_ANNOTATION_BYTES, MAX_KMODEL_BYTES
from k210_host.bundle.consistency import check_manifest
from k210_host.bundle.manifest import FORMAT_VERSION, Manifest

MANIFEST_NAME = "bundle.toml"
KMODEL_NAME = "model.kmodel"
ONNX_NAME = "model.onnx"
KNOWN_IMAGES_NAME = "known_images.txt"
FINDER_NAME = "finder.kmodel"
LESSONS_NAME = "lessons.msgpack"
_MEMBERS = (KMODEL_NAME, ONNX_NAME, KNOWN_IMAGES_NAME, FINDER_NAME, LESSONS_NAME)


class Bundle(NamedTuple):
    folder: Path
    manifest: Manifest

    @property
    def kmodel_path(self) -> Path:
        return self.folder / KMODEL_NAME

    @property
    def onnx_path(self) -> Path | None:
        return self.folder / ONNX_NAME if ONNX_NAME in self.manifest.sha256 else None

    @property
    def finder_path(self) -> Path | None:
        return self.folder / FINDER_NAME if self.manifest.finder else None

    @property
    def lessons_path(self) -> Path | None:
        return self.folder / LESSONS_NAME if LESSONS_NAME in self.manifest.sha256 else None

    def member(self, name: str) -> bytes | None:
        return (self.folder / name).read_bytes() if name in self.manifest.sha256 else None

    def flash_bytes(self) -> bytes:
        """What goes at the bundle's address. A finder starts a flash block, so most lessons leave it where it is."""
        kmodel = self.kmodel_path.read_bytes()
        if not self.finder_path:
            return kmodel
        return kmodel + b"\xff" * (-len(kmodel) % BLOCK_BYTES) + self.finder_path.read_bytes()

    def seen_entries(self) -> frozenset[str]:
        """One for each photo that trained, calibrated or tuned this model; seen.py reads them."""
        if KNOWN_IMAGES_NAME not in self.manifest.sha256:
            return frozenset()
        text = read_text(self.folder / KNOWN_IMAGES_NAME, MAX_ANNOTATION_BYTES)
        return frozenset(text.replace("\r", "").replace("\n ", " ").splitlines())

    def known_images(self) -> frozenset[str]:
        return frozenset(entry.partition(" ")[0] for entry in self.seen_entries())


def load_bundle(path: Path, members: bool = True) -> Bundle:
    """Without `members` the model files go unchecked, for whoever is about to replace one that was changed."""
    folder = path.parent if path.name == MANIFEST_NAME else path
    if folder.is_file():
        raise InputError(f"{path} is a file, not a bundle; wrap a kmodel with `host bundle`")
    _finish_writing(folder)
    if not (folder / MANIFEST_NAME).is_file():
        raise InputError(f"there is no {MANIFEST_NAME} in {folder}; make a bundle with `host bundle` or `host compile`")
    manifest = _read_manifest(folder / MANIFEST_NAME)
    _check_members(folder, manifest, _MEMBERS if members else (KNOWN_IMAGES_NAME,))
    return Bundle(folder, manifest)


def as_bundle(bundle: Bundle | str | PathLike[str] | None) -> Bundle | None:
    return bundle if bundle is None or isinstance(bundle, Bundle) else load_bundle(Path(bundle))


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
    *,
    finder: bytes | None = None,
    lessons: bytes | None = None,
) -> Bundle:
    """A bundle that is replaced leaves its comments to the new one, and its seen photos too if they share a model."""
    refuse_existing_bundle(folder, force)
    members = {name: data for name, data in ((KMODEL_NAME, kmodel), (ONNX_NAME, onnx)) if data}
    entries, earlier = set(known_images), _bundle_if_sound(folder)
    if earlier and _hashes(members).items() & earlier.manifest.sha256.items():
        entries |= earlier.seen_entries()
    members |= {name: data for name, data in ((FINDER_NAME, finder), (LESSONS_NAME, lessons)) if data}
    if entries:
        # Each hash has a line to itself, as in format 1, so that a search for it still works.
        members[KNOWN_IMAGES_NAME] = "".join(f"{entry}\n" for entry in sorted(entries)).replace(" ", "\n ").encode()
    manifest = _validated(_fields(replace(manifest, sha256=_hashes(members))))
    encoded = _edited(folder, earlier.manifest, manifest) if earlier else msgspec.toml.encode(_fields(manifest))
    for name, member_hash in manifest.sha256.items():
        if not force and (folder / name).exists() and sha256_of(folder / name) != member_hash:
            raise InputError(f"{folder / name} already exists; choose another folder, or pass --force to replace it")
    for name in _MEMBERS:
        remove_file(_staged(folder / name))
    for name, data in members.items():
        write_atomically(_staged(folder / name), data)
    write_atomically(_staged(folder / MANIFEST_NAME), encoded)
    _finish_writing(folder)
    return Bundle(folder, manifest)


def update_manifest(bundle: Bundle, **changes: Any) -> Bundle:
    """Write only the keys that change. Comments stay, and so does whatever was edited since `bundle` was loaded."""
    from filelock import FileLock

    name = hashlib.sha256(bytes(bundle.folder.resolve())).hexdigest()[:16]
    with FileLock(Path(tempfile.gettempdir(), f"k210-host-{name}.lock")):
        if load_bundle(bundle.folder).manifest.sha256[KMODEL_NAME] != bundle.manifest.sha256[KMODEL_NAME]:
            raise InputError(f"the model in {bundle.folder} was replaced meanwhile, so nothing was written; run again")
        encoded = _edited(bundle.folder, bundle.manifest, replace(bundle.manifest, **changes))
        write_atomically(bundle.folder / MANIFEST_NAME, encoded)
        return Bundle(bundle.folder, _read_manifest(bundle.folder / MANIFEST_NAME))


def _bundle_if_sound(folder: Path) -> Bundle | None:
    try:
        return load_bundle(folder, members=False)
    except InputError:
        return None


def _hashes(members: Mapping[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(data).hexdigest() for name, data in members.items()}


def _staged(path: Path) -> Path:
    return path.with_name(f".{path.name}.staged")


def _finish_writing(folder: Path) -> None:
    """A staged manifest means that every member is staged or in place, so whoever finds it can finish the job."""
    if _staged(folder / MANIFEST_NAME).exists():
        for name in (*_MEMBERS, MANIFEST_NAME):
            if _staged(folder / name).exists():
                move_file(_staged(folder / name), folder / name)


def _fields(manifest: Manifest) -> dict[str, Any]:
    # TOML has no null.
    def without_none(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: without_none(inner) for key, inner in value.items() if inner is not None}
        return value

    fields: dict[str, Any] = without_none(msgspec.to_builtins(manifest))
    return fields


def _edited(folder: Path, old: Manifest, new: Manifest) -> bytes:
    """The folder's bundle.toml, with the differences between `old` and `new` written into it."""
    import tomlkit

    document = tomlkit.parse(_manifest_text(folder / MANIFEST_NAME))
    before, after = _fields(old), _fields(new)
    # A pass is one fact, so it is never merged with another that was recorded meanwhile.
    if old.gate != new.gate:
        before["gate"] = document.unwrap().get("gate", {})
    _apply(document, before, after)
    document["format"] = FORMAT_VERSION
    text = tomlkit.dumps(document)
    _validated(tomllib.loads(text))
    return text.encode()


def _apply(table: MutableMapping[str, Any], old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
    for key in old.keys() - new.keys():
        table.pop(key, None)
    for key, value in new.items():
        if value != old.get(key):
            if isinstance(value, dict) and isinstance(table.get(key), dict):
                _apply(table[key], old.get(key, {}), value)
            else:
                table[key] = value


def _validated(fields: dict[str, Any]) -> Manifest:
    try:
        manifest = msgspec.convert(fields, Manifest)
    except msgspec.ValidationError as error:
        raise InputError(str(error).replace("`$.", "`")) from error
    check_manifest(manifest)
    if manifest.background is None:
        return replace(manifest, background=next(filter(means_background, manifest.names), None))
    return manifest


def _manifest_text(path: Path) -> str:
    return read_text(path).replace("\r\n", "\n").replace("\r", "\n")


def _read_manifest(path: Path) -> Manifest:
    text = _manifest_text(path)
    try:
        fields = tomllib.loads(text)
        if fields.get("format") not in range(1, FORMAT_VERSION + 1):
            raise InputError(
                f"its format is {repr(fields['format']) if 'format' in fields else 'not given'}, "
                f"and this k210-host reads formats 1 to {FORMAT_VERSION}"
            )
        # Each format so far has only added keys, whose defaults are how the earlier ones behaved.
        return _validated(fields | {"format": FORMAT_VERSION})
    except (ValueError, RecursionError, InputError) as error:
        raise InputError(f"{path}: {error}") from error


def _check_members(folder: Path, manifest: Manifest, checked: Iterable[str]) -> None:
    if KMODEL_NAME not in manifest.sha256 or not manifest.sha256.keys() <= set(_MEMBERS):
        raise InputError(f"{folder / MANIFEST_NAME}: [sha256] must list {KMODEL_NAME}, and only {', '.join(_MEMBERS)}")
    if bool(manifest.finder) != (FINDER_NAME in manifest.sha256):
        raise InputError(f"{folder / MANIFEST_NAME}: [finder] and {FINDER_NAME} in [sha256] go together")
    for name in filter(manifest.sha256.__contains__, checked):
        path, recorded = folder / name, manifest.sha256[name]
        if not path.is_file():
            raise InputError(f"{path} is missing from the bundle")
        if path.resolve().parent != folder.resolve():
            raise InputError(f"{path} is a link out of the bundle; copy the file in")
        if name in (KMODEL_NAME, FINDER_NAME) and path.stat().st_size > MAX_KMODEL_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_KMODEL_BYTES:,} bytes for a kmodel")
        if not _has_hash(path, recorded.lower()):
            raise InputError(f"{path} does not have the SHA-256 that {MANIFEST_NAME} records; make the bundle again")


def _has_hash(path: Path, recorded: str) -> bool:
    if path.name == KNOWN_IMAGES_NAME:
        # Git on Windows rewrites the line ends of text files.
        return hashlib.sha256(path.read_bytes().replace(b"\r", b"")).hexdigest() == recorded
    return sha256_of(path) == recorded
