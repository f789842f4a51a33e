"""Finds the lists that a script, a report or a YAML file gives a name to. Nothing is ever run."""

import ast
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from warnings import catch_warnings

from k210_host.base.errors import InputError

_STRING = r"""(?:"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+')"""
# People put code out of use by making it one long string.
_LONG_STRING = r"'{3}[\s\S]*?(?:'{3}|\Z)" + r'|"{3}[\s\S]*?(?:"{3}|\Z)'
_STRING_OR_COMMENT = re.compile(rf"{_LONG_STRING}|({_STRING})|(?:^|(?<=[\s,\])]))#.*", re.MULTILINE)
_STRING_OR_BRACKET = re.compile(rf"{_STRING}|([\[({{])|([\])}}])")
_YAML_BLOCK = re.compile(r"(?:\n(?:[ \t-].*|$))++", re.MULTILINE)
_SCRIPT = re.compile(r"^[ \t]*(?:import [\w., ]+|from [\w.]+ import .+|def \w+\(.*)$", re.MULTILINE)


def is_script(text: str) -> bool:
    return bool(_SCRIPT.search("\n".join(text.splitlines())))


def without_comments(text: str) -> str:
    return _STRING_OR_COMMENT.sub(r"\1", "\n".join(text.splitlines()))


def lists_named(text: str, name_pattern: str) -> Iterator[str]:
    """The text of each list that is not empty: in brackets after `=` or `:`, or a YAML block below its key."""
    text, searched = without_comments(text), 0
    keys = rf"""(?:^[ \t]*+|[{{(,.] ?)["']?(?:{name_pattern})["']?[ \t]*+(?:[=:][ \t]*+(?=[\[({{])|:[ \t]*+$)"""
    for key in re.finditer(keys, text, re.IGNORECASE | re.MULTILINE):
        if key.start() < searched:
            continue
        block = _YAML_BLOCK.match(text, key.end())
        searched = block.end() if block else _end_of_brackets(text, key.end())
        # Python's suites follow a colon too, so a block counts only below a key at the left margin.
        if (value := text[key.end() : searched]).strip("[](){} \t\n") and not (block and key[0][0] in " \t{(,."):
            yield value.strip()


def _end_of_brackets(text: str, start: int) -> int:
    depth = 0
    for match in _STRING_OR_BRACKET.finditer(text, start):
        depth += bool(match[1]) - bool(match[2])
        if not depth:
            return match.end()
    return len(text)


def read_literal(text: str) -> Any:
    """JSON, or a list or dictionary as Python writes it."""
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        # Python would join two strings that lack the comma between them.
        if not re.search(r"'\s*'", re.sub(_STRING, "'", text)):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return _python_literal(text)
        raise InputError(f"this is not valid JSON: {error}") from error


def _python_literal(text: str) -> Any:
    with catch_warnings(action="ignore"):
        node = ast.parse(text, mode="eval").body
    if isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        return _without_repeats([(ast.literal_eval(key or ""), ast.literal_eval(value)) for key, value in pairs])
    return [ast.literal_eval(item) for item in (node.elts if isinstance(node, ast.List | ast.Tuple) else [node])]


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for key, value in pairs:
        if key in entries:
            raise InputError(f"duplicate key {key!r}")
        entries[key] = value
    return entries
