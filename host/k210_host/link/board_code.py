"""The firmware's source as it goes to a board: smaller and quicker to import, with every line at its own number."""

import ast
import io
import re
import tokenize
from collections.abc import Iterator
from functools import cache

from k210_host.base.threads import parse_python
from k210_host.bundle.settings import firmware_source

# MaixPy searches its whole file system for these before it falls back on the built-in module, at 0.1 s each.
_SLOW_IMPORT = re.compile(r"^( *)import (binascii|hashlib|json|os|struct|time|zlib)$", re.MULTILINE)
_INDENT = re.compile(r"^(?:    )+", re.MULTILINE)

_Place = tuple[int, int]
"""A line, from 1, and a byte in it."""


@cache
def compact(source: str) -> str:
    """Without comments, docstrings, annotations and what only a type checker reads."""
    lines = source.encode().split(b"\n")
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.type == tokenize.COMMENT:
            lines[token.start[0] - 1] = token.line[: token.start[1]].rstrip().encode()
    for (first, start), (last, end), new in sorted(_cuts(parse_python(source), lines), reverse=True):
        lines[first - 1 : last] = [lines[first - 1][:start] + new + lines[last - 1][end:], *[b""] * (last - first)]
    text = b"\n".join(line.rstrip() for line in lines).decode()
    text = _SLOW_IMPORT.sub(r"\1import u\2 as \2", text)
    has_long_string = '"""' in text or "'''" in text
    return text if has_long_string else _INDENT.sub(lambda indent: " " * (len(indent[0]) // 4), text)


@cache
def statements(file_name: str) -> list[str]:
    """A firmware file's top-level statements, for the REPL. There all files share their names, and import none."""
    nodes = parse_python(compact(firmware_source(file_name))).body
    return [compact(text) + "\n" for text in map(ast.unparse, nodes) if not text.startswith("from k210_")]


def _cuts(node: ast.AST, lines: list[bytes]) -> Iterator[tuple[_Place, _Place, bytes]]:
    """The ranges of text to replace, and what with."""
    if isinstance(node, ast.FunctionDef) and node.returns:
        line, column = _start(node.returns)
        yield (line, lines[line - 1].rindex(b")", 0, column) + 1), _end(node.returns), b""
    if isinstance(node, ast.arg) and node.annotation:
        yield (node.lineno, node.col_offset + len(node.arg)), _end(node.annotation), b""
    for child in ast.iter_child_nodes(node):
        match child:
            case (
                ast.Expr(value=ast.Constant(str()))
                | ast.If(test=ast.Name("TYPE_CHECKING"), orelse=[])
                | ast.Assign(targets=[ast.Name("TYPE_CHECKING")])
            ):
                yield _start(child), _end(child), b"pass" if getattr(node, "body", None) == [child] else b""
            case _:
                yield from _cuts(child, lines)


def _start(node: ast.expr | ast.stmt) -> _Place:
    return node.lineno, node.col_offset


def _end(node: ast.expr | ast.stmt) -> _Place:
    return node.end_lineno or 0, node.end_col_offset or 0
