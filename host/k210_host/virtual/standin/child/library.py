"""MaixPy's standard modules, each cut down to the names that it has there. Each function gives one module's names."""

import json
import sys

from pipe import IS_MICROPYTHON, Namespace, as_bytes, call, forwarded, ignore
from streams import console, float_text, print_exception

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_GC_FREE_AFTER_BOOT = 499 * 1024
_native_import = __import__


def _native(module: str) -> "Any":
    return _native_import(module)


def _borrow(module: str, names: str) -> dict:
    native = _native(module)
    return {name: getattr(native, name) for name in names.split() if hasattr(native, name)}


def _math() -> dict:
    names = _borrow(
        "math",
        "e pi sqrt pow exp expm1 log log2 log10 cosh sinh tanh acosh asinh atanh cos sin tan acos asin atan atan2 ceil "
        "copysign fabs floor fmod frexp ldexp modf isfinite isinf isnan trunc radians degrees erf erfc gamma lgamma",
    )
    if not IS_MICROPYTHON:
        # CPython raises where a board's 32-bit float quietly becomes infinite.
        exp = names["exp"]
        names["exp"] = lambda x: float("inf") if x > 88.72284 else exp(x)
    return names


def _to_json(value: "Any") -> str:
    if isinstance(value, float):
        return float_text(value)
    if isinstance(value, dict):
        return "{" + ", ".join([_to_json(key) + ": " + _to_json(value[key]) for key in value]) + "}"
    if isinstance(value, (list, tuple)):
        return "[" + ", ".join([_to_json(item) for item in value]) + "]"
    return json.dumps(value) if IS_MICROPYTHON else json.dumps(value, ensure_ascii=False)


def _json() -> dict:
    return {
        "dumps": _to_json,
        "dump": lambda value, file: ignore(file.write(_to_json(value))),
        "loads": lambda text: json.loads(text),  # noqa: PLW0108
        "load": lambda file: json.loads(file.read()),
    }


def _binascii() -> dict:
    native = _native("binascii")
    names = _borrow("binascii", "hexlify unhexlify a2b_base64 crc32")
    names["b2a_base64"] = lambda data: native.b2a_base64(data)  # noqa: PLW0108
    return names


def _hashlib() -> dict:
    new = _native("hashlib").sha256
    engine = [new()]

    class sha256:
        """There is one hardware engine, so a new hash takes it from the last."""

        def __init__(self, data: "Any" = b"") -> None:
            engine[0] = new(as_bytes(data))

        def update(self, data: "Any") -> None:
            engine[0].update(as_bytes(data))

        def digest(self) -> bytes:
            return engine[0].digest()

        def calculate_hard(self, data: "Any") -> bytes:
            return new(as_bytes(data)).digest()

    return {"sha256": sha256}


def _os() -> dict:
    names = forwarded("files", "getcwd chdir listdir mkdir rmdir remove rename")
    uname = _native("collections").namedtuple("uname", ["sysname", "nodename", "release", "version", "machine"])
    names["uname"] = lambda: uname(*call("system.uname"))
    names["stat"] = lambda path: tuple(call("files.stat", path))
    names["statvfs"] = lambda path: tuple(call("files.statvfs", path))
    names["ilistdir"] = lambda path="": iter([tuple(entry) for entry in call("files.ilistdir", path)])
    names["sync"] = ignore
    return names


def _ticks_ms() -> int:
    return call("console.ticks_us") // 1000


def _time() -> dict:
    names = forwarded("console", "sleep ticks_us")
    names["sleep_ms"] = lambda count: call("console.sleep", count / 1e3)
    names["sleep_us"] = lambda count: call("console.sleep", count / 1e6)
    names["ticks_ms"] = _ticks_ms
    names["ticks_add"] = lambda ticks, delta: ticks + delta
    names["ticks_diff"] = lambda later, earlier: later - earlier
    names["time"] = lambda: _ticks_ms() // 1000
    return names


def _gc() -> dict:
    if IS_MICROPYTHON:
        return _borrow("gc", "collect enable disable isenabled mem_free mem_alloc threshold")
    names = dict.fromkeys(["collect", "enable", "disable", "threshold"], ignore)  # type: dict[str, Any]
    names["isenabled"] = lambda: True
    names["mem_free"] = lambda: _GC_FREE_AFTER_BOOT
    names["mem_alloc"] = lambda: max(0, call("system.gc_heap_size") - _GC_FREE_AFTER_BOOT)
    return names


def _micropython() -> dict:
    names = forwarded("console", "kbd_intr")
    names["const"] = lambda value: value
    return names


def system_names() -> dict:
    name, _, release, _, _ = call("system.uname")
    version = tuple([int(part) for part in release.split(".")])
    return {
        "platform": name,
        "implementation": Namespace({"name": "micropython", "version": version}),
        "version": "3.4.0",
        "version_info": (3, 4, 0),
        "byteorder": "little",
        "maxsize": 2**63 - 1,
        "argv": [],
        "path": ["", "."] + ["/" + volume for volume in reversed(call("files.listdir", "/"))],
        "modules": {},
        "stdin": console,
        "stdout": console,
        "stderr": console,
        "exit": sys.exit,
        "print_exception": print_exception,
    }


MODULES = {
    "ujson": _json,
    "ubinascii": _binascii,
    "ustruct": lambda: _borrow("struct", "calcsize pack pack_into unpack unpack_from"),
    "uhashlib": _hashlib,
    "uos": _os,
    "utime": _time,
    "uio": lambda: _borrow("io", "StringIO BytesIO"),
    "array": lambda: _borrow("array", "array"),
    "math": _math,
    "gc": _gc,
    "micropython": _micropython,
    "uctypes": lambda: {"bytes_at": lambda _, length: call("system.unwritten_memory", length)},
}

ALIASES = {name[1:]: name for name in MODULES if name.startswith("u") and name not in ("uio", "uctypes")}
