"""Reads class labels as people keep them: a line each, separated by commas, a table, JSON, YAML or a script."""

import csv
import re
import tomllib
from collections.abc import Sequence
from itertools import count
from pathlib import Path, PurePath
from typing import Any

from k210_host.base.errors import InputError
from k210_host.base.files import read_text
from k210_host.base.limits import MAX_CLASSES, MAX_LABEL_CHARS
from k210_host.base.text import printable
from k210_host.bundle.literals import is_script, lists_named, read_literal
from k210_host.bundle.manifest import Label

_SEPARATORS = ",;\t，；、"
_LIST_NAMES = r"\w{0,24}(?:label|class|name|categor)\w{0,24}"
_ASSIGNMENT = re.compile(r"\A\w+\s*[=:]\s*(?=[\[({])|\A\w+:(?=[\r\n])")
# A blank row, a comment, a Markdown fence, or Excel's hint at the separator.
_NO_LABEL = re.compile(rf"[{_SEPARATORS}\s]*|# .*|```\w*|sep=.")
_ID = r"(?P<id>\d{1,9})"
_WITH_ID = (
    re.compile(rf"""["']?{_ID}["']?(?:\s*[:,;=，：、)]\s*|\.\s+|\s+)(?P<name>\S.*)"""),
    re.compile(rf"(?P<name>.*[^\s:,;=，：])\s*[:,;=\t，：] *{_ID}"),
)
# These also fit names such as "7-up" and "cola 330".
_PERHAPS_WITH_ID = (re.compile(rf"{_ID}[-.](?P<name>\D.*)"), re.compile(rf"(?P<name>.*\S) +{_ID}"))
_CHINESE = re.compile("[\u3400-\u9fff]")
_ENGLISH_THEN_CHINESE = re.compile(r"([A-Za-z][ -~]*?[A-Za-z])[\s:：=/|]+([\u3400-\u9fff]+)")
_ID_COLUMNS = ("id", "index", "class_id", "编号", "序号")
_EN_COLUMNS = ("en", "english", "英文", "英文名", "英文名称")
_NAME_COLUMNS = (*_EN_COLUMNS, "name", "names", "class_name", "label", "labels", "class", "classes", "名称")
_ZH_COLUMNS = ("zh", "chinese", "中文", "中文名", "中文名称")
_COLUMNS = {*_ID_COLUMNS, *_NAME_COLUMNS, *_ZH_COLUMNS}
_MAX_TITLE_LINES = 6
_JSON_WRAPPERS = ("labels", "names", "classes", "id2label")
# LabelMe's lists start with it, and give it the id -1.
_NOT_A_CLASS = Label("__ignore__")


def read_labels(path: Path, may_have_header: bool = True) -> tuple[Label, ...]:
    return parse_labels(read_text(path), path, may_have_header)


def parse_labels(text: str, path: PurePath, may_have_header: bool = True) -> tuple[Label, ...]:
    """Without `may_have_header`, a first line such as "label" is a class."""
    try:
        labels = _numbered_where_repeated(
            [one for one in _parse(text.strip(), path, may_have_header) if one != _NOT_A_CLASS]
        )
        check_labels(labels)
    except (InputError, csv.Error) as error:
        raise InputError(f"{path}: {error}") from error
    return tuple(labels)


def label_lists(text: str) -> list[str]:
    """The lists of a script or a YAML file that hold class names, as they are written there."""
    lists = list(dict.fromkeys(lists_named(text, _LIST_NAMES)))
    return [found for found in lists if re.match(r"""[\[({][\s\d:]*["']""", found)] if is_script(text) else lists


def _parse(text: str, path: PurePath, may_have_header: bool) -> list[Label]:
    if path.suffix.lower() == ".toml":
        return _from_entries(_toml(text))
    if text.startswith(("{", "[")) or path.suffix.lower() == ".json":
        return _from_list(text, may_have_header, path.suffix.lower() == ".json")
    found = {tuple(_from_list(one, may_have_header=False)) for one in label_lists(text)}
    if len(found) > 1:
        starts = sorted(", ".join(label.en for label in labels[:3]) for labels in found)
        raise InputError(f"it has several lists of names ({'; '.join(starts)}); save the right one in its own file")
    if not found and (is_script(text) or text.startswith(("'''\n", '"""\n'))):
        raise InputError("this script has no list of names such as labels = ['apple', 'banana']")
    return list(found.pop()) if found else _from_list(_ASSIGNMENT.sub("", text).strip(), may_have_header)


def _toml(text: str) -> dict[str, Any]:
    """Such as another bundle's manifest."""
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"this is not valid TOML: {error}") from error


def _from_list(text: str, may_have_header: bool, is_json: bool = False) -> list[Label]:
    if is_json or text.startswith("{") or re.match(r"""[\[(]\s*["'{]""", text):
        return _from_entries(read_literal(text))
    return _from_text(text, may_have_header)


def _numbered_where_repeated(labels: list[Label]) -> list[Label]:
    """Scenes go by name, so ImageNet's second "crane" becomes "crane_2"."""
    _check_count(len(labels))
    taken, seen, distinct = {label.en.casefold() for label in labels}, set(), []
    for label in labels:
        name = label.en
        if name and name.casefold() in seen:
            name = next(one for number in count(2) if (one := f"{label.en}_{number}").casefold() not in taken)
            taken.add(name.casefold())
        seen.add(name.casefold())
        distinct.append(Label(name, label.zh))
    return distinct


def check_labels(labels: Sequence[Label]) -> None:
    _check_count(len(labels))
    first_ids: dict[str, int] = {}
    repeats = []
    for class_id, label in enumerate(labels):
        if not label.en.strip():
            raise InputError(f"class {class_id} has no name; a gap would shift every label after it")
        for name in filter(None, (label.en, label.zh)):
            if len(name) > MAX_LABEL_CHARS or printable(name) != name or "\n" in name:
                raise InputError(
                    f"class {class_id}, {name[:40]!r}, is not one line of at most {MAX_LABEL_CHARS} characters"
                )
        first_id = first_ids.setdefault(label.en.casefold(), class_id)
        if first_id != class_id:
            repeats.append(f"{label.en!r}: classes {first_id} and {class_id}")
    if repeats:
        raise InputError(f"duplicate label {'; '.join(repeats[:10])}. Scenes go by name, so give each class its own")


def _check_count(classes: int) -> None:
    if not 1 <= classes <= MAX_CLASSES:
        raise InputError(f"there are {classes:,} labels; a model has 1 to {MAX_CLASSES:,}")


def _from_text(text: str, may_have_header: bool) -> list[Label]:
    if text[:1] + text[-1:] in ("[]", "()"):
        text = " ".join(text[1:-1].splitlines())
    lines = [line.strip() for line in text.splitlines() if not _NO_LABEL.fullmatch(line)]
    if lines and all(line.endswith(",") for line in lines[:-1]) and not lines[-1].endswith(","):
        lines = ["".join(lines)]  # One list, wrapped.
    lines = [line.rstrip(_SEPARATORS + " ") for line in lines]
    for at, line in enumerate(lines[:_MAX_TITLE_LINES]):
        header = [cell.casefold() for cell in _cells(line)]
        if len(_COLUMNS.intersection(header)) > 1:
            return _from_table(header, [_cells(row, _separator(line)) for row in lines[at + 1 :]])
    if len(lines) == 1:
        return [Label(cell) for cell in _cells(lines[0])]
    if not lines or len(lines) - 1 > MAX_CLASSES:
        _check_count(len(lines))
    if may_have_header and lines[0].strip('"').casefold() in _COLUMNS:
        del lines[0]
    return [_from_line(line) for line in _unnumbered(lines)]


def _unnumbered(lines: list[str]) -> list[str]:
    """If every line has a bullet or a class id, the lines without them, in id order."""
    if all(line.startswith("- ") for line in lines):
        return [line[2:] for line in lines]
    for pattern in (*_WITH_ID, *_PERHAPS_WITH_ID):
        entries = [(int(match["id"]), match["name"]) for line in lines if (match := pattern.fullmatch(line))]
        if len(entries) == len(lines) and (pattern in _WITH_ID or _look_like_ids(entries)):
            return _in_typed_order(entries)
    return lines


def _look_like_ids(entries: list[tuple[int, str]]) -> bool:
    numbers, names = zip(*entries, strict=True)
    return len(set(names)) == len(names) and min(numbers) <= 1 and max(numbers) < 2 * len(numbers)


def _from_table(header: list[str], rows: list[list[str]]) -> list[Label]:
    """Columns go by their names, in any order. One such as "class" may hold either ids or names."""
    _check_count(len(rows))
    if wide := next((row for row in rows if len(row) > len(header)), None):
        raise InputError(f"the row of {wide[1][:40]!r} has more cells than the header; quote a label that has a comma")
    columns = {name: [(row[at:] or [""])[0] for row in rows] for at, name in enumerate(header) if name in _COLUMNS}
    numeric = [name for name in columns if name in _ID_COLUMNS or all(map(str.isdecimal, columns[name]))]
    named = [columns[name] for name in (*_NAME_COLUMNS, *_ZH_COLUMNS) if name in columns and name not in numeric]
    if not named:
        raise InputError("the table has no column of names")
    chinese = next((columns[name] for name in _ZH_COLUMNS if name in columns and len(named) > 1), [""] * len(rows))
    labels = [Label(en, zh or None) for en, zh in zip(named[0], chinese, strict=True)]
    return _in_typed_order(list(zip(map(_class_id, columns[numeric[0]]), labels, strict=True))) if numeric else labels


def _in_typed_order(entries: list[tuple[int, Any]]) -> list[Any]:
    """People number a typed list from 0 or from 1."""
    first = min(1, *(class_id for class_id, _ in entries))
    return _in_id_order([(class_id - first, entry) for class_id, entry in entries])


def _separator(line: str) -> str:
    return next((mark for mark in _SEPARATORS if mark in line), ",")


def _cells(line: str, separator: str = "") -> list[str]:
    separator = separator or _separator(line)
    line = line.replace("，", ",") if separator == "," else line
    quote = "'" if line.startswith("'") else '"'
    return [
        cell.strip() for cell in next(csv.reader([line], delimiter=separator, quotechar=quote, skipinitialspace=True))
    ]


def _from_line(line: str) -> Label:
    """A comma belongs to the label ("pepper, red") unless it parts an English name from a Chinese one."""
    if both := _ENGLISH_THEN_CHINESE.fullmatch(line):
        return Label(*both.groups())
    cells = sorted(_cells(line), key=lambda cell: bool(_CHINESE.search(cell)))
    if len(cells) == 2 and _CHINESE.search(cells[1]) and not _CHINESE.search(cells[0]):
        return Label(*cells)
    return Label(cells[0] if len(cells) == 1 else line)


def _from_entries(entries: Any) -> list[Label]:
    if isinstance(entries, dict):
        entries = next((entries[key] for key in _JSON_WRAPPERS if isinstance(entries.get(key), list | dict)), entries)
    if isinstance(entries, dict) and all(isinstance(value, int) for value in entries.values()):
        entries = _in_id_order([(class_id, name) for name, class_id in entries.items()])
    elif isinstance(entries, dict):
        entries = _in_id_order([(_class_id(key), entry) for key, entry in entries.items()])
    elif not isinstance(entries, list):
        raise InputError("expected a list of labels, or an object keyed by class id")
    elif any(isinstance(entry, dict) and "id" in entry for entry in entries):
        entries = _in_id_order([(_class_id(isinstance(entry, dict) and entry.get("id")), entry) for entry in entries])
    return [_from_entry(class_id, entry) for class_id, entry in enumerate(entries)]


def _class_id(key: object) -> int:
    if not (number := re.fullmatch(r"\s*([0-9]{1,9})(?:\.0*)?\s*", str(key))):
        raise InputError(f"{key!r} is not a class id; ids are 0, 1, 2 and so on")
    return int(number[1])


def _in_id_order(entries: list[tuple[int, Any]]) -> list[Any]:
    ordered = sorted(entries, key=lambda entry: entry[0])
    for expected, (class_id, _) in enumerate(ordered):
        if class_id != expected:
            raise InputError(
                f"duplicate class id {class_id}" if class_id < expected else f"a gap in the ids: {expected} is missing"
            )
    return [entry for _, entry in ordered]


def _from_entry(class_id: int, entry: Any) -> Label:
    en, zh = (entry.get("en", entry.get("name")), entry.get("zh")) if isinstance(entry, dict) else (entry, None)
    if not isinstance(en, str) or not isinstance(zh, str | None):
        raise InputError(f'class {class_id} should be a name, or an object with "en" and perhaps "zh"')
    return Label(en.strip(), (zh or "").strip() or None)


def numbered_labels(classes: int) -> tuple[Label, ...]:
    return tuple(Label(f"class_{class_id}") for class_id in range(classes))
