"""Python syntax that MaixPy lacks, and the PC's newer interpreter would take."""

import ast
from functools import lru_cache

from k210_host.base.threads import parse_python

_TOO_NEW = (
    ast.JoinedStr,
    ast.NamedExpr,
    ast.AnnAssign,
    ast.Match,
    ast.TryStar,
    ast.AsyncFunctionDef,
    ast.AsyncFor,
    ast.AsyncWith,
    ast.Await,
)


@lru_cache(maxsize=64)
def first_unsupported_line(source: bytes | str) -> int | None:
    """None also for code that no Python takes, which the interpreter reports in its own words."""
    try:
        tree = parse_python(source)
    except (SyntaxError, ValueError, RecursionError):
        return None
    return min((getattr(node, "lineno", 1) for node in ast.walk(tree) if _is_unsupported(node)), default=None)


def _is_unsupported(node: ast.AST) -> bool:
    match node:
        case ast.List(elts=items, ctx=ast.Load()) | ast.Tuple(elts=items, ctx=ast.Load()) | ast.Set(elts=items):
            return any(isinstance(item, ast.Starred) for item in items)
        case ast.Dict(keys=keys):
            return None in keys
        case ast.Call(args=arguments, keywords=keywords):
            star_before_last = any(isinstance(argument, ast.Starred) for argument in arguments[:-1])
            return star_before_last or sum(keyword.arg is None for keyword in keywords) > 1
        case ast.FunctionDef(args=parameters) | ast.Lambda(args=parameters):
            return bool(parameters.posonlyargs)
        case ast.BinOp(op=ast.MatMult()) | ast.AugAssign(op=ast.MatMult()):
            return True
    return isinstance(node, _TOO_NEW)
