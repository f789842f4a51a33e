"""Reads class labels as people keep them: a line each, separated by commas, a table, or JSON."""

import csv
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from k210_host.base.errors import InputError
from k210_host.base.files import read_text
from k210_host.base.limits import MAX_CLASSES, MAX_LABEL_CHARS
from k210_host.base.text import printable
from k210_host.bundle.manifest import Label

_SEPARATORS = ",;\t，；、"
_ASSIGNMENT = re.compile(r"\A\w+\s*[=:]\s*(?=[\[({])|\A\w+:(?=[\r\n])")
_NUMBERED = re.compile(r"""["']?(\d{1,9})["']?(?:\s*[:,;，：)]\s*|\.\s+|\s+)(\S.*)""")
_NUMBER_LAST = re.compile(r"(.+)[:,;\t，：] *(\d{1,9})")
_CHINESE = re.compile("[\u3400-\u9fff]")
_ID_COLUMNS = ("id", "index", "class_id", "编号", "序号")
_NAME_COLUMNS = ("en", "english", "英文", "name", "names", "class_name", "label", "labels", "class", "classes", "名称")
_ZH_COLUMNS = ("zh", "chinese", "中文")
_COLUMNS = {*_ID_COLUMNS, *_NAME_COLUMNS, *_ZH_COLUMNS}
_JSON_WRAPPERS = ("labels", "names", "classes", "id2label")


def read_labels(path: Path) -> tuple[Label, ...]:
    text = _ASSIGNMENT.sub("", read_text(path).strip()).strip()
    try:
        is_json = text.startswith("{") or re.match(r'\[\s*["{]', text) or path.suffix.lower() == ".json"
        labels = _from_json(text) if is_json else _from_text(text)
        check_labels(labels)
    except (InputError, csv.Error) as error:
        raise InputError(f"{path}: {error}") from error
    return tuple(labels)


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


def _check_count(count: int) -> None:
    if not 1 <= count <= MAX_CLASSES:
        raise InputError(f"there are {count:,} labels; a model has 1 to {MAX_CLASSES:,}")


def _from_text(text: str) -> list[Label]:
    if text[:1] + text[-1:] in ("[]", "()"):
        text = " ".join(text[1:-1].splitlines())
    lines = [line.strip() for line in text.splitlines() if line.strip(_SEPARATORS + " ") and line[:2] != "# "]
    if lines and all(line.endswith(",") for line in lines[:-1]) and not lines[-1].endswith(","):
        lines = ["".join(lines)]  # One list, wrapped.
    lines = [line.rstrip(_SEPARATORS + " ") for line in lines]
    if len(lines) == 1:
        return [Label(cell) for cell in _cells(lines[0])]
    if not lines or len(lines) - 1 > MAX_CLASSES:
        _check_count(len(lines))
    header = [cell.casefold() for cell in _cells(lines[0])]
    if len(_COLUMNS.intersection(header)) > 1:
        return _from_table(header, [_cells(line, _separator(lines[0])) for line in lines[1:]])
    if len(header) == 1 and header[0] in _COLUMNS:
        del lines[0]
    return [_from_line(line) for line in _unnumbered(lines)]


def _unnumbered(lines: list[str]) -> list[str]:
    """If every line has a bullet or a class id, the lines without them, in id order."""
    if all(line.startswith("- ") for line in lines):
        return [line[2:] for line in lines]
    for pattern, id_group, name_group in ((_NUMBERED, 1, 2), (_NUMBER_LAST, 2, 1)):
        matches = [match for line in lines if (match := pattern.fullmatch(line))]
        if len(matches) == len(lines):
            return _in_typed_order([(int(match[id_group]), match[name_group]) for match in matches])
    return lines


def _from_table(header: list[str], rows: list[list[str]]) -> list[Label]:
    """Columns go by their names, in any order. One such as "class" may hold either ids or names."""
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
    cells = sorted(_cells(line), key=lambda cell: bool(_CHINESE.search(cell)))
    if len(cells) == 2 and _CHINESE.search(cells[1]) and not _CHINESE.search(cells[0]):
        return Label(*cells)
    return Label(cells[0] if len(cells) == 1 else line)


def _from_json(text: str) -> list[Label]:
    try:
        # A Python list, as pasted from a script, may end in a comma.
        entries = json.loads(re.sub(r",\s*([\]}])\Z", r"\1", text), object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise InputError(f"this is not valid JSON: {error}") from error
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


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for key, value in pairs:
        if key in entries:
            raise InputError(f"duplicate key {key!r}")
        entries[key] = value
    return entries


def _class_id(key: object) -> int:
    if not re.fullmatch(r"\s*[0-9]{1,9}\s*", str(key)):
        raise InputError(f"{key!r} is not a class id; ids are 0, 1, 2 and so on")
    return int(str(key))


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


def numbered_labels(count: int) -> tuple[Label, ...]:
    return tuple(Label(f"class_{class_id}") for class_id in range(count))
