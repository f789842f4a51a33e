"""A model as a training service hands it out: a kfpkg, or MaixHub's or maix_train's folder or zip."""

import operator
import re
import zipfile
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path, PurePath, PurePosixPath
from typing import Any, NamedTuple, TypeVar

from k210_host.base.errors import InputError
from k210_host.base.files import decode_text, read_bytes
from k210_host.base.kfpkg import LISTING, ZIP_FAULTS, parse_kfpkg, read_member
from k210_host.base.limits import MAX_FIRMWARE_BYTES, MAX_KMODEL_BYTES, MAX_SETTINGS_BYTES
from k210_host.bundle.anchors import Anchors, anchor_lists, parse_anchors
from k210_host.bundle.labels import label_lists, parse_labels
from k210_host.bundle.literals import without_comments
from k210_host.bundle.manifest import Label
from k210_host.kmodel.versions import identify
from k210_host.vision.images import files_under

Value = TypeVar("Value", bound=Hashable)

_MODEL_SUFFIXES = (".kmodel", ".smodel", ".emodel")
_MOST_FILES_READ = 200
_MOST_BYTES_READ = 3 * MAX_FIRMWARE_BYTES
_LABELS_FILE = re.compile(r"(?:labels?|class(?:es)?|names)\.(?:txt|json|csv)|.*\.names", re.IGNORECASE)
_ANCHORS_FILE = re.compile(r".*anchors?\.txt", re.IGNORECASE)
_ADDRESS = re.compile(r"(?:\.load(?:_kmodel)?\(|model_addr\w* *=) *(0x[0-9a-f]+)", re.IGNORECASE)
_DEFINITION = re.compile(r"^[ \t]*def .*", re.MULTILINE)
_YOLO_SETTINGS = re.compile(r"init_yolo2\( *[\w.]+ *, *(0?\.\d+) *, *(0?\.\d+) *,")
# MaixHub's script has its report's anchors to two decimals.
_ANCHOR_ROUNDING = 0.011


class _Model(NamedTuple):
    path: PurePath
    data: bytes
    address: int | None = None


def is_download(source: Path) -> bool:
    return source.is_dir() or source.suffix.lower() in (".kfpkg", ".zip")


class Download:
    """Each fact is looked for only when it is asked for, so an option can settle one on which the files disagree."""

    def __init__(self, source: Path) -> None:
        self._source, self._bytes_read = source, 0
        self._files = dict(_members(source))
        models = {model.data: model for model in sorted(self._models(), key=lambda model: model.address or 0)}
        if len(models) != 1:
            found = f"several: {', '.join(model.path.name for model in models.values())}" if models else "none"
            raise InputError(
                f"{source} should hold one kmodel, and holds {found}; a .kmodel file can be given by itself"
            )
        [(self.model_path, self.kmodel, self._packed_address)] = models.values()

    def labels(self) -> tuple[Label, ...] | None:
        found = {
            path: parse_labels(text, path)
            for path, text in self._texts.items()
            if _LABELS_FILE.fullmatch(path.name) or _holds_labels(path, text)
        }
        return _agreed(found, "labels", lambda ours, theirs: [one.en for one in ours] == [one.en for one in theirs])

    def anchors(self) -> Anchors | None:
        found = {
            path: parse_anchors(text, path)
            for path, text in self._texts.items()
            if _ANCHORS_FILE.fullmatch(path.name) or anchor_lists(text)
        }
        finest_first = dict(sorted(found.items(), key=lambda entry: -len(str(entry[1]))))
        return _agreed(finest_first, "anchors", _nearly_equal)

    def address(self) -> int | None:
        return self._packed_address or _agreed(
            {where: int(found[1], 16) for where, found in self._in_scripts(_ADDRESS)}, "address"
        )

    def threshold(self) -> float | None:
        return _agreed({where: float(found[1]) for where, found in self._in_scripts(_YOLO_SETTINGS)}, "threshold")

    def nms(self) -> float | None:
        return _agreed({where: float(found[2]) for where, found in self._in_scripts(_YOLO_SETTINGS)}, "nms")

    def _models(self) -> Iterator[_Model]:
        for path, read in self._files.items():
            if path.suffix.lower() in _MODEL_SUFFIXES:
                yield _Model(path, self._counted(read(MAX_KMODEL_BYTES)))
            elif path.suffix.lower() == ".kfpkg":
                for entry in parse_kfpkg(self._counted(read(MAX_FIRMWARE_BYTES)), str(path)):
                    if identify(self._counted(entry.data)) or entry.name.lower().endswith(_MODEL_SUFFIXES):
                        yield _Model(path / entry.name, entry.data, entry.address)

    def _counted(self, data: bytes) -> bytes:
        """Archives within archives multiply, so the limit is on all that comes out."""
        self._bytes_read += len(data)
        if self._bytes_read > _MOST_BYTES_READ:
            raise InputError(
                f"the models and scripts in {self._source} are over the limit of {_MOST_BYTES_READ:,} bytes in all; "
                "give the folder or file of one model"
            )
        return data

    @cached_property
    def _texts(self) -> dict[PurePath, str]:
        return {
            path: decode_text(self._counted(read(MAX_SETTINGS_BYTES)), path)
            for path, read in self._files.items()
            if _is_text(path)
        }

    def _in_scripts(self, pattern: re.Pattern[str]) -> Iterator[tuple[str, re.Match[str]]]:
        for path, text in self._texts.items():
            # A function's defaults are not what the script calls it with.
            code = _DEFINITION.sub("", without_comments(text)) if path.suffix.lower() == ".py" else ""
            yield from ((f"`{found[0]}` in {path}", found) for found in pattern.finditer(code))


def _members(source: Path) -> Iterator[tuple[PurePath, Callable[[int], bytes]]]:
    """Each file that may matter, with a way to read it up to a limit. Nothing is unpacked to disk."""
    members: list[tuple[PurePath, Callable[[int], bytes]]]
    if source.is_dir():
        members = [(file, partial(read_bytes, file)) for file in files_under(source)]
    else:
        with _opened(source) as archive:
            names = [name for name in archive.namelist() if not re.search(r"(^|/)(\.|__MACOSX)", name)]
        members = [(source / PurePosixPath(name.lstrip("/")), partial(_unzipped, source, name)) for name in names]
        if any(path.name == LISTING for path, _ in members):
            members.append((source.with_suffix(".kfpkg"), partial(read_bytes, source)))
    members = [one for one in members if _is_text(one[0]) or one[0].suffix.lower() in (*_MODEL_SUFFIXES, ".kfpkg")]
    if len(members) > _MOST_FILES_READ:
        raise InputError(f"{source} holds over {_MOST_FILES_READ} scripts and models; give the folder of one model")
    yield from members


@contextmanager
def _opened(source: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(source) as archive:
            yield archive
    except ZIP_FAULTS as error:
        raise InputError(f"{source} is not a zip file that can be read: {error}") from error


def _unzipped(source: Path, name: str, limit_bytes: int) -> bytes:
    with _opened(source) as archive:
        return read_member(archive, name, limit_bytes)


def _is_text(path: PurePath) -> bool:
    is_described = path.name.lower() in ("report.json", "model.json") or path.suffix.lower() == ".py"
    return is_described or bool(_LABELS_FILE.fullmatch(path.name) or _ANCHORS_FILE.fullmatch(path.name))


def _holds_labels(path: PurePath, text: str) -> bool:
    return '"labels"' in text if path.suffix.lower() == ".json" else bool(label_lists(text))


def _nearly_equal(ours: Anchors, theirs: Anchors) -> bool:
    sides = [[side for anchor in anchors for side in anchor] for anchors in (ours, theirs)]
    return len(ours) == len(theirs) and all(abs(a - b) <= _ANCHOR_ROUNDING for a, b in zip(*sides, strict=True))


def _agreed(
    found: Mapping[Any, Value], option: str, same: Callable[[Value, Value], bool] = operator.eq
) -> Value | None:
    places = list(found)
    for place in places[1:]:
        if not same(found[places[0]], found[place]):
            raise InputError(f"{places[0]} and {place} disagree; say which is right with --{option}")
    return found[places[0]] if places else None
