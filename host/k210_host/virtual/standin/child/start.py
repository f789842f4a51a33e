"""The child's program. It runs each script that the board sends, among MaixPy's builtins and modules alone."""

import builtins
import sys

sys.path.insert(0, sys.argv[1])

import chip
import library
import pictures
import streams
from pipe import IS_MICROPYTHON, exchange

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_BUILTINS = (
    "__build_class__ ArithmeticError AssertionError AttributeError BaseException EOFError Ellipsis Exception "
    "GeneratorExit ImportError IndentationError IndexError KeyError KeyboardInterrupt LookupError MemoryError "
    "NameError NotImplemented NotImplementedError OSError OverflowError RuntimeError StopIteration SyntaxError "
    "SystemExit TypeError UnicodeError ValueError ZeroDivisionError abs all any bin bool bytearray bytes callable chr "
    "classmethod compile complex delattr dict dir divmod enumerate eval exec filter float frozenset getattr globals "
    "hasattr hash hex id int isinstance issubclass iter len list locals map max memoryview min object oct ord pow "
    "property range reversed round set setattr slice sorted staticmethod str sum super tuple type zip"
)
# MicroPython never evaluates annotations. This is CPython's flag for `from __future__ import annotations`.
_COMPILE_FLAGS = 0 if IS_MICROPYTHON else 0x1000000

_native_import, _native_next = __import__, next
_factories = dict(library.MODULES, sys=library.system_names, machine=chip.machine_names)  # type: dict[str, Any]
_factories.update(image=lambda: {"Image": pictures.Image}, sensor=pictures.sensor_names, lcd=pictures.lcd_names)
if sys.argv[2] == "canmv":
    _factories.update(maix=chip.canmv_names)
else:
    _factories.update(Maix=chip.maix_names, KPU=chip.kpu_names)
_built_in = {}  # type: dict[str, Any]


def _new_module(name: str) -> tuple:
    module = _native_import("blank")
    del sys.modules["blank"]
    namespace = module.NAMESPACE
    namespace.clear()
    namespace["__name__"] = name
    if not IS_MICROPYTHON:
        namespace["__builtins__"] = _board_builtins
    return module, namespace


def board_import(name: str, *context: "Any") -> "Any":
    name = library.ALIASES.get(name, name)
    if name not in _factories:
        return _import_file(name)
    if name not in _built_in:
        module, namespace = _new_module(name)
        namespace.update(_factories[name]())
        _built_in[name] = module
    return _built_in[name]


def _import_file(name: str) -> "Any":
    system = board_import("sys")
    if name not in system.modules:
        path, source = exchange(["interpreter.find_module", [name, system.path], {}])
        code = compile(bytes(source), path, "exec", _COMPILE_FLAGS)
        del source
        module, namespace = _new_module(name)
        namespace["__file__"] = path
        # As in MicroPython 1.11, a module that fails part-way stays imported.
        system.modules[name] = module
        exec(code, namespace)
    return system.modules[name]


def _run(source: bytes, name: str, show_value: bool, namespace: dict) -> None:
    try:
        code = compile(source, name, "eval" if show_value else "exec", _COMPILE_FLAGS)
    except SyntaxError:
        code = compile(source, name, "exec", _COMPILE_FLAGS)
    value = eval(code, namespace)
    if value is not None:
        streams.board_print(streams.represent(value))


def _serve() -> None:
    _, namespace = _new_module("__main__")
    traceback = ""
    while True:
        (name, show_value), source = exchange(["done"], traceback.encode())
        traceback = ""
        try:
            _run(bytes(source), name, show_value, namespace)
        except SystemExit:
            pass
        except BaseException as error:
            traceback = streams.traceback_text(error)


_board_builtins = {
    "__import__": board_import,
    "open": streams.File,
    "print": streams.board_print,
    "repr": streams.represent,
    "next": lambda iterator: _native_next(iterator),  # noqa: PLW0108
    "const": lambda value: value,
}  # type: dict[str, Any]
if IS_MICROPYTHON:
    for _name in _board_builtins:
        setattr(builtins, _name, _board_builtins[_name])
else:
    _board_builtins.update({_name: getattr(builtins, _name) for _name in _BUILTINS.split()})
_serve()
